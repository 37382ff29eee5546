# The scaled features themselves, which makes a head its paper's linear form.
_target_: mlx.encoders.tabular.Identity
scaling: auto  # auto (quantiles if dense, rows of length 1 if sparse), standard or none
