# The least expected cost.
_target_: mlx.calibration.goals.Cost
false_positive: 1.0  # one for all, a list, or {name: value, default: value}
false_negative: 1.0
search: false  # take the cheapest cut on the held-out rows, not the one that the probabilities imply
at_least_one: false
