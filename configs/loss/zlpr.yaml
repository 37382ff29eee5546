# ZLPR: the smooth form of calibrated label ranking.
_target_: mlx.losses.pairwise.Zlpr
