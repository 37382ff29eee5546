"""Data frames, Hugging Face data sets and torch data sets as tables, so that they are read like any file."""

import itertools
import logging
import sys
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from mlx.base.errors import MlxError, first_line, listing, require
from mlx.datasets.modalities import ItemInputs, modalities
from mlx.datasets.modalities.image import Images
from mlx.datasets.parsing.table import Table, cell_text, objects
from mlx.datasets.readers.parquet import arrow_frame, class_label_names
from mlx.datasets.spill import Spill

log = logging.getLogger(__name__)

_ROWS_AT_ONCE = 256
_ROWS_SAMPLED = 100
_TAKEN = "a path, a DataFrame, a list of dicts, a Hugging Face Dataset or a torch Dataset"


def is_instance(value: Any, module: str, name: str) -> bool:
    """Like `isinstance`, without importing a library that the user has not imported."""
    return isinstance(value, getattr(sys.modules.get(module), name, ()))


def is_data_set(value: Any) -> bool:
    """Whether it is one of torch's or Hugging Face's holders of rows, be it one that `as_table` refuses."""
    of_torch = any(is_instance(value, "torch.utils.data", name) for name in ("Dataset", "DataLoader"))
    return of_torch or any(is_instance(value, "datasets", name) for name in ("Dataset", "IterableDataset"))


def as_table(data: Any, role: str) -> Table:
    """Take the rows of a Python object. `role`, such as "train", names them in messages."""
    source = f"the {role} {type(data).__name__}"
    if isinstance(data, pd.DataFrame):
        table = _of_frame(data, source)
    elif is_instance(data, "datasets", "Dataset"):
        table = _of_hugging_face(data, source)
    elif isinstance(data, list) and all(isinstance(row, Mapping) for row in data):
        table = frame_table(pd.DataFrame(data, dtype=object), source, has_header=False)
    else:
        require(not is_instance(data, "torch.utils.data", "DataLoader"), f"{source}: pass its .dataset instead")
        require(is_data_set(data), f"{source} cannot be read; give {_TAKEN}. mlx.MultiLabelClassifier takes arrays")
        is_stream = is_instance(data, "torch.utils.data", "IterableDataset") or not hasattr(data, "__len__")
        require(not is_stream, f"{source}: has no rows by number, which folds and resuming need; give it a __len__")
        table = _of_torch(data, source)
    require(len(table.frame), f"{source}: has no rows")
    unnamed = {name: _numbered_labels(table.frame[name]) for name in table.frame.select_dtypes(object, "str")}
    return replace(table, label_names={name: own for name, own in unnamed.items() if own} | table.label_names)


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


def frame_table(frame: pd.DataFrame, source: str, has_header: bool = True) -> Table:
    """Like `Table.of`, with `as_cell` applied to the columns of tensors and arrays."""
    table = Table.of(frame, source, has_header)
    changed = {
        name: pd.Series(objects(map(as_cell, cells)), cells.index, object)
        for name, cells in table.frame.select_dtypes(object, "str").items()
        if any(hasattr(cell, "ndim") for cell in cells.iloc[:_ROWS_SAMPLED])
    }
    return replace(table, frame=table.frame.assign(**changed)) if changed else table


def _of_frame(frame: pd.DataFrame, source: str) -> Table:
    """The index gives the rows their ids, and their places in messages."""
    table, index = frame_table(frame, source), frame.index.to_flat_index()
    if not index.is_unique:
        log.info(f"{source}: its index repeats, so its rows go by their positions")
        return table
    ids = index.to_numpy() if index.dtype.kind in "iu" and not index.hasnans else objects(map(cell_text, index))
    return replace(table, frame=table.frame.set_axis(pd.Index(ids)), unit="index", row_numbers=ids)


def _of_hugging_face(data: Any, source: str) -> Table:
    require(data.format["type"] != "custom", f"{source}: has a transform that would be skipped; use .map instead")
    spill, frames = Spill(), []
    images = [name for name, feature in data.features.items() if type(feature).__name__ == "Image"]
    for batch in data.with_format("arrow").iter(_ROWS_AT_ONCE if images else max(len(data), 1)):
        frame = arrow_frame(batch)
        frames.append(frame.assign(**{name: Images.spilled(frame[name], spill) for name in images}))
    table = Table.of(pd.concat(frames) if frames else pd.DataFrame(), source)
    return replace(table, label_names=class_label_names(data.features.arrow_schema.metadata or {}))


def _of_torch(data: Any, source: str) -> Table:
    """Each item is read once. It is an input, a pair (input, labels), or a dict of columns."""
    spill, frames, rows = Spill(), [], _rows_of(data, source)
    while chunk := list(itertools.islice(rows, _ROWS_AT_ONCE)):
        names = dict.fromkeys(name for row in chunk for name in row)
        frame = pd.DataFrame({name: pd.Series(objects(row.get(name) for row in chunk), dtype=object) for name in names})
        images = [name for name in names if Images.recognises(frame[name][:1].tolist())]
        frames.append(frame.assign(**{name: Images.spilled(frame[name], spill) for name in images}))
    frame = pd.concat(frames) if frames else pd.DataFrame()
    advice = "mlx tokenises by itself, so have the data set give the texts"
    require("input_ids" not in frame, f"{source}: gives input_ids; {advice}")
    if list(frame.columns.drop("labels", errors="ignore")) == ["features"]:  # Then arrays fit the model, by position.
        frame = pd.DataFrame(_matrix(frame.pop("features"), source)).join(frame.reset_index(drop=True))
    table = Table.of(frame, source)
    kinds = {kind: kind for kind, own in modalities().items() if kind in frame and issubclass(own, ItemInputs)}
    kinds |= {Images.kind: "pixel_values"} if "pixel_values" in frame else {}  # As transformers calls an image.
    names_of = {"labels": classes} if (classes := _classes(data)) else {}
    items = table.frame.set_axis(range(len(frame)))
    return replace(table, frame=items, unit="item", defaults=kinds if len(kinds) == 1 else {}, label_names=names_of)


def _classes(data: Any) -> list[str]:
    """The names in a data set's `classes`, which a `Subset` or a `ConcatDataset` has in the one that it wraps."""
    if isinstance(classes := getattr(data, "classes", None), Iterable):
        return list(map(str, classes))
    inner = (getattr(data, name) for name in ("dataset", "datasets") if hasattr(data, name))
    parts = [part for own in inner for part in (own if isinstance(own, list) else [own])]
    return _classes(parts[0]) if parts and is_data_set(parts[0]) else []


def _rows_of(data: Any, source: str) -> Iterator[dict[str, Any]]:
    for number in range(len(data)):  # Iterating would never end for a data set that raises no IndexError.
        try:
            item = data[number]
        except Exception as error:  # The user's code may raise anything.
            raise MlxError(f"{source}, item {number}: raises {type(error).__name__}: {first_line(error)}") from error
        if not isinstance(item, Mapping):
            is_vector = isinstance(item, list) and all(isinstance(own, Real) for own in item)
            parts = item if isinstance(item, tuple | list) and not is_vector else (item,)
            require(len(parts) < 3, f"{source}, item {number}: has {len(parts)} parts; give (input, labels) or a dict")
            named = (
                parts[0] if isinstance(parts[0], Mapping) else {item_kind([as_cell(parts[0])]) or "features": parts[0]}
            )
            item = {**named, **dict(zip(["labels"], parts[1:], strict=False))}
        yield {str(name): as_cell(value) for name, value in item.items()}


def item_kind(items: Any) -> str | None:
    """Return the modality of which each item is one whole input, such as a text; None for rows of features."""
    return next((kind for kind, own in modalities().items() if len(items) and own.recognises(items)), None)


def _matrix(cells: pd.Series, source: str) -> np.ndarray:
    shapes = {np.shape(cell) for cell in cells}
    advice = "an input must be a text, an image [bands, height, width] or a vector of features"
    require(
        len(shapes) == 1 == len(min(shapes)), f"{source}: has inputs of shape {listing(sorted(shapes), 3)}; {advice}"
    )
    return np.stack(cells.tolist())


def _numbered_labels(cells: pd.Series) -> list[str]:
    """The names "0", "1" and so on, if the column looks like multi-hot vectors. Lists of ids differ in length."""
    sample = cells.iloc[:_ROWS_SAMPLED].dropna().tolist()
    if not all(isinstance(cell, list | tuple | np.ndarray) for cell in sample) or len(set(map(len, sample))) != 1:
        return []
    values = [value for cell in sample for value in cell if value is not None]
    are_shares = all(isinstance(value, Real | np.bool_) and not abs(float(value)) > 1 for value in values)
    return list(map(str, range(len(sample[0])))) if are_shares and len(sample[0]) > 1 else []
