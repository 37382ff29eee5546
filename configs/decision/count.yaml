# A predicted number of the likeliest labels.
_target_: mlx.calibration.per_row.Count
at_least_one: false
