# Asymmetric loss: easy negatives count for nothing.
_target_: mlx.losses.focal.Asl
gamma_positive: 0.0  # how much less an easy positive counts; 0: no less
gamma_negative: 4.0  # how much less an easy negative counts
margin: 0.05  # a negative with a lower probability than this costs nothing
