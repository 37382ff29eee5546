# CML: a pairwise label model over the sets seen in training.
_target_: mlx.heads.label_sets.Crf
max_sets: 2000  # the most label sets to consider, commonest first
