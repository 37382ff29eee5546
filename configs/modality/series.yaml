# Time series of several channels, and audio.
_target_: mlx.datasets.modalities.series.Series
