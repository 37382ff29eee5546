"""Inputs and labels that are already Python objects."""

import os
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from PIL import Image
from scipy import sparse

from mlx.datasets.dataset import Features, Images, Inputs, Texts, objects
from mlx.datasets.files import existing
from mlx.datasets.from_table import dataset_from_table
from mlx.datasets.images import SUFFIXES
from mlx.datasets.label_columns import indicator_labels, read_label_columns
from mlx.datasets.label_lists import read_label_lists
from mlx.datasets.labels import Labels
from mlx.datasets.options import ReadOptions, Request, Schema
from mlx.datasets.table import Table, cell_text, is_null
from mlx.errors import MlxError, require


def as_inputs(values: Any, schema: Schema | None = None, options: ReadOptions | None = None) -> Inputs:
    """Take an array, a sparse matrix, a data frame, or a list of texts, paths, PIL images, dicts or feature rows.

    With a model's `schema`, columns are matched by name where they have names, and by position otherwise.
    """
    if isinstance(values, Features | Texts | Images):
        return values
    require(not isinstance(values, str | Path | Image.Image | dict), "inputs must be a list of rows; put one in [ ]")
    request = Request(options or ReadOptions(), "input", schema)
    if not isinstance(values, pd.DataFrame) and not sparse.issparse(values):
        values = np.asarray(values) if hasattr(values, "__array__") else list(values)
        if kind := item_kind(values, schema):
            return _texts(values) if kind == "text" else _images(values)
        if len(values) and all(isinstance(row, dict) for row in values):
            values = pd.DataFrame(list(values))
    if isinstance(values, pd.DataFrame):
        if not schema or (not isinstance(values.columns, pd.RangeIndex) and not _is_positional(schema)):
            return dataset_from_table(_table(values, "inputs"), Path(), request).inputs
        values = values.to_numpy()
    require(not schema or schema.kind == "features", f"the model takes {schema and schema.kind} inputs, not a matrix")

    if not sparse.issparse(values):
        values = _array(values, len(schema.columns) if schema else 0)
    require(values.ndim == 2, f"features must be [rows, columns], not of shape {values.shape}")
    names = schema.columns if schema else [str(column) for column in range(values.shape[1])]
    require(values.shape[1] == len(names), f"inputs have {values.shape[1]} columns, but the model takes {len(names)}")
    if values.dtype.kind in "biuf" and not (schema and schema.categorical):
        return matrix_features(values, "inputs", names)
    frame = pd.DataFrame(values.toarray() if sparse.issparse(values) else values, columns=names)
    return dataset_from_table(_table(frame, "inputs"), Path(), request).inputs


def as_labels(values: Any, options: ReadOptions | None = None) -> Labels:
    """Take a [rows, labels] array, sparse matrix or data frame with NaN for unknown, or each row's list of names."""
    if isinstance(values, Labels):
        return values
    options = options or ReadOptions()
    if isinstance(values, pd.DataFrame):
        table = _table(values, "labels")
        return read_label_columns(table, table.columns.names, options)
    if not sparse.issparse(values):
        rows = np.asarray(values) if hasattr(values, "__array__") else list(values)
        is_matrix = isinstance(rows, np.ndarray) and rows.dtype.kind in "biuf"
        if not is_matrix and any(_is_label_list(row) for row in rows):
            return read_label_lists(
                _table(pd.DataFrame({"labels": objects(rows)}), "labels"), "labels", Request(options)
            )
        values = _array(rows, 0)
    require(
        values.ndim == 2 and values.dtype.kind in "biuf", "labels must be a [rows, labels] matrix, or lists of names"
    )
    names = [str(column) for column in range(values.shape[1])]
    return indicator_labels(names, values.astype(np.float32), options, "labels")


def matrix_features(matrix: Any, source: str, names: list[str] | None = None) -> Features:
    require(matrix.ndim == 2 and matrix.dtype.kind in "biuf", f"{source}: is not a matrix of numbers")
    with np.errstate(over="ignore"):
        numbers = sparse.csr_array(matrix, dtype=np.float32) if sparse.issparse(matrix) else matrix.astype(np.float32)
    if np.isinf(numbers.data if sparse.issparse(numbers) else numbers).any():
        rows, columns = (abs(numbers) == np.inf).nonzero()
        raise MlxError(f"{source}, row {rows[0] + 1}, column {columns[0]}: is infinite or too large")
    return Features(numbers, names or [str(column) for column in range(matrix.shape[1])])


def _table(frame: pd.DataFrame, source: str) -> Table:
    names = [str(name) for name in frame.columns]
    require(len(set(names)) == len(names), f"{source}: two columns have the same name")
    return Table(source, frame.set_axis(names, axis=1).set_axis(range(1, len(frame) + 1)), "row")


def _array(rows: Any, width: int) -> np.ndarray:
    if isinstance(rows, np.ndarray):
        return rows
    if not rows:
        return np.empty((0, width))
    require(len({np.shape(row) for row in rows}) == 1, "the rows differ in length")
    return np.array([[np.nan if cell is None else cell for cell in row] for row in rows] if np.ndim(rows[0]) else rows)


def _is_positional(schema: Schema) -> bool:
    return bool(schema.columns) and all(name == str(column) for column, name in enumerate(schema.columns))


def _is_label_list(row: Any) -> bool:
    if isinstance(row, list | tuple | np.ndarray):
        return not len(row) or isinstance(row[0], str)
    return isinstance(row, str | set | frozenset | dict)


def item_kind(items: Any, schema: Schema | None) -> str | None:
    """Whether each item is one "text" or one "image"; None for rows of a table."""
    if len(items) and isinstance(items[0], dict):
        return None
    if schema:
        return None if schema.kind == "features" else schema.kind
    if not len(items) or not isinstance(items[0], str | os.PathLike | Image.Image):
        return None
    return (
        "text"
        if any(isinstance(item, str) and Path(item).suffix.lower() not in SUFFIXES for item in items)
        else "image"
    )


def _texts(items: Any) -> Texts:
    for row, item in enumerate(items):
        require(isinstance(item, str) or is_null(item), f"inputs[{row}] is a {type(item).__name__}, not a text")
    return Texts(objects(cell_text(item).replace("\r\n", "\n") for item in items))


def _images(items: Any) -> Images:
    def image(row: int, item: Any) -> Path | Image.Image:
        if isinstance(item, np.ndarray) and item.dtype == np.uint8 and item.ndim in (2, 3):
            return Image.fromarray(item)
        valid = isinstance(item, str | os.PathLike | Image.Image)
        require(valid, f"inputs[{row}] is a {type(item).__name__}, not a path, a PIL image or a uint8 array of pixels")
        return item if isinstance(item, Image.Image) else existing(item)

    return Images(objects(image(row, item) for row, item in enumerate(items)))
