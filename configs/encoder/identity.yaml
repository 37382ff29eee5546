# The scaled features themselves, which makes a head its paper's linear form.
_target_: mlx.encoders.tabular.Identity
scaling: auto  # auto maps dense columns to a normal distribution and sparse rows to length 1; standard takes z-scores
