"""What every reader returns: the rows of a source, from which a data set can be made for each role."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Self

import numpy as np
import pandas as pd

from mlx.base.errors import MlxError, listing, require
from mlx.datasets.dataset import Dataset
from mlx.datasets.labels import Labels
from mlx.datasets.labels.space import LabelSpace, name_key
from mlx.datasets.options import ReadOptions, Request
from mlx.datasets.parsing.table import Table, as_text, objects
from mlx.datasets.readers.bag_tables import refuse_split_bags
from mlx.datasets.readers.from_table import dataset_from_table, with_implied_settings
from mlx.datasets.readers.implied_columns import with_text_columns

_SPLIT_WORDS = {"train": "train", "training": "train", "test": "test", "testing": "test"}
_SPLIT_WORDS |= dict.fromkeys(["val", "valid", "validation", "dev"], "val")


class Content(ABC):
    """All the rows of a source, or one chunk of them. `source` names it in messages."""

    source: str

    @abstractmethod
    def __len__(self) -> int: ...

    @classmethod
    @abstractmethod
    def joined(cls, parts: Sequence[Self]) -> Self:
        """Return the rows of several files."""

    @abstractmethod
    def dataset(self, request: Request, first_row: int = 0) -> Dataset:
        """Return the rows of the request's role. Those without an id are numbered from `first_row`."""

    def table(self, problem: str) -> Table:
        """Return the cells, with no meaning given to their columns. `problem` is the error for other formats."""
        raise MlxError(f"{self.source}: {problem}")

    def splits(self, request: Request) -> np.ndarray | None:
        """Return [rows] "train", "val" or "test", if `data.split` names a column that is there."""
        return None

    def with_text_columns(self, options: ReadOptions) -> ReadOptions:
        """Return the options with each column of sentences named as a text."""
        return options


class TableContent(Content):
    """A table, whose columns get their meaning from the settings. The paths in it start from `folder`."""

    def __init__(self, cells: Table, folder: Path = Path()) -> None:
        self.source, self.cells, self.folder = cells.source, cells, folder

    def __len__(self) -> int:
        return len(self.cells.frame)

    @classmethod
    def joined(cls, parts: Sequence[Self]) -> Self:
        """Each row still knows its file and its place there."""
        first, frames = parts[0].cells, []
        for table in (part.cells for part in parts):
            frame = table.frame.rename(columns=lambda name: first.columns.get(name) or name)
            if first.has_header or table.has_header:
                differing = listing(sorted(set(frame.columns) ^ set(first.frame.columns)))
                advice = "if those are labels, name them in data.label_map= or data.new_labels="
                require(
                    not differing, f"{table.source}: differs from {first.source} in the columns {differing}; {advice}"
                )
            if table.label_names != first.label_names:
                raise MlxError(f"{table.source}: has other label names than {first.source}")
            frames.append(
                frame.set_axis(f"{table.source}, {table.unit} " + frame.index.astype("str")) if table.unit else frame
            )
        folders = np.concatenate([part.folder_of_each_row() for part in parts])
        cells = replace(first, source=_joined_source(parts), frame=pd.concat(frames), unit="", folders=folders)
        return cls(replace(cells, files=_file_of_each_row(parts)), parts[0].folder)

    def folder_of_each_row(self) -> np.ndarray:
        return np.repeat(objects([self.folder]), len(self)) if self.cells.folders is None else self.cells.folders

    def dataset(self, request: Request, first_row: int = 0) -> Dataset:
        """A file for testing or validation that has only one split is taken whole."""
        table, role = self.cells, request.role
        splits = self.splits(request) if role in ("train", "val", "test") else None
        if splits is not None and (role == "train" or len(set(splits)) > 1):
            require(role in splits, f"{self.source}: has no {role} rows in column {request.options.split!r}")
            table = replace(table.take(np.flatnonzero(splits == role)), source=f"{self.source} ({role} rows)")
        return dataset_from_table(table, self.folder, request, first_row)

    def table(self, problem: str) -> Table:
        return self.cells

    def splits(self, request: Request) -> np.ndarray | None:
        if not (name := request.options.split):
            return None
        table = with_implied_settings(self.cells, request)[0]
        is_needed = request.role == "train" and request.needs("split")
        if not (column := table.columns.find(name, "data.split") if is_needed else table.columns.get(name)):
            return None
        cells = as_text(table.frame[column]).str.strip()
        splits = cells.str.lower().map(_SPLIT_WORDS)
        table.refuse(cells, splits.isna(), f"is not a split; write one of {listing(_SPLIT_WORDS, 12)}")
        refuse_split_bags(table, splits.to_numpy(object), request)
        return splits.to_numpy(object)

    def with_text_columns(self, options: ReadOptions) -> ReadOptions:
        return with_text_columns(self.cells, options)


class FixedContent(Content):
    """The rows of a format that says itself what its inputs and labels are, such as COCO or LIBSVM."""

    def __init__(self, rows: Dataset) -> None:
        self.source, self.rows = rows.source, rows

    def __len__(self) -> int:
        return len(self.rows)

    @classmethod
    def joined(cls, parts: Sequence[Self]) -> Self:
        """The rows get the columns of the widest file, and the labels of all the files."""
        starts = np.cumsum([0, *map(len, parts)])
        files = [part._numbered_from(start) for part, start in zip(parts, starts, strict=False)]
        schema = max((file.inputs.schema([]) for file in files), key=lambda schema: len(schema.columns))
        for file in files:
            kind = file.inputs.kind
            require(kind == schema.kind, f"{file.source}: holds {kind} inputs, unlike the other files")
        inputs, *others = (file.inputs.conformed(schema, file.source) for file in files)
        for other in others:
            inputs = inputs.joined(other)
        labels = None if files[0].labels is None else _joined_labels([file.truth for file in files])
        ids = objects(row_id for file in files for row_id in file.ids.tolist())
        groups_by_file = [file.groups for file in files if file.groups is not None]
        groups = np.concatenate(groups_by_file) if len(groups_by_file) == len(files) else None
        weights = np.concatenate([np.ones(len(file)) if file.weights is None else file.weights for file in files])
        rows = Dataset(_joined_source(parts), ids, inputs, labels, groups, weights=weights if np.ptp(weights) else None)
        return cls(replace(rows, files=_file_of_each_row(parts)))

    def dataset(self, request: Request, first_row: int = 0) -> Dataset:
        for setting in ["split"] if request.labels_elsewhere else ["split", "long", "label_value"]:
            if request.role == "train" and getattr(request.options, setting) and request.needs(setting):
                raise MlxError(f"{self.source}: data.{setting} needs a table, which this format is not")
        require(not request.options.by, f"{self.source}: by= needs a table, which this format is not")
        return self._numbered_from(first_row)

    def _numbered_from(self, first_row: int) -> Dataset:
        rows = self.rows
        return replace(rows, ids=rows.ids + first_row) if first_row and rows.ids.dtype != object else rows


def _joined_source(parts: Sequence[Content]) -> str:
    return f"{parts[0].source} and {len(parts) - 1:,} more {'files' if len(parts) > 2 else 'file'}"


def _file_of_each_row(parts: Sequence[Content]) -> np.ndarray:
    return np.repeat(objects(part.source for part in parts), list(map(len, parts)))


def with_same_label_columns(parts: list[Content], options: ReadOptions) -> list[Content]:
    """Give each table the columns of changed and new labels that another has, as unknown."""
    changes = options.label_map or {}
    names = [*changes, *filter(None, changes.values()), *(options.new_labels or ())]
    tables = [part for part in parts if isinstance(part, TableContent)]
    columns = dict.fromkeys(filter(None, (part.cells.columns.get(name) for part in tables for name in names)))
    for part in tables if columns else ():
        lacking = {name: "?" for name in columns if not part.cells.columns.get(name)}
        part.cells = replace(part.cells, frame=part.cells.frame.assign(**lacking))
    return parts


def _joined_labels(parts: list[Labels]) -> Labels:
    names: dict[str, str] = {}
    for name in (name for part in parts for name in part.names):
        names.setdefault(name_key(name), name)
    parents = {name: above for part in parts for name, above in part.space.parents.items()}
    return Labels.joined([part.aligned(LabelSpace(names.values(), parents)) for part in parts])
