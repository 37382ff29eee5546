# A threshold for each row, linear in its scores.
_target_: mlx.calibration.per_row.Stacked
ridge: 10.0  # the weight of the L2 penalty on the threshold's regression
at_least_one: false  # give a row that would have no label its likeliest one
