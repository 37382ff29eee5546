"""Reading files into inputs and labels; splits and statistics. Nothing here needs torch."""

from mlx.datasets.dataset import Dataset, Features, Images, Inputs, Texts
from mlx.datasets.labels import Labels
from mlx.datasets.loading import Splits, read, read_splits, schema_of, stream
from mlx.datasets.memory import as_inputs, as_labels
from mlx.datasets.options import ReadOptions, Schema

__all__ = [
    "Dataset",
    "Features",
    "Images",
    "Inputs",
    "Labels",
    "ReadOptions",
    "Schema",
    "Splits",
    "Texts",
    "as_inputs",
    "as_labels",
    "read",
    "read_splits",
    "schema_of",
    "stream",
]
