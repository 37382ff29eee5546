# ML-kNN over the encoder's features.
_target_: mlx.heads.mlknn.MlKnn
k: 10
smoothing: 1.0
