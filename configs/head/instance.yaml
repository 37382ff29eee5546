# A score for each label and token or patch, pooled by log-sum-exp and added to a linear score of the whole row.
_target_: mlx.heads.instance.Instance
sharpness: 1.0  # toward 0 the pooling is the mean; the larger, the nearer the maximum
