"""How to read a user's files: the `data.*` overrides, and what a trained model expects of new data."""

from dataclasses import dataclass, field, replace
from typing import Any, Literal, Self

from mlx.datasets.label_space import LabelSpace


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
    label_names: str | list[str] | None = None
    label_separator: str | None = None
    minus_one: Literal["negative", "unknown"] | None = None
    blank: Literal["unknown", "negative"] = "unknown"
    format: str | None = None
    encoding: str = "utf-8"
    separator: str | None = None
    decimal: Literal[".", ","] | None = None
    header: bool = True
    quoting: bool = True
    sheet: str | None = None
    root: str | None = None
    unreadable: Literal["fail", "skip"] = "fail"
    # New data may lack a column that a model remembers, but not one of these settings that were given for it.
    insisted: list[str] = field(default_factory=list)
    lists: list[str] | None = None

    def with_column(self, setting: str, column: str) -> Self:
        changes: dict[str, Any] = {setting: column}
        return replace(self, **changes)

    def named(self, setting: str) -> list[str]:
        """The columns that a setting names, be it one or a list."""
        value = getattr(self, setting)
        return [value] if value and isinstance(value, str) else list(value or [])


@dataclass(frozen=True)
class Schema:
    """What the training data looked like, which new data is held to.

    Attributes:
        kind: The modality: "features", "text", "image", or "combined" for several inputs.
        columns: The feature columns, in the training file's order. For several inputs, the columns of all of them.
        categorical: The columns that hold categories.
        lists: The columns that hold lists of names, each with the separator that splits a cell of text.
        parts: For several inputs, the schema of each by its name.
    """

    kind: str
    labels: list[str]
    columns: list[str] = field(default_factory=list)
    categorical: list[str] = field(default_factory=list)
    lists: dict[str, str] = field(default_factory=dict)
    parts: dict[str, "Schema"] = field(default_factory=dict)

    @property
    def numeric(self) -> list[str]:
        others = {*self.categorical, *self.lists}
        return [name for name in self.columns if name not in others]

    @property
    def label_space(self) -> LabelSpace:
        return LabelSpace.of(self.labels)

    def state(self) -> dict[str, Any]:
        """All but the labels, as JSON data."""
        own = {name: value for name, value in vars(self).items() if name != "labels"}
        return own | {"parts": {name: part.state() for name, part in self.parts.items()}}

    @classmethod
    def from_state(cls, state: dict[str, Any], labels: list[str]) -> Self:
        parts = {name: Schema.from_state(part, []) for name, part in state.get("parts", {}).items()}
        return replace(cls(labels=labels, **state), parts=parts)


@dataclass(frozen=True)
class Request:
    """One file to read. `role` is "train", "val", "test" or "input"; only "input" goes without labels.

    With "partial", the labels stay as the file has them, not matched to the schema. With `is_part`, the request is
    for one input of several, which a row may lack.
    """

    options: ReadOptions = field(default_factory=ReadOptions)
    role: str = "train"
    schema: Schema | None = None
    is_part: bool = False

    def needs(self, setting: str) -> bool:
        """Whether the columns that a setting names must be there."""
        return self.schema is None or setting in self.options.insisted

    @property
    def labelled(self) -> bool:
        return self.role != "input"
