# A plain torch module as the encoder of token ids.
_target_: mlx.encoders.wrappers.TextModule
