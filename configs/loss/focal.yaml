# Focal loss: cells that are already right count for less.
_target_: mlx.losses.focal.Focal
gamma: 2.0
alpha: null  # the weight of positives, with 1 - alpha for negatives
