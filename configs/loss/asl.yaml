# Asymmetric loss: easy negatives count for nothing.
_target_: mlx.losses.focal.Asl
gamma_positive: 0.0
gamma_negative: 4.0
margin: 0.05
