# One shared layer with a sigmoid for each label.
_target_: mlx.heads.linear.Linear
negatives: null  # labels sampled in a step; null: 2048 past 10,000 labels, else all
