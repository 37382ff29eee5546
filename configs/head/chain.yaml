# Classifier chains: each label also sees the ones before it.
_target_: mlx.heads.chain.Chain
chains: 1  # more than 1: an ensemble of random orders
