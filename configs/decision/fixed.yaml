# A given cut on the calibrated probability.
_target_: mlx.calibration.given.Fixed
threshold: 0.5  # one for all, a list, or {name: value, default: value}
at_least_one: false
