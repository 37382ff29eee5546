# A predicted number of the likeliest labels.
_target_: mlx.calibration.per_row.Count
at_least_one: false  # give a row that would have no label its likeliest one
