"""The modality contract."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import repeat
from pathlib import Path
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
import pandas as pd

from mlx.base.errors import require
from mlx.base.limits import Limits
from mlx.datasets.checks.copies import codes_of, digest
from mlx.datasets.checks.giveaways import Giveaway
from mlx.datasets.labels import Labels
from mlx.datasets.modalities.traits import Traits
from mlx.datasets.options import ReadOptions, Request, Schema
from mlx.datasets.parsing.spill import Spill
from mlx.datasets.parsing.table import Columns, Rows, Table, cell_text, objects


class RequestRow(NamedTuple):
    """What one row of a request to the server looks like, for validation and for the OpenAPI page."""

    type: Any
    description: str
    example: object


Part = dict[str, Any]  # A piece of one row as JSON data, such as a word or a column. docs/explain.md has their keys.


class Probes(NamedTuple):
    """Changed copies of one row, whose scores tell how much each of its parts matters.

    Attributes:
        variants: Each lacks some parts, or with `are_alone` holds nothing else.
        spread: [parts, variants], each part's weight on the variants. By default variant i is that of part i.
    """

    parts: list[Part]
    variants: "Inputs"
    spread: np.ndarray | None = None
    are_alone: bool = False


class Inputs(ABC):
    """The inputs of some rows. Each subclass is a modality, and holds all that depends on the kind of input.

    Attributes:
        kind: The modality's name. `data.<kind>=` names its columns.
        encoder_setting: The override that chooses its encoder in a model with several inputs; `<kind>_encoder`.
        data_settings: The `data.*` settings that have no effect without an input of this kind.
        default_head: The head of a run that names none.
        cross_fit_options: Encoder options under which five fold models are affordable, for `mlx audit`.
        file_suffixes: The files that hold one input each, for the layout with one folder a label.
        is_line_of_text: A .txt file without a header holds one input a line.
        is_file_in_request: A request to the server may have one input's file as its whole body.
        can_be_empty: A table's row without any filled cell is an input too.
    """

    kind: ClassVar[str]
    encoder_setting: ClassVar[str]
    data_settings: ClassVar[tuple[str, ...]] = ()
    default_head: ClassVar[str] = "linear"
    cross_fit_options: ClassVar[dict[str, Any]] = {}
    file_suffixes: ClassVar[Collection[str]] = ()
    is_line_of_text: ClassVar[bool] = False
    is_file_in_request: ClassVar[bool] = False
    can_be_empty: ClassVar[bool] = False
    subclasses: ClassVar[dict[str, type["Inputs"]]] = {}

    def __init_subclass__(cls) -> None:
        if "kind" in vars(cls):
            Inputs.subclasses[cls.kind] = cls
            cls.encoder_setting = getattr(cls, "encoder_setting", f"{cls.kind}_encoder")

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def __getitem__(self, rows: np.ndarray | slice) -> Self: ...

    @abstractmethod
    def joined(self, other: Self) -> Self:
        """Return these rows followed by those of `other`, which has the same schema."""

    @abstractmethod
    def contents(self) -> Iterator[bytes]:
        """Yield each row as bytes to fingerprint it by, which are empty for a row with nothing in it."""

    @property
    def is_read_lazily(self) -> bool:
        """Whether the inputs are in too many files to read before training starts."""
        return False

    def copies(self) -> np.ndarray:
        """Return [rows] codes that copies of one input share, and -1 for an empty one. By default copies are equal."""
        return codes_of(map(digest, self.contents()))

    def near_copy_hashes(self, is_query: bool) -> Iterator[list[bytes]]:
        """Yield for each row the hashes that its near copies have too, by which a model recognises its training rows.

        Args:
            is_query: They are to be looked up, and not stored.
        """
        return repeat([], len(self))

    @property
    def present(self) -> np.ndarray:
        """[rows] bool, false for a row that lacks this input."""
        return np.ones(len(self), bool)

    @property
    def kinds(self) -> list[str]:
        """The kind of each input that a row has."""
        return [self.kind]

    def each_input(self) -> dict[str, "Inputs"]:
        """Return each input that a row has, by name."""
        return {self.kind: self}

    def of_kinds(self, kinds: Collection[str]) -> Self:
        """With several inputs, return only those of these kinds."""
        return self

    def repeats_by_chance(self) -> bool:
        """Whether equal rows are to be expected among independent ones, and so are no copies of each other."""
        return False

    def giveaways(self, labels: Labels) -> list[Giveaway]:
        """Return the columns that alone all but decide a label."""
        return []

    def category_values(self, column: str) -> np.ndarray | None:
        """Return a column's values, if it is one of categories."""
        return None

    def without_columns(self, columns: Collection[str]) -> "Inputs | None":
        """Return the inputs without some columns that `giveaways` named, or None if nothing would be left."""
        return self

    @classmethod
    @abstractmethod
    def default_encoder(cls, options: Collection[str]) -> str:
        """Return the name of the encoder to use when only these options of it are given."""

    def sparse_encoder(self) -> dict[str, Any] | None:
        """Return an encoder that makes a sparse matrix of these inputs with next to no layers, if there is one."""
        return None

    def mixed(self, count: int, chances: np.ndarray, random: np.random.Generator) -> Self | None:
        """Return up to `count` rows for a student, made of pieces of rows that are drawn by their `chances`."""
        return None

    def traits(self, name: str | None = None) -> Traits:
        """Return what `mlx drift` counts of the rows, beside embeddings. Among several, an input has a `name`."""
        return Traits()

    # Reading.

    @classmethod
    def requested(cls, options: ReadOptions) -> dict[str, ReadOptions]:
        """Return each input of this kind that the `data.*` settings ask for, with the options that read it alone."""
        return {}

    @classmethod
    def claimed_columns(cls, table: Table, request: Request) -> list[str]:
        """Return the columns that the settings name for this input, which a wildcard for labels must leave alone."""
        return []

    @classmethod
    def from_table(cls, table: Table, claimed: list[str], free: list[str], request: Request, folder: Path) -> Self:
        """Read the `claimed` columns, or take from the `free` ones, which have no role. Paths start from `folder`."""
        raise NotImplementedError

    @classmethod
    def from_files(cls, files: Sequence[Path], options: ReadOptions) -> Self:
        """Read one row from each file. Needed only with `file_suffixes`."""
        raise NotImplementedError

    @classmethod
    def recognises(cls, items: Rows) -> bool:
        """Whether Python values, given without a model, are of this modality. Asked only if no built-in one fits."""
        return False

    @classmethod
    @abstractmethod
    def from_values(cls, values: Rows, request: Request) -> Self:
        """Take a list or an array of Python values."""

    def row_ids(self, table: Table, column: str) -> np.ndarray | None:
        """Return the ids of a table without a column of them, if this input, read from `column`, names its rows."""
        return None

    def schema(self, labels: list[str]) -> Schema:
        """Return what a model that trains on these inputs must remember of them."""
        return Schema(self.kind, labels)

    def conformed(self, schema: Schema, source: str) -> Self:
        """Return these inputs as a model with `schema` takes them, or refuse them."""
        return self

    def checked(self, options: ReadOptions, is_part: bool = False, in_training: bool = False) -> Self:
        """Try every input before it is used, and return them without those that the options say to skip.

        A skipped input is no longer `present`. With `is_part` its row stays; otherwise the caller leaves it out.
        Lazily read inputs are tried only if some may have to be skipped, which `in_training` can do as it goes.
        """
        return self

    # Showing.

    @abstractmethod
    def excerpt(self, row: int) -> str:
        """Return a row as text, for a person to recognise it by."""

    def preview(self, row: int) -> dict[str, str]:
        """Return what the report shows of a row: a "text", an "image" as a data URL, or both."""
        return {"text": shortened(self.excerpt(row), 400)}

    def probes(self, row: int) -> Probes | None:
        """Return the variants of a row that explain it under any model, or None if this modality has none."""
        return None

    def highlighted(self, row: int, parts: list[Part]) -> list[dict[str, Any]]:
        """Return what a page shows of a row with these scored parts: a list of views, as explanation.html takes."""
        return []

    def column_roles(self, name: str) -> dict[str, list[str]]:
        """Return what this input, called `name`, uses its columns as."""
        missing = int((~self.present).sum())
        return {self.kind: [f"{name} (missing in {missing:,} rows)" if missing else name]}

    # Serving. No path or address in a request is ever opened.

    def as_json(self, row: int) -> Any:
        """Return a generated row as a request to the server would have it, for a bundle's examples."""
        return self.excerpt(row)

    @classmethod
    @abstractmethod
    def request_row(cls, schema: Schema) -> RequestRow: ...

    @classmethod
    @abstractmethod
    def from_request(cls, rows: dict[str, Any], request: Request, limits: Limits) -> Self:
        """Read JSON values, each under its place in the request, such as `inputs[2]`."""

    @classmethod
    def part_of_row(cls, row: dict[str, Any], place: str, schema: Schema, whole: Schema) -> object:
        """Return what `from_request` takes, out of an object that holds several inputs."""
        return row


@dataclass(frozen=True)
class ItemInputs(Inputs):
    """A modality that has one item a row, in one column. `items` is [rows] objects."""

    items: np.ndarray

    def __len__(self) -> int:
        return len(self.items)

    def __getitem__(self, rows: np.ndarray | slice) -> Self:
        return replace(self, items=self.items[rows])

    def joined(self, other: Self) -> Self:
        return replace(self, items=np.concatenate([self.items, other.items]))

    def excerpt(self, row: int) -> str:
        return cell_text(str(self.items[row] or ""))

    @classmethod
    def requested(cls, options: ReadOptions) -> dict[str, ReadOptions]:
        return {column: options.with_column(cls.kind, column) for column in options.named(cls.kind)}

    @classmethod
    def claimed_columns(cls, table: Table, request: Request) -> list[str]:
        (name,), purpose = request.options.named(cls.kind) or [cls.kind], f"data.{cls.kind}"
        if request.is_part and not table.has_header and not request.needs(cls.kind):
            return list(filter(None, [table.columns.find_optional(name, purpose)]))
        if request.is_part:
            return [table.columns.find(name, f"{purpose}; a row may leave it blank" if request.schema else purpose)]
        # Some tools write a column's name in brackets, which the command line takes for a list.
        return [table.columns.get(name) or table.columns.get(f"[{name}]") or request_column(table, cls.kind, request)]

    @classmethod
    def from_table(cls, table: Table, claimed: list[str], free: list[str], request: Request, folder: Path) -> Self:
        column = table.frame[claimed[0]] if claimed else pd.Series(None, table.frame.index, object)
        return cls(cls.read_column(table, column, request, folder))

    @classmethod
    def spilled(cls, column: pd.Series, spill: Spill) -> pd.Series:
        """Return one chunk of a column, with its cells moved out of memory if `spill` is full."""
        return column

    @classmethod
    @abstractmethod
    def read_column(cls, table: Table, column: pd.Series, request: Request, folder: Path) -> Any:
        """Return the item of each cell, as an array of objects."""

    @classmethod
    def from_values(cls, values: Rows, request: Request) -> Self:
        require(isinstance(values, list | np.ndarray), f"the model takes {cls.kind} inputs, not a matrix")
        return cls(objects(cls.read_value(value, f"inputs[{row}]") for row, value in enumerate(values)))

    @classmethod
    @abstractmethod
    def read_value(cls, value: object, place: str) -> object:
        """Return the item for one Python value."""

    @classmethod
    def part_of_row(cls, row: dict[str, Any], place: str, schema: Schema, whole: Schema) -> object:
        name = Columns(place, list(row)).find_optional(schema.columns[0], f"the model's {cls.kind}", whole.columns)
        return row[name] if name else None


def request_column(table: Table, setting: str, request: Request) -> str:
    """Return the column that a setting names. New data that lacks it may call the column after the setting."""
    (name,) = request.options.named(setting) or [setting]
    fallback = None if request.needs(setting) and request.options.header else table.columns.get(setting)
    return table.columns.get(name) or fallback or table.columns.find(name, f"data.{setting}")


def shortened(text: str, length: int) -> str:
    return text if len(text) <= length else f"{text[: length - 1]}…"
