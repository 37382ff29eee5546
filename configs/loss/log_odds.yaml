# For soft labels, as in mlx distill: cross-entropy, and the squared error of the log-odds.
_target_: mlx.losses.log_odds.LogOdds
weight: 0.02  # that of the squared error
