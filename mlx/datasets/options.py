"""How to read a user's files: the `data.*` overrides, and what a trained model expects of new data."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any, Literal, Self

from mlx.datasets.labels.space import LabelSpace
from mlx.datasets.parsing.spelling import DecimalMark, Spelling
from mlx.datasets.parsing.table import NumberedNames, Table

Meaning = Literal["positive", "negative", "unknown"]
FEATURE_SETTINGS = ("features", "categorical", "lists")
# All the settings that name columns, apart from those for whole inputs such as `text`.
COLUMN_SETTINGS = ("id", "group", "date", "split", "labels", "label_value", "ignore", *FEATURE_SETTINGS)


@dataclass(frozen=True)
class ReadOptions:
    """The `data.*` overrides that readers follow. configs/data/files.yaml describes each."""

    text: str | list[str] | None = None
    image: str | None = None
    id: str | None = None
    group: str | None = None
    labels: str | list[str] | None = None
    features: list[str] | None = None
    categorical: list[str] | None = None
    ignore: list[str] | None = None
    label_names: str | list[str] | dict | None = None
    label_separator: str | None = None
    minus_one: Meaning | None = None
    blank: Meaning | None = None
    format: str | None = None
    encoding: str = "utf-8"
    separator: str | None = None
    decimal: DecimalMark | None = None
    header: bool = True
    quoting: bool | None = None
    sheet: str | None = None
    root: str | None = None
    unreadable: Literal["fail", "skip"] = "fail"
    # The settings that were given explicitly for a saved model. Their columns must exist; remembered ones need not.
    explicit_keys: list[str] = field(default_factory=list)
    lists: list[str] | None = None
    zero: Meaning | None = None
    long: bool | None = None
    label_value: str | None = None
    split: str | None = None
    day_first: bool | None = None
    # False only to resume a checkpoint of format 1, which read amounts, dates and lists of names as categories.
    infers_types: bool = True
    # For each user-defined modality, the column or columns that `data.<kind>` names.
    custom_inputs: dict[str, str | list[str]] = field(default_factory=dict)
    bag: str | None = None
    series: str | None = None
    time: str | None = None
    rate: float | None = None
    hierarchy: str | dict | list | Table | None = None
    descriptions: str | dict | Table | None = None
    date: str | None = None
    channels_last: bool | None = None
    # False only to resume a checkpoint before format 3, whose run took every column and row as it came.
    screens_data: bool = True
    label_map: dict | None = None
    new_labels: list[str] | None = None
    # The column that grouped a model's training rows. Intervals resample its groups, where a file has it.
    known_group: str | None = None
    by: str | None = None  # The column of the segments that a command reports on.
    given: str | None = None

    @property
    def settled_labels(self) -> list[str] | None:
        """The labels whose absence from a file has been explained, or None if all have."""
        unchanged = [old for old, new in (self.label_map or {}).items() if old == new]
        return None if self.new_labels == [] or not self.screens_data else [*(self.new_labels or ()), *unchanged]

    def with_label_columns(self, label_map: Mapping[str, str | None]) -> Self:
        """Where each label has a column, return options that also find the columns under their new names."""
        if not isinstance(self.labels, list):
            return self
        names = [new for old, new in label_map.items() if new and old in self.labels]
        return replace(self, labels=list(dict.fromkeys([*self.labels, *names])))

    @property
    def roots(self) -> list[Path]:
        """The folder that `data.root` names, if it is given."""
        return [Path(self.root).expanduser()] if self.root else []

    def with_column(self, setting: str, column: str | list[str]) -> Self:
        changes: dict[str, Any] = {setting: column}
        if hasattr(self, setting):
            return replace(self, **changes)
        return replace(self, custom_inputs=self.custom_inputs | changes)

    def column(self, setting: str) -> str | None:
        """The column of `group` or `date`, unless the setting says "none"."""
        return None if (name := getattr(self, setting)) == "none" else name

    def named(self, *settings: str) -> list[str]:
        """The columns that these settings name, each of which may hold one or a list."""
        columns: list[str] = []
        for setting in settings:
            if value := getattr(self, setting, None) or self.custom_inputs.get(setting):
                columns += [value] if isinstance(value, str) else value
        return columns


@dataclass(frozen=True)
class Schema:
    """What the training data looked like, which new data is held to.

    Attributes:
        kind: The modality: "features", "text", "image", "series", "bag", or "combined" for several inputs.
        columns: The feature columns, in the training file's order. For several inputs, the columns of all of them.
        categorical: The columns that hold categories.
        lists: The columns that hold lists of names, each with the separator that splits a cell of text.
        parts: For several inputs, the schema of each by its name.
        spellings: How each numeric column that is not plain spells its values. None for a model of format 1,
            which works that out from each file.
        instances: For bags, the schema of an instance. For series from a long table, that of a line.
        channels, rate: For series, the channels' names, and the steps a second or a unit of time if that is known.
    """

    kind: str
    labels: list[str]
    columns: list[str] = field(default_factory=list)
    categorical: list[str] = field(default_factory=list)
    lists: dict[str, str] = field(default_factory=dict)
    parts: dict[str, "Schema"] = field(default_factory=dict)
    spellings: dict[str, Spelling] | None = None
    instances: "Schema | None" = None
    channels: tuple[str, ...] = ()
    rate: float | None = None

    @property
    def numeric(self) -> list[str]:
        """The names of the numbers that the columns become; a date, for one, becomes several."""
        others, spellings = {*self.categorical, *self.lists}, self.spellings or {}
        if not others and not spellings:
            return self.columns
        numeric = (name for name in self.columns if name not in others)
        return [feature for name in numeric for feature in spellings.get(name, Spelling()).features(name)]

    @property
    def label_space(self) -> LabelSpace:
        return LabelSpace.of(self.labels)

    def state(self) -> dict[str, Any]:
        """All but the labels, as JSON data."""
        state = {name: value for name, value in vars(self).items() if name != "labels"}
        if isinstance(self.columns, NumberedNames):
            state["columns"] = {"start": self.columns.numbers.start, "stop": self.columns.numbers.stop}
        state["spellings"] = self.spellings and {name: asdict(spelling) for name, spelling in self.spellings.items()}
        state["instances"] = self.instances and self.instances.state()
        return state | {"parts": {name: part.state() for name, part in self.parts.items()}}

    @classmethod
    def from_state(cls, state: dict[str, Any], labels: list[str]) -> Self:
        state = state | {"parts": {name: cls.from_state(part, []) for name, part in state.get("parts", {}).items()}}
        state["instances"] = state.get("instances") and cls.from_state(state["instances"], [])
        state["channels"] = tuple(state.get("channels", ()))
        if isinstance(columns := state["columns"], dict):
            state["columns"] = NumberedNames(range(columns["start"], columns["stop"]))
        for name, fields in (state.get("spellings") or {}).items():
            sequences = {"units": tuple(fields["units"]), "date_parts": tuple(fields["date_parts"])}
            state["spellings"] = state["spellings"] | {name: Spelling(**fields | sequences)}
        return cls(labels=labels, **state)


@dataclass(frozen=True)
class Request:
    """One file to read. `role` is "train", "val", "test" or "input"; only "input" goes without labels.

    With "partial", the labels stay as the file has them, not matched to the schema. With `is_part`, the request is
    for one input of several, which a row may lack. With `labels_elsewhere`, the labels come from a file of their own.
    With `in_training`, the rows are for the training loop, which can skip an unreadable input when it meets one.
    """

    options: ReadOptions = field(default_factory=ReadOptions)
    role: str = "train"
    schema: Schema | None = None
    is_part: bool = False
    labels_elsewhere: bool = False
    in_training: bool = False

    def needs(self, setting: str) -> bool:
        """Whether the columns that a setting names must be there."""
        return self.schema is None or setting in self.options.explicit_keys

    @property
    def labelled(self) -> bool:
        return self.role != "input" and not self.labels_elsewhere
