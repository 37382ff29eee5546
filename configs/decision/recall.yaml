# The most precision at a target recall.
_target_: mlx.calibration.goals.Recall
target: 0.9  # the recall to reach: one for all, a list, or {name: value, default: value}
at_least_one: false  # give a row that would have no label its likeliest one
confidence: null  # such as 0.9: leave a margin, so that the target holds on new rows with about this chance
