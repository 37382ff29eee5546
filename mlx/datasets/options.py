"""How to read a user's files: the `data.*` overrides, and what a trained model expects of new data."""

from dataclasses import dataclass, field
from typing import Literal


@dataclass(frozen=True)
class ReadOptions:
    """The `data.*` overrides that readers follow. configs/data/files.yaml describes each."""

    text: str | None = None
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


@dataclass(frozen=True)
class Schema:
    """What the training data looked like, which new data is held to.

    Attributes:
        kind: "features", "text" or "image".
        columns: The feature columns, in the training file's order.
        categorical: Those of them that hold categories.
    """

    kind: str
    labels: list[str]
    columns: list[str] = field(default_factory=list)
    categorical: list[str] = field(default_factory=list)

    @property
    def numeric(self) -> list[str]:
        categorical = set(self.categorical)
        return [name for name in self.columns if name not in categorical]


@dataclass(frozen=True)
class Request:
    """One file to read. `role` is "train", "val", "test" or "input"; only "input" goes without labels.

    With "partial", the labels stay as the file has them, not matched to the schema.
    """

    options: ReadOptions = field(default_factory=ReadOptions)
    role: str = "train"
    schema: Schema | None = None

    def needs(self, setting: str) -> bool:
        """Whether the columns that a setting names must be there."""
        return self.schema is None or setting in self.options.insisted

    @property
    def labelled(self) -> bool:
        return self.role != "input"
