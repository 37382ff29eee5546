# Miss at most alpha of a row's labels on average.
_target_: mlx.calibration.goals.Conformal
alpha: 0.1  # the share of a row's labels that may be missed, on average
at_least_one: false  # give a row that would have no label its likeliest one
