"""The modality of a table's own columns: numbers, categories and lists of names."""

import logging
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy import sparse

from mlx.base.errors import MlxError, listing, require
from mlx.base.limits import Limits, TooLarge
from mlx.datasets.checks.giveaways import Giveaway, Words, find_giveaways
from mlx.datasets.labels import Labels
from mlx.datasets.labels.space import name_key
from mlx.datasets.modalities import mixing
from mlx.datasets.modalities.base import Inputs, Part, Probes, RequestRow, shortened
from mlx.datasets.modalities.traits import WIDE_TABLE, Traits
from mlx.datasets.options import ReadOptions, Request, Schema
from mlx.datasets.parsing.feature_columns import NameLists, read_categories, read_feature_columns
from mlx.datasets.parsing.spelling import Spelling
from mlx.datasets.parsing.table import Columns, NumberedNames, Rows, Table, cell_text, numbered_names

log = logging.getLogger(__name__)

_FEATURES_SHOWN = 12
_LONGEST_CELL = 100_000
_ROWS_SAMPLED = 10_000
_MOST_COLUMNS_TO_REPEAT, _MOST_NUMBERS_AS_TRAITS = 64, 1000
_MOST_PROBED_COLUMNS, _COLUMNS_MARKED = 4096, 5
_PURPOSE = "a feature of the model"


@dataclass(frozen=True)
class Features(Inputs):
    """Rows of a table.

    Attributes:
        numbers: [rows, len(names)] float32, dense or sparse, with NaN for a missing value.
        categories: For each categorical column, [rows] strings with "" for a missing value.
        order: All the column names as the source has them, where that is not `names` and then the others.
        open_ended: The source writes only non-zero values, so a column that it never mentions is zero.
        lists: The columns that hold a list of names in each cell.
        spellings: How the numeric columns were written, as in `Schema`. A date gives several of `names`.
    """

    kind = "features"
    can_be_empty = True
    encoder_setting = "feature_encoder"
    data_settings = ("categorical", "lists", "day_first")

    numbers: np.ndarray | sparse.csr_array
    names: list[str]
    categories: dict[str, np.ndarray] = field(default_factory=dict)
    order: list[str] | None = None
    open_ended: bool = False
    lists: dict[str, NameLists] = field(default_factory=dict)
    spellings: dict[str, Spelling] | None = field(default_factory=dict)

    def __len__(self) -> int:
        return self.numbers.shape[0]

    def __getitem__(self, rows: np.ndarray | slice) -> Self:
        categories = {name: values[rows] for name, values in self.categories.items()}
        lists = {name: column._replace(cells=column.cells[rows]) for name, column in self.lists.items()}
        return replace(self, numbers=self.numbers[rows], categories=categories, lists=lists)

    def joined(self, other: Self) -> Self:
        parts = [self.numbers, other.numbers]
        is_sparse = any(map(sparse.issparse, parts))
        numbers = sparse.vstack(list(map(sparse.csr_array, parts)), "csr") if is_sparse else np.vstack(parts)
        categories = {name: np.concatenate([cells, other.categories[name]]) for name, cells in self.categories.items()}
        lists = {
            name: column._replace(cells=np.concatenate([column.cells, other.lists[name].cells]))
            for name, column in self.lists.items()
        }
        return replace(self, numbers=numbers, categories=categories, lists=lists)

    @property
    def columns(self) -> list[str]:
        if self.order:
            return self.order
        return [*self.names, *self.categories, *self.lists] if self.categories or self.lists else self.names

    def contents(self) -> Iterator[bytes]:
        """The bytes are the same for dense and sparse storage."""
        cells = sparse.csr_array(self.numbers).sorted_indices()
        columns = cells.indices.astype(np.int32)
        for row, (start, end) in enumerate(zip(cells.indptr[:-1], cells.indptr[1:], strict=True)):
            words = "\0".join(self._words(row).values())
            yield columns[start:end].tobytes() + cells.data[start:end].tobytes() + words.encode(errors="replace")

    def _words(self, row: int) -> dict[str, str]:
        words = {name: values[row] for name, values in self.categories.items()}
        return words | {name: " | ".join(column.cells[row]) for name, column in self.lists.items()}

    def repeats_by_chance(self) -> bool:
        """Whether the columns have so few values that a new row would probably equal one of these by chance."""
        numbers = self.numbers[:_ROWS_SAMPLED]
        if sparse.issparse(numbers) or numbers.shape[1] > _MOST_COLUMNS_TO_REPEAT:
            numbers = sparse.csr_array(numbers)
            if len(used := np.unique(numbers.indices)) > _MOST_COLUMNS_TO_REPEAT:
                return False
            numbers = numbers[:, used].toarray()
        columns = [*numbers.T, *self.categories.values(), *(column.cells for column in self.lists.values())]
        agreements = [(pd.Series(column).value_counts(normalize=True, dropna=False) ** 2).sum() for column in columns]
        return bool(np.prod(agreements) * len(self) > 0.5)

    def giveaways(self, labels: Labels) -> list[Giveaway]:
        sample = self[:_ROWS_SAMPLED]
        words: dict[str, list[Words]] = {
            name: [(name_key(value),) for value in values] for name, values in sample.categories.items()
        }
        words |= {name: list(column.cells) for name, column in sample.lists.items()}
        return find_giveaways(sample.numbers, self.names, words, labels[:_ROWS_SAMPLED])

    def mixed(self, count: int, chances: np.ndarray, random: np.random.Generator) -> Self:
        """Each takes up to half of its columns from another row."""
        count = min(count, mixing.most_mixed_rows(self.numbers))
        first, second = (self[random.choice(len(self), count, p=chances)] for _ in range(2))
        swapped = partial(mixing.swapped, shares=random.random(count) / 2, random=random)
        numbers = swapped(first.numbers, second.numbers)
        categories = {name: swapped(values, second.categories[name]) for name, values in first.categories.items()}
        return replace(first, numbers=numbers, categories=categories)

    def traits(self, name: str | None = None) -> Traits:
        """Dates are left out, since they always move."""
        sets = {column: [{name_key(cell)} for cell in cells] for column, cells in self.categories.items()}
        sets |= {column: [set(map(name_key, cell)) for cell in own.cells] for column, own in self.lists.items()}
        cells = sparse.csr_array(self.numbers)
        if len(self.names) > _MOST_NUMBERS_AS_TRAITS:
            sets[WIDE_TABLE] = [{self.names[j] for j in row} for row in np.split(cells.indices, cells.indptr[1:-1])]
            return Traits(categories=sets)
        spellings = (self.spellings or {}).items()
        dates = {part for column, spelling in spellings if spelling.date_parts for part in spelling.features(column)}
        columns = zip(self.names, cells.toarray().T, strict=True)
        return Traits(categories=sets, numbers={column: values for column, values in columns if column not in dates})

    def category_values(self, column: str) -> np.ndarray | None:
        return self.categories.get(column)

    def without_columns(self, columns: Collection[str]) -> Self | None:
        spellings = self.spellings or {}
        column_of = {feature: column for column, spelling in spellings.items() for feature in spelling.features(column)}
        gone = {column_of.get(name, name) for name in columns}
        if not (order := [name for name in self.columns if name not in gone]):
            return None
        kept = [index for index, name in enumerate(self.names) if column_of.get(name, name) not in gone]
        return replace(
            self,
            numbers=self.numbers[:, kept],
            names=[self.names[index] for index in kept],
            order=order,
            categories={name: values for name, values in self.categories.items() if name not in gone},
            lists={name: column for name, column in self.lists.items() if name not in gone},
            spellings=self.spellings and {name: spelling for name, spelling in spellings.items() if name not in gone},
        )

    @classmethod
    def default_encoder(cls, options: Collection[str]) -> str:
        return "mlp"

    @classmethod
    def requested(cls, options: ReadOptions) -> dict[str, ReadOptions]:
        return {cls.kind: options} if options.features else {}

    @classmethod
    def claimed_columns(cls, table: Table, request: Request) -> list[str]:
        named = [] if request.schema else [name for name in request.options.named("features") if name != "*"]
        return table.columns.find_all(named, "data.features")

    @classmethod
    def from_table(cls, table: Table, claimed: list[str], free: list[str], request: Request, folder: Path) -> Self:
        schema = request.schema
        if schema and request.role == "train" and not request.is_part:
            known = {table.columns.get(name.partition("[")[0]) or table.columns.get(name) for name in schema.columns}
            if unused := [name for name in free if name not in known]:
                log.warning(f"{table.source}: left out columns that the model has no weights for: {listing(unused)}")
        takes_the_rest = not claimed or "*" in request.options.named("features")
        return cls(**read_feature_columns(table, claimed, free if takes_the_rest else [], request))

    @classmethod
    def from_values(cls, values: Any, request: Request) -> Self:
        schema = request.schema
        if not sparse.issparse(values):
            values = as_array(values, len(schema.columns) if schema else 0)
        require(values.ndim == 2, f"features must be [rows, columns], not of shape {values.shape}")
        width = values.shape[1]
        names = schema.columns if schema else numbered_names(0, width)
        require(width == len(names), f"inputs have {width} columns, but the model takes {len(names)}")
        if values.dtype.kind in "biuf" and not (schema and schema.numeric != names):
            return cls.from_matrix(values, "inputs", names)
        frame = pd.DataFrame(values.toarray() if sparse.issparse(values) else values, columns=names)
        return cls.from_table(Table.of(frame, "inputs"), [], names, request, Path())

    @classmethod
    def from_matrix(cls, matrix: np.ndarray | sparse.sparray, source: str, names: list[str] | None = None) -> Self:
        require(matrix.ndim == 2 and matrix.dtype.kind in "biuf", f"{source}: is not a matrix of numbers")
        is_sparse = sparse.issparse(matrix)
        with np.errstate(over="ignore"):
            numbers = sparse.csr_array(matrix, dtype=np.float32) if is_sparse else matrix.astype(np.float32)
        if np.isinf(numbers.data if is_sparse else numbers).any():
            rows, columns = (abs(numbers) == np.inf).nonzero()
            raise MlxError(f"{source}, row {rows[0] + 1}, column {columns[0]}: is infinite or too large")
        return cls(numbers, names or numbered_names(0, matrix.shape[1]))

    def schema(self, labels: list[str]) -> Schema:
        separators = {name: column.separator for name, column in self.lists.items()}
        return Schema(self.kind, labels, self.columns, list(self.categories), separators, spellings=self.spellings)

    def conformed(self, schema: Schema, source: str) -> Self:
        """Return the schema's columns, in its order, matched by name."""
        names = schema.numeric
        require(list(self.lists) == list(schema.lists), f"{source}: has no lists of names in {listing(schema.lists)}")
        if self.names == names and list(self.categories) == schema.categorical:
            return self
        if self.open_ended and isinstance(names, NumberedNames):
            return self._within(names, source)
        columns, numbers = Columns(source, self.columns), self.numbers
        position = {name: index for index, name in enumerate(self.names)}
        if self.open_ended:
            if extra := sorted(position.keys() - set(names), key=position.__getitem__):
                log.warning(f"{source}: ignored the features that training did not have: {listing(extra)}")
            numbers = sparse.hstack([numbers, sparse.csr_array((len(self), 1), dtype=np.float32)], format="csr")
            require(not position or position.keys() & set(names), f"{source}: has none of the model's features")
            order = [position.get(name, len(position)) for name in names]
        else:
            found = [columns.find(name, _PURPOSE) for name in names]
            wrong = [name for name in found if name not in position]
            require(not wrong, f"{source}: the model expects numbers, not categories, in {listing(wrong)}")
            order = [position[name] for name in found]

        categories = {}
        for name in schema.categorical:
            if (column := columns.find(name, _PURPOSE)) in position:
                codes = sparse.csr_array(self.numbers[:, [position[column]]]).toarray()
                categories[name] = read_categories(pd.Series(codes[:, 0]))
            else:
                categories[name] = self.categories[column]
        return type(self)(numbers[:, order], names, categories, schema.columns, False, self.lists, schema.spellings)

    def _within(self, names: list[str], source: str) -> Self:
        """Numbered features, shifted and cut to the model's range without a list of their names."""
        cells = sparse.coo_array(self.numbers)
        columns = cells.col + (int(self.names[0]) if len(self.names) else 0) - int(names[0])
        inside = (columns >= 0) & (columns < len(names))
        if not inside.all():
            extra = np.unique(columns[~inside]) + int(names[0])
            log.warning(f"{source}: ignored the features that training did not have: {listing(extra)}")
        kept = (cells.data[inside], (cells.row[inside], columns[inside]))
        return type(self)(sparse.csr_array(kept, shape=(len(self), len(names))), names)

    def excerpt(self, row: int) -> str:
        """The categories and lists, then the first numbers that are not zero."""
        numbers = sparse.csr_array(self.numbers[row : row + 1]).sorted_indices()
        shown = zip(numbers.indices[: _FEATURES_SHOWN + 1], numbers.data, strict=False)
        cells = [f"{name}: {words}" for name, words in self._words(row).items() if words]
        cells += [f"{self.names[column]}: {value:.6g}" for column, value in shown if not np.isnan(value)]
        return ", ".join([*cells[:_FEATURES_SHOWN], "…"] if len(cells) > _FEATURES_SHOWN else cells)

    def sparse_encoder(self) -> dict[str, Any] | None:
        rows, columns = self.numbers.shape
        is_sparse = columns >= _MOST_COLUMNS_TO_REPEAT and sparse.csr_array(self.numbers).nnz < rows * columns / 4
        return {"_target_": "identity"} if is_sparse else None

    def probes(self, row: int) -> Probes:
        """Each column in turn is made a gap, or in a sparse table each value that is not zero is made zero."""
        one = self[row : row + 1]
        cells = sparse.csr_array(one.numbers)
        is_sparse = len(self.names) >= _MOST_COLUMNS_TO_REPEAT and cells.nnz < len(self.names) / 4
        columns = (cells.indices if is_sparse else np.arange(len(self.names)))[:_MOST_PROBED_COLUMNS]
        values = cells[:, columns].toarray()[0]
        columns, values = columns[~np.isnan(values)], values[~np.isnan(values)]
        words = {name: text for name, text in one._words(0).items() if text}
        variants = one[np.zeros(len(columns) + len(words), int)]
        changes = (-values if is_sparse else np.full_like(values, np.nan), (np.arange(len(columns)), columns))
        numbers = sparse.csr_array(variants.numbers) + sparse.csr_array(changes, shape=variants.numbers.shape)
        for place, name in enumerate(words, start=len(columns)):
            if name in self.categories:
                variants.categories[name][place] = ""
            else:
                variants.lists[name].cells[place] = ()
        shown = [(self.names[column], float(f"{value:.6g}")) for column, value in zip(columns, values, strict=True)]
        parts = [{"column": name, "value": value} for name, value in [*shown, *words.items()]]
        return Probes(parts, replace(variants, numbers=numbers))

    def highlighted(self, row: int, parts: list[Part]) -> list[dict[str, Any]]:
        shown = parts[:_COLUMNS_MARKED]
        return [{"items": [part | {"text": shortened(f"{part['column']} = {part['value']}", 120)} for part in shown]}]

    def column_roles(self, name: str) -> dict[str, list[str]]:
        spellings = self.spellings or {}
        dates = [column for column, spelling in spellings.items() if spelling.date_parts]
        amounts = {column: spelling.units for column, spelling in spellings.items() if any(spelling.units)}
        others = {*dates, *amounts, *self.categories, *self.lists}
        units = {column: " or ".join(unit or "no unit" for unit in units) for column, units in amounts.items()}
        categories = {column: set(map(name_key, set(values))) for column, values in self.categories.items()}
        listed = {column: set().union(*lists.cells) for column, lists in self.lists.items()}
        return {
            "numbers": [column for column in self.columns if column not in others] if others else self.names,
            "amounts": [f"{column} ({text})" for column, text in units.items()],
            "dates": dates,
            "categories": [f"{column} ({len(values):,} values)" for column, values in categories.items()],
            "lists of names": [f"{column} ({len(names):,} names)" for column, names in listed.items()],
        }

    def as_json(self, row: int) -> dict[str, Any]:
        values = sparse.csr_array(self.numbers[row : row + 1]).toarray()[0].tolist()
        numbers = {name: None if np.isnan(value) else value for name, value in zip(self.names, values, strict=True)}
        lists = {name: sorted(column.cells[row]) for name, column in self.lists.items()}
        return numbers | {name: cells[row] for name, cells in self.categories.items()} | lists

    @classmethod
    def request_row(cls, schema: Schema) -> RequestRow:
        blanks: dict[str, object] = dict.fromkeys(schema.categorical, "") | {name: [] for name in schema.lists}
        row = {name: blanks.get(name, 0) for name in schema.columns[:200]}
        return RequestRow(Any, "Objects with every column, or lists in the training file's order. null is a gap.", row)

    @classmethod
    def from_request(cls, rows: dict[str, Any], request: Request, limits: Limits) -> Self:
        assert request.schema
        names = request.schema.columns
        cells = [_cells(row, place, request) for place, row in rows.items()]
        places = [place.removesuffix(f".{cls.kind}") for place in rows]
        table = Table("inputs", pd.DataFrame(cells, places, names, object), unit="", has_header=False)
        return cls.from_table(table, [], names, request, Path())


def as_array(rows: Rows, width: int) -> np.ndarray:
    """Return a list of equally long rows as an array, with NaN for None. Without rows it is [0, width]."""
    if isinstance(rows, np.ndarray):
        return rows
    if not rows:
        return np.empty((0, width))
    require(len({np.shape(row) for row in rows}) == 1, "the rows differ in length")
    return np.array([[np.nan if cell is None else cell for cell in row] for row in rows] if np.ndim(rows[0]) else rows)


def _cells(row: Any, place: str, request: Request) -> list[Any]:
    """A request's row in the order of the model's columns. Each is checked alone, so others cannot hide its gaps."""
    schema = request.schema
    assert schema
    if isinstance(row, dict):
        flat = dict(row)
        for name, cell in row.items():  # A list of numbers, such as an embedding, is spread as in a file.
            if isinstance(cell, list):
                flat |= {f"{name}[{index}]": part for index, part in enumerate(cell)}
        columns = Columns(place, list(flat))
        find = columns.find_optional if request.is_part else columns.find
        row = [flat.get(find(name, f"{_PURPOSE}; null is a gap")) for name in schema.columns]
    require(isinstance(row, list), f"{place}: must be an object or a list, with the columns {listing(schema.columns)}")
    width = len(schema.columns)
    require(len(row) == width, f"{place}: has {len(row):,} values, but the model takes {width:,}")
    for name, cell in zip(schema.columns, row, strict=True):
        is_plain = not isinstance(cell, list | dict) or name in schema.lists
        require(is_plain, f"{place}: {name!r} must be a number, a text or null")
        if isinstance(cell, str) and len(cell) > _LONGEST_CELL:
            raise TooLarge(f"{place}: {name!r} is past the limit of {_LONGEST_CELL:,} characters for a feature")
    return [cell_text(cell) if isinstance(cell, str) else cell for cell in row]
