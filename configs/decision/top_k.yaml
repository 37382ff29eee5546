# The k likeliest labels.
_target_: mlx.calibration.per_row.TopK
k: 3
