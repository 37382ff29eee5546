# Each label's own best F-beta cut.
_target_: mlx.calibration.f_measure.F1
beta: 1.0  # recall counts this many times as much as precision
rows: held_out  # or train, as in the COCOA paper
at_least_one: false
