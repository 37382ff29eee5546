# A small network of its own for each label.
_target_: mlx.heads.per_label.PerLabel
hidden: 8  # the number of hidden units for each label
