# balanced_f1, corrected by association rules among the labels where the held-out rows show a gain.
_target_: mlx.calibration.mined_rules.MinedRules
smoothing: 0.9  # from 0 to 1, how far a held-out cell counts by its probability instead of its truth
macro_weight: 4.0  # the weight of each label's own F1; more favours rare labels
at_least_one: false  # give a row that would have no label its likeliest one
