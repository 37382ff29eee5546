# One threshold for all labels, with the best micro-F1.
_target_: mlx.calibration.f_measure.MicroF1
at_least_one: false  # give a row that would have no label its likeliest one
