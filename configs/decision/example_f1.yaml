# The set with the best expected F1 for its row.
_target_: mlx.calibration.per_row.ExampleF1
reward_empty: true  # count an empty set for an empty row as F1 = 1
