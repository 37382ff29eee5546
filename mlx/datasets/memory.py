"""Inputs and labels that are already Python objects."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from PIL import Image
from scipy import sparse

from mlx.compat import moved_names
from mlx.datasets.from_table import dataset_from_table
from mlx.datasets.labels import Labels
from mlx.datasets.modalities import Inputs, ItemInputs, modalities, modality
from mlx.datasets.modalities.features import Features, as_array
from mlx.datasets.options import ReadOptions, Request, Schema
from mlx.datasets.parsing.label_columns import indicator_labels, read_label_columns
from mlx.datasets.parsing.label_lists import read_label_lists
from mlx.datasets.parsing.table import Table, numbered_names, objects
from mlx.errors import require

__getattr__ = moved_names(__name__)


def as_inputs(values: Any, schema: Schema | None = None, options: ReadOptions | None = None) -> Inputs:
    """Take an array, a sparse matrix, a data frame, or a list of texts, paths, PIL images, dicts or feature rows.

    With a model's `schema`, columns are matched by name where they have names, and by position otherwise. Without
    one, `options` can say which columns of a data frame are texts, an image and features.
    """
    if isinstance(values, Inputs):
        return values
    require(not isinstance(values, str | Path | Image.Image | dict), "inputs must be a list of rows; put one in [ ]")
    request, has_header = Request(options or ReadOptions(), "input", schema), True
    if not isinstance(values, pd.DataFrame) and not sparse.issparse(values):
        values = np.asarray(values) if hasattr(values, "__array__") else list(values)
        if kind := item_kind(values, schema):
            return modality(kind).from_values(values, request)
        if len(values) and all(isinstance(row, dict) for row in values):
            values, has_header = pd.DataFrame(list(values), dtype=object), False
    if isinstance(values, pd.DataFrame):
        if not schema or not (isinstance(values.columns, pd.RangeIndex) or _is_positional(schema)):
            return dataset_from_table(Table.of(values, "inputs", has_header), Path(), request).inputs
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
        rows = np.asarray(values) if hasattr(values, "__array__") else list(values)
        is_matrix = isinstance(rows, np.ndarray) and rows.dtype.kind in "biuf"
        if not is_matrix and any(_is_label_list(row) for row in rows):
            return read_label_lists(
                Table.of(pd.DataFrame({"labels": objects(rows)}), "labels"), "labels", Request(options)
            )
        values = as_array(rows, 0)
    require(
        values.ndim == 2 and values.dtype.kind in "biuf", "labels must be a [rows, labels] matrix, or lists of names"
    )
    names = [str(column) for column in range(values.shape[1])]
    return indicator_labels(names, values.astype(np.float32), options, "labels")


def _is_positional(schema: Schema) -> bool:
    numbered = schema.columns == numbered_names(0, len(schema.columns))
    return numbered and bool(schema.columns) and not schema.parts


def _is_label_list(row: Any) -> bool:
    if isinstance(row, list | tuple | np.ndarray):
        return not len(row) or isinstance(row[0], str)
    return isinstance(row, str | set | frozenset | dict)


def item_kind(items: Any, schema: Schema | None) -> str | None:
    """Return the modality if each item is one whole input, such as a text; None for the rows of a table."""
    if len(items) and isinstance(items[0], dict):
        return None
    if schema:
        return schema.kind if issubclass(modality(schema.kind), ItemInputs) else None
    return next((kind for kind, own in modalities().items() if len(items) and own.recognises(items)), None)
