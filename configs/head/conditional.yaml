# For a hierarchy: each label's chance given its parents, multiplied along the way from the root.
_target_: mlx.heads.conditional.Conditional
