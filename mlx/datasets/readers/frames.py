"""Data frames, Hugging Face data sets and torch data sets as tables, so that they are read like any file."""

import itertools
import logging
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from mlx.base.errors import MlxError, first_line, listing, require
from mlx.datasets.modalities import item_modalities
from mlx.datasets.modalities.image import Images
from mlx.datasets.parsing.spill import Spill
from mlx.datasets.parsing.table import Table, cell_text, objects
from mlx.datasets.readers.parquet import arrow_frame, class_label_names
from mlx.datasets.values import are_images, are_multi_hot, as_cell, guessed_kind, is_data_set, is_instance

log = logging.getLogger(__name__)

_ROWS_AT_ONCE = 256
_ROWS_SAMPLED = 100
_TAKEN = "a path, a DataFrame, a list of dicts, a Hugging Face Dataset or a torch Dataset"


def as_table(data: object, role: str) -> Table:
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
    label_names = {}
    for name, cells in table.frame.select_dtypes(object, "str").items():
        if are_multi_hot(sample := cells.iloc[:_ROWS_SAMPLED].dropna().tolist()):
            label_names[name] = list(map(str, range(len(sample[0]))))
    return replace(table, label_names=label_names | table.label_names)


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
        images = [name for name in names if are_images(frame[name][:1].tolist())]
        frames.append(frame.assign(**{name: Images.spilled(frame[name], spill) for name in images}))
    frame = pd.concat(frames) if frames else pd.DataFrame()
    advice = "mlx tokenises by itself, so have the data set give the texts"
    require("input_ids" not in frame, f"{source}: gives input_ids; {advice}")
    if list(frame.columns.drop("labels", errors="ignore")) == ["features"]:  # Then arrays fit the model, by position.
        frame = pd.DataFrame(_matrix(frame.pop("features"), source)).join(frame.reset_index(drop=True))
    table = Table.of(frame, source)
    inputs = {reader.kind: reader.kind for reader in item_modalities() if reader.kind in frame}
    if "pixel_values" in frame:  # As transformers calls an image.
        inputs[Images.kind] = "pixel_values"
    names_of = {"labels": classes} if (classes := _classes(data)) else {}
    items = table.frame.set_axis(range(len(frame)))
    return replace(table, frame=items, unit="item", defaults=inputs if len(inputs) == 1 else {}, label_names=names_of)


def _classes(data: object) -> list[str]:
    """The names in a data set's `classes`, which a `Subset` or a `ConcatDataset` has in the one that it wraps."""
    if isinstance(classes := getattr(data, "classes", None), Iterable):
        return list(map(str, classes))
    inner = getattr(data, "dataset", getattr(data, "datasets", None))
    first = inner[0] if isinstance(inner, list) and inner else inner
    return _classes(first) if is_data_set(first) else []


def _rows_of(data: Any, source: str) -> Iterator[dict[str, Any]]:
    for number in range(len(data)):  # Iterating would never end for a data set that raises no IndexError.
        try:
            item = data[number]
        except Exception as error:  # The user's code may raise anything.
            raise MlxError(f"{source}, item {number}: raises {type(error).__name__}: {first_line(error)}") from error
        if not isinstance(item, Mapping):
            is_vector = isinstance(item, list) and all(isinstance(value, Real) for value in item)
            parts = item if isinstance(item, tuple | list) and not is_vector else (item,)
            require(len(parts) < 3, f"{source}, item {number}: has {len(parts)} parts; give (input, labels) or a dict")
            first = parts[0]
            item = dict(first) if isinstance(first, Mapping) else {guessed_kind([as_cell(first)]) or "features": first}
            if len(parts) == 2:
                item["labels"] = parts[1]
        yield {str(name): as_cell(value) for name, value in item.items()}


def _matrix(cells: pd.Series, source: str) -> np.ndarray:
    shapes = {np.shape(cell) for cell in cells}
    if len(shapes) > 1 or len(min(shapes)) != 1:
        advice = "an input must be a text, an image [bands, height, width] or a vector of features"
        raise MlxError(f"{source}: has inputs of shape {listing(sorted(shapes), 3)}; {advice}")
    return np.stack(cells.tolist())
