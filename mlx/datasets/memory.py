"""Inputs and labels that are already Python objects."""

import glob
import os
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from PIL import Image
from scipy import sparse

from mlx.base.errors import MlxError, require
from mlx.datasets.labels import Labels
from mlx.datasets.loading import read
from mlx.datasets.modalities import Inputs, modality
from mlx.datasets.modalities.base import shortened
from mlx.datasets.modalities.features import Features, as_array
from mlx.datasets.options import ReadOptions, Request, Schema
from mlx.datasets.parsing.label_columns import indicator_labels, read_label_columns
from mlx.datasets.parsing.label_lists import read_label_lists
from mlx.datasets.parsing.table import Table, numbered_names, objects
from mlx.datasets.readers.frames import as_table, frame_table
from mlx.datasets.readers.from_table import dataset_from_table
from mlx.datasets.readers.implied_columns import is_prose
from mlx.datasets.values import are_images, are_label_lists, as_rows, guessed_kind, is_data_set, is_instance, item_kind

_ROWS_SAMPLED = 200


def as_inputs(values: Any, schema: Schema | None = None, options: ReadOptions | None = None) -> Inputs:
    """Take an array, a sparse matrix, a data frame, or a list of texts, paths, PIL images, dicts or feature rows.

    A torch or Hugging Face `Dataset`, a column of the latter and a tensor are taken too. With a model's `schema`,
    so is the path or the glob of data files, which are read as `data.input` is.

    With a model's `schema`, columns are matched by name where they have names, and by position otherwise. Without
    one, `options` can say which columns of a data frame are texts, an image and features.
    """
    if isinstance(values, Inputs):
        return values
    if schema and isinstance(values, str | Path):
        return read(_existing_files(values), options, "input", schema).inputs
    require(not isinstance(values, str | Path | Image.Image | dict), "inputs must be a list of rows; put one in [ ]")
    request, has_header = Request(options or ReadOptions(), "input", schema), True
    if isinstance(values, Table) or is_data_set(values):
        table = values if isinstance(values, Table) else as_table(values, "input")
        return dataset_from_table(table, Path(), request).inputs
    if not isinstance(values, pd.DataFrame) and not sparse.issparse(values):
        values = as_rows(values, "inputs")
        if kind := item_kind(values, schema):
            return modality(kind).from_values(values, request)
        if len(values) and all(isinstance(row, dict) for row in values):
            values, has_header = pd.DataFrame(list(values), dtype=object), False
    if isinstance(values, pd.DataFrame):
        if not schema or not _goes_by_position(values, schema):
            return dataset_from_table(frame_table(values, "inputs", has_header), Path(), request).inputs
        require(not item_kind([], schema), f"the model takes {schema.kind} inputs, not a matrix")
        values = values.to_numpy()
    return (modality(schema.kind) if schema else Features).from_values(values, request)


def _existing_files(path: str | Path) -> str | Path:
    """A text that names no file may be a mistyped path, or a single input that lacks its list."""
    expanded = os.path.expanduser(path)  # noqa: PTH111 (pathlib raises on texts that are too long or start with ~)
    is_found = "\0" not in expanded and (os.path.exists(expanded) or any(glob.iglob(expanded, recursive=True)))  # noqa: PTH110, PTH207
    if not is_found:
        advice = "inputs are a data file or a list of rows, so put a single text in [ ]"
        raise MlxError(f"{shortened(str(path), 200)!r}: no such file; {advice}")
    return path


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
        if not is_matrix and (names_of or are_label_lists(rows)):
            table = Table.of(pd.DataFrame({"labels": objects(rows)}), "labels")
            return read_label_lists(replace(table, label_names=names_of), "labels", Request(options))
        values = as_array(rows, 0)
    is_matrix = values.ndim == 2 and values.dtype.kind in "biuf"
    require(is_matrix, "labels must be a [rows, labels] matrix, or lists of names")
    names = [str(column) for column in range(values.shape[1])]
    return indicator_labels(names, values.astype(np.float32), options, "labels")


def guessed_roles(values: object) -> dict[str, str | list[str]]:
    """Return the `data.*` settings for a frame that came without any: which columns are texts, and which the image.

    A column is a text if its values have several words and seldom repeat. Lists of names, which have separators for
    spaces, and categories stay features.
    """
    if isinstance(values, list) and values and isinstance(values[0], dict):
        values = pd.DataFrame(values[:_ROWS_SAMPLED], dtype=object)
    frame = values.frame if isinstance(values, Table) else values
    if not isinstance(frame, pd.DataFrame):
        return {}
    columns: dict[str, list[str]] = {}
    for name, column in frame.iloc[:_ROWS_SAMPLED].select_dtypes([object, "str"]).items():
        cells = column.dropna().tolist()
        are_strings = bool(cells) and isinstance(cells[0], str)
        is_feature = are_strings and not (are_images(cells) and Path(cells[0]).is_file()) and not is_prose(cells)
        if not is_feature and (kind := guessed_kind(cells)):
            columns.setdefault(kind, []).append(str(name))
    roles = {kind: names[0] if len(names) == 1 else names for kind, names in columns.items()}
    if 0 < sum(map(len, columns.values())) < len(frame.columns):
        roles["features"] = ["*"]
    return roles


def _class_names(column: Any) -> dict[str, list[str]]:
    """The names that a Hugging Face column has for its label ids."""
    feature = column.features if is_instance(column, "datasets", "Column") else None
    names = getattr(getattr(feature, "feature", feature), "names", None)
    return {"labels": names} if names else {}


def _goes_by_position(frame: pd.DataFrame, schema: Schema) -> bool:
    """Whether to match columns by position: the frame's have no names, or only the model's had none."""
    if isinstance(frame.columns, pd.RangeIndex) and frame.columns.step == 1:
        return True
    numbered = bool(schema.columns) and not schema.parts and schema.columns == numbered_names(0, len(schema.columns))
    return numbered and not set(schema.columns) <= set(map(str, frame.columns))
