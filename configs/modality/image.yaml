# One image a row.
_target_: mlx.datasets.modalities.image.Images
