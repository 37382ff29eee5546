# Binary cross-entropy.
_target_: mlx.losses.bce.Bce
pos_weight: null  # multiplies the cost of positives; balanced: by negatives / positives; sqrt: by the root of that
