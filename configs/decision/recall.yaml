# The most precision at a target recall.
_target_: mlx.calibration.goals.Recall
target: 0.9  # the recall to reach: one for all, a list, or {name: value, default: value}
at_least_one: false  # give a row that would have no label its likeliest one
confidence: null  # null: a margin that draws on the probabilities; 0.9: one from counts alone, which holds with that chance; 0: none
