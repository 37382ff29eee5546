# The most recall at a target precision.
_target_: mlx.calibration.goals.Precision
target: 0.9  # one for all, a list, or {name: value, default: value}
at_least_one: false
