# One text a row.
_target_: mlx.datasets.modalities.text.Texts
