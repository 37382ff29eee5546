# A plain torch module as the head.
_target_: mlx.heads.wrapper.HeadModule
