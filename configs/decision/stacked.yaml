# A cut for each row, linear in its scores.
_target_: mlx.calibration.per_row.Stacked
ridge: 10.0
at_least_one: false
