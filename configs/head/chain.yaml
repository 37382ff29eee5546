# Classifier chains: each label also sees the ones before it.
_target_: mlx.heads.chain.Chain
chains: 1  # one chain runs from frequent labels to rare ones; several take random orders, and vote
