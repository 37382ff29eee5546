# A torch loss, or a function of logits and targets.
_target_: mlx.losses.wrapper.LossModule
