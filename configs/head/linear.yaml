# One shared layer with a sigmoid for each label.
_target_: mlx.heads.linear.Linear
negatives: null  # the number of absent labels that a step samples; 0: all; null: 2048 past 10,000 labels, else all
