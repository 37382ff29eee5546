"""The one place that looks at Python values to tell what they are: which kind of input, and which form of labels."""

import os
import sys
from collections.abc import Iterable, Sequence
from numbers import Integral, Real
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from mlx.base.errors import require
from mlx.datasets.modalities import ItemInputs, modalities, modality
from mlx.datasets.modalities.bag import Bags
from mlx.datasets.modalities.image import Images, as_embedded
from mlx.datasets.modalities.image_files import Embedded
from mlx.datasets.modalities.series import Series
from mlx.datasets.modalities.text import Texts
from mlx.datasets.options import Schema
from mlx.datasets.parsing.table import ListCell, Rows


def is_instance(value: object, module: str, name: str) -> bool:
    """Like `isinstance`, without importing a library that the user has not imported."""
    return isinstance(value, getattr(sys.modules.get(module), name, ()))


def is_data_set(value: object) -> bool:
    """Whether it is a data set or a data loader of torch or Hugging Face, including those that `as_table` refuses."""
    of_torch = any(is_instance(value, "torch.utils.data", name) for name in ("Dataset", "DataLoader"))
    return of_torch or any(is_instance(value, "datasets", name) for name in ("Dataset", "IterableDataset"))


def as_cell(value: Any) -> Any:
    """Return a tensor as NumPy values, and an image [bands, height, width] with its bands last.

    A tensor has its bands first. So has an array whose first axis is shorter than its last, unless it starts square.
    """
    if is_instance(value, "torch", "Tensor"):
        tensor = value.detach().cpu()
        array = (tensor.float() if tensor.is_floating_point() else tensor).numpy()
        return array.transpose(1, 2, 0) if array.ndim == 3 else array if array.ndim else array.item()
    if isinstance(value, np.ndarray) and value.ndim == 3:
        first, second, last = value.shape
        return value.transpose(1, 2, 0) if second != first < last else value
    return value


def as_rows(values: Any, name: str) -> Rows:
    """Return an array or a list of the rows, with no tensor among them. `name` is for the error."""
    if is_instance(values, "torch", "Tensor"):
        return list(map(as_cell, values)) if values.ndim > 2 else as_cell(values)
    if hasattr(values, "__array__"):
        return np.asarray(values)
    expected = "a list, an array or a data frame"
    require(isinstance(values, Iterable), f"{name} must be {expected}, not {type(values).__name__}")
    return list(map(as_cell, values))


def item_kind(items: Rows, schema: Schema | None) -> str | None:
    """Return the modality if each item is one whole input, such as a text; None for the rows of a table."""
    if len(items) and isinstance(first := items[0], dict):
        has_channels = schema and first.keys() & set(schema.channels) and not all(map(np.isscalar, first.values()))
        return Series.kind if has_channels else None
    if schema:
        return schema.kind if issubclass(modality(schema.kind), ItemInputs | Bags) else None
    return guessed_kind(items)


def guessed_kind(items: Rows) -> str | None:
    """Return the modality that items look like when no model says what they are; None for rows of features.

    Matrices of one width are bags [instances, features]. Matrices of one height are series [channels, steps], and so
    is a single array with three axes.
    """
    if not len(items):
        return None
    axes, are_matrices = getattr(items, "ndim", 1), all(getattr(item, "ndim", 0) == 2 for item in items)
    if axes == 1 and are_matrices and len({item.shape[1] for item in items}) == 1:
        return Bags.kind
    if are_images(items):
        return Images.kind
    if axes == 3 or (are_matrices and len(set(map(len, items))) == 1):
        return Series.kind
    if isinstance(items[0], str):
        return Texts.kind
    return next((kind for kind, reader in modalities().items() if reader.recognises(items)), None)


def are_images(items: Rows) -> bool:
    """Whether the first item is an image or a path, and every text among the items ends like an image file's name."""
    is_array = isinstance(items[0], np.ndarray) and items[0].ndim == 3
    is_image = is_array or isinstance(as_embedded(items[0]), str | os.PathLike | Image.Image | Embedded)
    suffixes = (Path(item).suffix.lower() for item in items if isinstance(item, str))
    return is_image and all(suffix in Images.file_suffixes for suffix in suffixes)


def are_label_lists(rows: Rows) -> bool:
    """Whether the rows name their labels, or list their ids, and so are not the rows of a matrix."""
    if any(map(_names_labels, rows)):
        return True
    if not all(isinstance(row, ListCell) for row in rows) or len(set(map(len, rows))) < 2:
        return False
    ids = [value for row in rows for value in row]
    return all(isinstance(value, Integral) for value in ids) and max(ids) > 1


def _names_labels(row: object) -> bool:
    if isinstance(row, ListCell):
        return not len(row) or isinstance(row[0], str)
    return isinstance(row, str | set | frozenset | dict)


def are_multi_hot(cells: Sequence[Any]) -> bool:
    """Whether the cells are equally long vectors with a value for each label. Lists of ids differ in length."""
    if not all(isinstance(cell, ListCell) for cell in cells) or len(set(map(len, cells))) != 1 or len(cells[0]) < 2:
        return False
    values = (value for cell in cells for value in cell if value is not None)
    return all(isinstance(value, Real | np.bool_) and not abs(float(value)) > 1 for value in values)
