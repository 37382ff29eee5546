# COCOA: each label coupled with others in three-class problems.
_target_: mlx.heads.cocoa.Cocoa
partners: 10
balance: sqrt  # undersample (the paper's), weights, sqrt or none
binary_learner: false  # the 2015 version's extra learner
aggregation: mean  # or frequency
pairing: random  # or cooccurring
