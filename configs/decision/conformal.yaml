# Miss at most alpha of a row's labels on average.
_target_: mlx.calibration.goals.Conformal
alpha: 0.1
at_least_one: false
