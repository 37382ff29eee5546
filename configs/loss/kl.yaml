# KL divergence, for label weights that sum to 1 in each row.
_target_: mlx.losses.distribution.Kl
