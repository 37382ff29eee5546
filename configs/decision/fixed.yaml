# A given threshold on the calibrated probability.
_target_: mlx.calibration.given.Fixed
threshold: 0.5  # the probability: one for all, a list, or {name: value, default: value}
at_least_one: false  # give a row that would have no label its likeliest one
