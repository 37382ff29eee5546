# For data in which unlisted labels may be true: likely negatives turn positive.
_target_: mlx.losses.unlisted.Splc
margin: 1.0
threshold: 0.6
