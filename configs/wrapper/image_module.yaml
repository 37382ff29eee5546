# A plain torch module as the encoder of images.
_target_: mlx.encoders.wrappers.ImageModule
