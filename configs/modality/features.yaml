# Columns of numbers, categories and lists of names.
_target_: mlx.datasets.modalities.features.Features
