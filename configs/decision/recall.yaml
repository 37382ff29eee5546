# The most precision at a target recall.
_target_: mlx.calibration.goals.Recall
target: 0.9  # one for all, a list, or {name: value, default: value}
at_least_one: false
