# SCutFBR.1: each label's best F1 threshold, raised where that F1 is poor.
_target_: mlx.calibration.f_measure.ScutFbr
fbr: null  # an F1 up to this counts as poor; null: chosen for each label
at_least_one: false  # give a row that would have no label its likeliest one
