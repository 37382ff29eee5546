# A plain torch module as the encoder of rows of features.
_target_: mlx.encoders.wrappers.FeaturesModule
