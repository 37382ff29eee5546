# One shared layer with a sigmoid for each label.
_target_: mlx.heads.linear.Linear
