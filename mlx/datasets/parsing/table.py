"""Cells in named columns, as every table format is read before its columns are given meaning."""

import difflib
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from functools import cached_property
from typing import Any, cast

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from mlx.base.errors import MlxError, listing, nearest, require
from mlx.base.storage import from_spreadsheet_text
from mlx.datasets.labels.space import name_key

# What JSON, Parquet and Python have for a cell that holds several values.
ListCell = list | tuple | np.ndarray
Rows = list[Any] | np.ndarray  # One Python value for each row.

CHUNK_ROWS = 8192
_MOST_LISTED_NAMES = 200_000


def objects(items: Iterable[object]) -> np.ndarray:
    """Return a one-dimensional array of the items, even where NumPy would look inside them."""
    return np.fromiter(items, dtype=object)


def first_lines(row_of_line: np.ndarray) -> np.ndarray:
    """Return the first line of each row, where several lines make one. Rows are numbered from 0 without gaps."""
    return np.unique(row_of_line, return_index=True)[1]


def is_null(cell: object) -> bool:
    return cell is None or cell is pd.NA or cell is pd.NaT or (isinstance(cell, float) and math.isnan(cell))


def cell_text(cell: object) -> str:
    """Return a typed cell as a CSV file would spell it, so that every format gives the same result."""
    if isinstance(cell, str):  # JSON can hold half of an emoji, which no other format and no tokenizer takes.
        return cell if cell.isascii() else cell.encode(errors="replace").decode()
    if isinstance(cell, bytes):
        return cell.decode(errors="backslashreplace")
    if is_null(cell):
        return ""
    return str(int(cell)) if isinstance(cell, float) and cell.is_integer() and abs(cell) < 1e16 else str(cell)


def whole_number(text: str) -> str:
    """`2.0` as `2`: pandas writes the first wherever a column of whole numbers has a gap."""
    return text[:-2] if text.endswith(".0") and text[:-2].lstrip("-").isdecimal() else text


def as_text(column: pd.Series) -> pd.Series:
    if isinstance(column.dtype, pd.StringDtype):
        return column.fillna("")
    return pd.Series([cell_text(cell) for cell in column.tolist()], column.index, dtype="str", name=column.name)


class Columns:
    """Finds columns by name: as written if possible, otherwise whatever the case and outer spaces."""

    def __init__(self, source: str, names: Sequence[str]) -> None:
        self.source, self.names = source, list(names)
        self._exact = set(names)
        self._folded: dict[str, list[str]] = {}
        for name in names:
            self._folded.setdefault(name_key(from_spreadsheet_text(name)), []).append(name)

    def get(self, name: str) -> str | None:
        if name in self._exact:
            return name
        matches = self._folded.get(name_key(from_spreadsheet_text(name)), [])
        if len(matches) > 1:
            raise MlxError(f"{self.source}: {name!r} could be any of the columns {listing(map(repr, matches))}")
        return matches[0] if matches else None

    def find(self, name: str, purpose: str) -> str:
        found = self.get(name)
        if found is None:
            raise MlxError(f"{self.source}: has no column {name!r} ({purpose}); {nearest(name, self.names)}")
        return found

    def find_optional(self, name: str, purpose: str, known: Iterable[str] = ()) -> str | None:
        """Like `get`, but refuse a column that is not `known` and looks like a misspelling of `name`."""
        if (found := self.get(name)) is None:
            others = self._folded.keys() - set(map(name_key, known))
            if difflib.get_close_matches(name_key(name), others, 1, 0.8):
                return self.find(name, purpose)
        return found

    def find_all(self, names: Iterable[str] | None, purpose: str, taken: Iterable[str | None] = ()) -> list[str]:
        """Like `find`, but a name with `*` stands for every column that it matches and that is not `taken`."""
        found, taken = [], set(taken)
        for name in names or []:
            found += [match for match in self.matching(name) if match not in taken] or [self.find(name, purpose)]
        return list(dict.fromkeys(found))

    def matching(self, *names: str) -> list[str]:
        """Return the columns that have these names, in which `*` is a wildcard. A name may match none."""
        found = []
        for name in names:
            if (exact := self.get(name)) is not None:
                found.append(exact)
            elif "*" in name:
                pattern = name_key(name).replace("[", "[[]").replace("?", "[?]")
                found += [other for other in self.names if fnmatchcase(name_key(other), pattern)]
        return found


@dataclass(frozen=True)
class Table:
    """Cells in named columns.

    Attributes:
        frame: Its index holds each row's place in the file, counted in `unit`s from 1. Without a `unit`, the
            index spells the places out.
        has_header: False where each row names its own cells, as in JSON, and so may leave some out.
        label_names: For a column of label ids, their names, where the file has them.
        defaults: The `data.*` settings that the format itself implies.
        row_numbers: [rows] each row's number from 0 in its source, where rows were left out; or a frame's index.
        folders, files: [rows] the folder and the name of each row's file, where there are several files.
        positions, source_rows: Where rows were left out: each row's position in the whole table, and its length.
        is_sheet: It is from a spreadsheet, which keeps a date as a number of days.
    """

    source: str
    frame: pd.DataFrame
    unit: str = "line"
    has_header: bool = True
    label_names: dict[str, list[str]] = field(default_factory=dict)
    defaults: Mapping[str, str | list[str]] = field(default_factory=dict)
    row_numbers: np.ndarray | None = None
    folders: np.ndarray | None = None
    positions: np.ndarray | None = None
    source_rows: int | None = None
    is_sheet: bool = False
    files: np.ndarray | None = None

    @classmethod
    def of(cls, frame: pd.DataFrame, source: str, has_header: bool = True) -> "Table":
        """Wrap a user's data frame."""
        names = [str(name) for name in frame.columns]
        require(len(set(names)) == len(names), f"{source}: two columns have the same name")
        return cls(source, frame.set_axis(names, axis=1).set_axis(range(1, len(frame) + 1)), "row", has_header)

    @cached_property
    def columns(self) -> Columns:
        return Columns(self.source, list(self.frame.columns))

    @property
    def object_columns(self) -> list[str]:
        """The columns whose cells may be lists, dicts or other objects."""
        return [name for name, dtype in self.frame.dtypes.items() if pd.api.types.is_object_dtype(dtype)]

    def place(self, position: int, column: object) -> str:
        row = f"{self.source}, {self.unit} {self.frame.index[position]}" if self.unit else self.frame.index[position]
        return f"{row}, column {column!r}"

    def numbered(self, first: int = 0) -> np.ndarray:
        """Return each row's number in its source."""
        return first + np.arange(len(self.frame)) if self.row_numbers is None else self.row_numbers

    def take(self, rows: np.ndarray) -> "Table":
        folders, files = (None if each is None else each[rows] for each in (self.folders, self.files))
        positions = np.arange(len(self.frame)) if self.positions is None else self.positions
        taken = replace(self, positions=positions[rows], source_rows=self.source_rows or len(self.frame))
        return replace(
            taken, frame=self.frame.iloc[rows], row_numbers=self.numbered()[rows], folders=folders, files=files
        )

    def refuse(self, column: pd.Series, bad: ArrayLike, reason: str) -> None:
        """Raise on the first cell of `column` that the mask `bad` marks, if there is one."""
        for position in np.flatnonzero(bad)[:1]:
            cell = cell_text(column.iloc[position])
            raise MlxError(f"{self.place(position, column.name)}: {cell[:80]!r} {reason}")


def read_ids(table: Table, name: str) -> np.ndarray:
    """Return the ids as written: whole numbers stay numbers where the format has them, and all else is text."""
    cells = table.frame[name].tolist()
    is_whole = all(type(cell) is int for cell in cells)
    return objects(cells if is_whole else as_text(table.frame[name]).str.strip().tolist())


@dataclass(frozen=True, eq=False)
class NumberedNames(Sequence[str]):
    """The names "0", "1" and so on of millions of hashed features, which would take gigabytes as a list."""

    numbers: range

    def __len__(self) -> int:
        return len(self.numbers)

    def __getitem__(self, index: int | slice) -> Any:
        return [str(number) for number in self.numbers[index]] if isinstance(index, slice) else str(self.numbers[index])

    def __iter__(self) -> Iterator[str]:
        return map(str, self.numbers)

    def __eq__(self, other: object) -> bool:
        if isinstance(other, NumberedNames):
            return self.numbers == other.numbers
        return isinstance(other, list) and len(other) == len(self) and other == list(self)

    def __hash__(self) -> int:
        return hash(self.numbers)


def numbered_names(start: int, stop: int) -> list[str]:
    """Return the names of columns that are known by their index. Very many are `NumberedNames`, which act as a list."""
    names = NumberedNames(range(start, stop))
    return cast(list[str], names) if len(names) > _MOST_LISTED_NAMES else list(names)
