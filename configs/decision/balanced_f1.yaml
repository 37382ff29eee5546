# Cuts that serve macro-F1 and micro-F1 together.
_target_: mlx.calibration.f_measure.BalancedF1
smoothing: 0.9  # how far the held-out truth is replaced by its probability
macro_weight: 4.0  # more favours rare labels
at_least_one: false
