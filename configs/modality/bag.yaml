# Rows that are bags of instances of one other kind: feature rows, texts or images.
_target_: mlx.datasets.modalities.bag.Bags
