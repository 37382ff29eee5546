# For long-tailed labels; goes with trainer.resample=1.
_target_: mlx.losses.imbalance.DistributionBalanced
centre: 0.2  # the paper's mu, about which the rebalancing weight rises
negative_scale: 2.0  # the paper's lambda; the larger, the sooner a negative stops costing
