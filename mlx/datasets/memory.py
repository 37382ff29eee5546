"""Inputs and labels that are already Python objects."""

from collections.abc import Iterable
from dataclasses import replace
from numbers import Integral
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from PIL import Image
from scipy import sparse

from mlx.base.errors import require
from mlx.datasets import frames
from mlx.datasets.from_table import dataset_from_table
from mlx.datasets.implied_columns import is_prose
from mlx.datasets.labels import Labels
from mlx.datasets.modalities import Inputs, ItemInputs, modality
from mlx.datasets.modalities.bag import Bags
from mlx.datasets.modalities.features import Features, as_array
from mlx.datasets.modalities.image import Images
from mlx.datasets.options import ReadOptions, Request, Schema
from mlx.datasets.parsing.label_columns import indicator_labels, read_label_columns
from mlx.datasets.parsing.label_lists import read_label_lists
from mlx.datasets.parsing.table import Table, numbered_names, objects

_ROWS_SAMPLED = 200


def as_inputs(values: Any, schema: Schema | None = None, options: ReadOptions | None = None) -> Inputs:
    """Take an array, a sparse matrix, a data frame, or a list of texts, paths, PIL images, dicts or feature rows.

    A torch or Hugging Face `Dataset`, a column of the latter and a tensor are taken too.

    With a model's `schema`, columns are matched by name where they have names, and by position otherwise. Without
    one, `options` can say which columns of a data frame are texts, an image and features.
    """
    if isinstance(values, Inputs):
        return values
    require(not isinstance(values, str | Path | Image.Image | dict), "inputs must be a list of rows; put one in [ ]")
    request, has_header = Request(options or ReadOptions(), "input", schema), True
    if isinstance(values, Table) or frames.is_data_set(values):
        table = values if isinstance(values, Table) else frames.as_table(values, "input")
        return dataset_from_table(table, Path(), request).inputs
    if not isinstance(values, pd.DataFrame) and not sparse.issparse(values):
        values = as_rows(values, "inputs")
        if kind := item_kind(values, schema):
            return modality(kind).from_values(values, request)
        if len(values) and all(isinstance(row, dict) for row in values):
            values, has_header = pd.DataFrame(list(values), dtype=object), False
    if isinstance(values, pd.DataFrame):
        if not schema or not _goes_by_position(values, schema):
            return dataset_from_table(frames.frame_table(values, "inputs", has_header), Path(), request).inputs
        require(not item_kind([], schema), f"the model takes {schema.kind} inputs, not a matrix")
        values = values.to_numpy()
    return (modality(schema.kind) if schema else Features).from_values(values, request)


def as_labels(values: Any, options: ReadOptions | None = None) -> Labels:
    """Take a [rows, labels] array, sparse matrix or data frame with NaN for unknown, or each row's list of names."""
    if isinstance(values, Labels):
        return values
    options = options or ReadOptions()
    if isinstance(values, pd.DataFrame):
        table = Table.of(values, "labels")
        return read_label_columns(table, table.columns.names, options)
    if not sparse.issparse(values):
        rows = as_rows(values, "labels")
        is_matrix = isinstance(rows, np.ndarray) and rows.dtype.kind in "biuf"
        names_of = _class_names(values)
        if not is_matrix and (names_of or any(map(_is_label_list, rows)) or _are_ids(rows)):
            table = Table.of(pd.DataFrame({"labels": objects(rows)}), "labels")
            return read_label_lists(replace(table, label_names=names_of), "labels", Request(options))
        values = as_array(rows, 0)
    require(
        values.ndim == 2 and values.dtype.kind in "biuf", "labels must be a [rows, labels] matrix, or lists of names"
    )
    names = [str(column) for column in range(values.shape[1])]
    return indicator_labels(names, values.astype(np.float32), options, "labels")


def guessed_roles(values: Any) -> dict[str, Any]:
    """Return the `data.*` settings for a frame that came without any: which columns are texts, and which the image.

    A column is a text if its values have several words and seldom repeat. Lists of names, which have separators for
    spaces, and categories stay features.
    """
    if isinstance(values, list) and values and isinstance(values[0], dict):
        values = pd.DataFrame(values[:_ROWS_SAMPLED], dtype=object)
    frame = values.frame if isinstance(values, Table) else values
    if not isinstance(frame, pd.DataFrame):
        return {}
    roles: dict[str, Any] = {}
    for name, column in frame.iloc[:_ROWS_SAMPLED].select_dtypes([object, "str"]).items():
        cells = column.dropna().tolist()
        kind = (
            frames.item_kind(cells)
            if cells and (not isinstance(cells[0], str) or _names_files(cells) or is_prose(cells))
            else None
        )
        roles |= {kind: [*roles.get(kind, []), str(name)]} if kind else {}
    others = len(frame.columns) - sum(map(len, roles.values()))
    single = {kind: names[0] if len(names) == 1 else names for kind, names in roles.items()}
    return single | ({"features": ["*"]} if roles and others else {})


def _names_files(cells: list[Any]) -> bool:
    return Images.recognises(cells) and Path(cells[0]).is_file()


def as_rows(values: Any, name: str) -> Any:
    """Return an array or a list of the rows, with no tensor among them. `name` is for the error."""
    if frames.is_instance(values, "torch", "Tensor"):
        return list(map(frames.as_cell, values)) if values.ndim > 2 else frames.as_cell(values)
    if hasattr(values, "__array__"):
        return np.asarray(values)
    require(
        isinstance(values, Iterable), f"{name} must be a list, an array or a data frame, not {type(values).__name__}"
    )
    return list(map(frames.as_cell, values))


def _class_names(column: Any) -> dict[str, list[str]]:
    """The names that a Hugging Face column has for its label ids."""
    feature = column.features if frames.is_instance(column, "datasets", "Column") else None
    names = getattr(getattr(feature, "feature", feature), "names", None)
    return {"labels": names} if names else {}


def _are_ids(rows: Any) -> bool:
    """Lists of whole numbers that differ in length, and go past 1, cannot be the rows of a matrix."""
    if not all(isinstance(row, list | tuple | np.ndarray) for row in rows) or len(set(map(len, rows))) < 2:
        return False
    values = [value for row in rows for value in row]
    return all(isinstance(value, Integral) for value in values) and max(values) > 1


def _goes_by_position(frame: pd.DataFrame, schema: Schema) -> bool:
    """So it does if the frame's columns have no names, or if the model's had none and the frame lacks their numbers."""
    if isinstance(frame.columns, pd.RangeIndex) and frame.columns.step == 1:
        return True
    numbered = bool(schema.columns) and not schema.parts and schema.columns == numbered_names(0, len(schema.columns))
    return numbered and not set(schema.columns) <= set(map(str, frame.columns))


def _is_label_list(row: Any) -> bool:
    if isinstance(row, list | tuple | np.ndarray):
        return not len(row) or isinstance(row[0], str)
    return isinstance(row, str | set | frozenset | dict)


def item_kind(items: Any, schema: Schema | None) -> str | None:
    """Return the modality if each item is one whole input, such as a text; None for the rows of a table."""
    if len(items) and isinstance(items[0], dict):  # A series may give its channels by name.
        names = set(schema.channels if schema else ())
        return (
            schema.kind if schema and names & set(items[0]) and not all(map(np.isscalar, items[0].values())) else None
        )
    if schema:
        return schema.kind if issubclass(modality(schema.kind), ItemInputs | Bags) else None
    return frames.item_kind(items)
