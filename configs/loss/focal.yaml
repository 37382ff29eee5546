# Focal loss: cells that are already right count for less.
_target_: mlx.losses.focal.Focal
gamma: 2.0  # how much less an easy cell counts; 0: no less
alpha: null  # the weight of positives, with 1 - alpha for negatives; null: both count the same
