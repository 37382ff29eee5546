# SCutFBR.1: per-label F1 cuts, held back where the F1 is poor.
_target_: mlx.calibration.f_measure.ScutFbr
fbr: null  # null: chosen for each label
at_least_one: false
