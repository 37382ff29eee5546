# Label powerset: each label set seen in training is a class.
_target_: mlx.heads.label_sets.Powerset
size: null  # a number, such as 3, makes it RAkEL over random subsets of that size; null: all labels at once
subsets: null  # the number of subsets that RAkEL draws; null: twice the number of labels
max_sets: 2000  # the most label sets to consider, commonest first
