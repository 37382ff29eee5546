# Cuts that serve macro-F1 and micro-F1 together.
_target_: mlx.calibration.f_measure.BalancedF1
at_least_one: false
