# The label sets that the head itself decodes.
_target_: mlx.calibration.given.Native
at_least_one: false
