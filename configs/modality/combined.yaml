# Several of the others in one row.
_target_: mlx.datasets.modalities.combined.Combined
