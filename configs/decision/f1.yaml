# The threshold with the best F-beta, for each label by itself.
_target_: mlx.calibration.f_measure.F1
beta: 1.0  # recall counts this many times as much as precision
rows: held_out  # the rows to fit on; train is what the COCOA paper does
at_least_one: false  # give a row that would have no label its likeliest one
