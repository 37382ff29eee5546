# Hill loss, for data in which unlisted labels may be true. A negative that looks positive counts for less.
_target_: mlx.losses.unlisted.Hill
margin: 1.0  # this is subtracted from a positive's logit, so that it keeps pulling for longer
