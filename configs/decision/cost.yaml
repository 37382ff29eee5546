# The least expected cost.
_target_: mlx.calibration.goals.Cost
false_positive: 1.0  # the cost of a wrong label: one for all, a list, or {name: value, default: value}
false_negative: 1.0  # the cost of a missed label, in the same forms
search: false  # take the cheapest threshold on the held-out rows, not the one that the probabilities imply
at_least_one: false  # give a row that would have no label its likeliest one
