# The k likeliest labels.
_target_: mlx.calibration.per_row.TopK
k: 3  # the number of labels for each row
