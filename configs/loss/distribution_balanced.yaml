# For long-tailed labels; goes with trainer.resample=1.
_target_: mlx.losses.imbalance.DistributionBalanced
centre: 0.2
negative_scale: 2.0
