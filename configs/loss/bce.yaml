# Binary cross-entropy.
_target_: mlx.losses.bce.Bce
pos_weight: null  # a number, balanced (negatives / positives) or sqrt (its root)
