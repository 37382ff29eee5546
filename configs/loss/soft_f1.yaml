# One minus a soft macro-F1 of the batch.
_target_: mlx.losses.imbalance.SoftF1
