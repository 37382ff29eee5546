# Self-paced loss correction, for data in which unlisted labels may be true.
_target_: mlx.losses.unlisted.Splc
margin: 1.0  # this is subtracted from a positive's logit, so that it keeps pulling for longer
threshold: 0.6  # a negative with a higher probability than this counts as a positive
