# Calibrated label ranking, with a virtual label at 0.
_target_: mlx.losses.pairwise.CalibratedRank
