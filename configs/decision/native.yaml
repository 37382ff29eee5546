# The label sets that the head itself decodes.
_target_: mlx.calibration.given.Native
at_least_one: false  # give a row that would have no label its likeliest one
