# Extremely randomised trees.
_target_: mlx.members.trees.TreeMember
trees: 200  # the number of trees, over all folds
depth: 48  # the most splits from a root to a leaf
inputs: null  # with several inputs, the names of those to use; null: all
leaf_rows: 3  # the fewest training rows in a leaf
