# A tree of label clusters, whose step and prediction grow far more slowly than the number of labels.
_target_: mlx.heads.tree.LabelTree
leaf_size: 32  # the most labels in a cluster
beam: 8  # the best-scoring clusters that are opened at each depth
