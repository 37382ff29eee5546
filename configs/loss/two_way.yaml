# A soft margin within each row and within each label.
_target_: mlx.losses.pairwise.TwoWay
positive_temperature: 4.0
negative_temperature: 1.0
