# ML-LOC: a predicted code for clusters of label vectors extends the features.
_target_: mlx.heads.mlloc.MlLoc
clusters: 15  # the number of clusters of the training rows' label vectors
code_weight: 0.1  # the weight of the loss that teaches the code a row's cluster
