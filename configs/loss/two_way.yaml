# A soft margin within each row and within each label.
_target_: mlx.losses.pairwise.TwoWay
positive_temperature: 4.0  # the larger, the more all positives count, and not only the hardest
negative_temperature: 1.0  # the same for negatives
