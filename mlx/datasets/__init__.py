"""Reading files into inputs and labels; splits and statistics. Nothing here needs torch."""

from mlx.datasets.dataset import Dataset
from mlx.datasets.labels import Labels
from mlx.datasets.labels.space import LabelSpace
from mlx.datasets.loading import Splits, read, read_splits, schema_of, stream
from mlx.datasets.memory import as_inputs, as_labels
from mlx.datasets.modalities import Inputs
from mlx.datasets.modalities.bag import Bags
from mlx.datasets.modalities.combined import Combined
from mlx.datasets.modalities.features import Features
from mlx.datasets.modalities.image import Images
from mlx.datasets.modalities.series import Series
from mlx.datasets.modalities.text import Texts
from mlx.datasets.options import ReadOptions, Schema

__all__ = [
    "Bags",
    "Combined",
    "Dataset",
    "Features",
    "Images",
    "Inputs",
    "LabelSpace",
    "Labels",
    "ReadOptions",
    "Schema",
    "Series",
    "Splits",
    "Texts",
    "as_inputs",
    "as_labels",
    "read",
    "read_splits",
    "schema_of",
    "stream",
]
