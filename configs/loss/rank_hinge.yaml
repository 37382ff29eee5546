# Rank-SVM's hinge over (positive, negative) pairs.
_target_: mlx.losses.pairwise.RankHinge
