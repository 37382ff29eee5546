# Label powerset: each label set seen in training is a class.
_target_: mlx.heads.label_sets.Powerset
size: null  # a number, such as 3, makes it RAkEL over random subsets of that size
subsets: null  # null: twice the number of labels
max_sets: 2000
