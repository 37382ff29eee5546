# For data in which unlisted labels may be true: sure negatives stop pulling.
_target_: mlx.losses.unlisted.Hill
margin: 1.0
