# A tree of label clusters with linear classifiers, for sparse inputs and very many labels.
_target_: mlx.members.label_tree.LabelTreeMember
trees: 1  # more trees are more accurate, and take as much longer
leaf_size: 128  # the most labels in a leaf
beam: 20  # the nodes that a prediction follows at each depth, where it gives a shortlist
cost: 1.0  # the C of each node's SVM
least_weight: 0.1  # smaller weights are dropped
passes: 3  # the solver's passes over each node's rows
