# ML-kNN over the encoder's features.
_target_: mlx.heads.mlknn.MlKnn
k: 10  # the number of neighbours
smoothing: 1.0  # the Laplace smoothing of the counts
