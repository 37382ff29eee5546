# The scaled features themselves, which makes a head its paper's linear form.
_target_: mlx.encoders.tabular.Identity
scaling: auto  # auto, standard, quantile, unit (rows of length 1) or none
