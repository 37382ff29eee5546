"""From the `data.*` settings to data sets."""

from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

from mlx.components import checked_options
from mlx.datasets import ReadOptions, Schema, Splits, read, read_splits, schema_of
from mlx.datasets.answers import read_answers, with_answers
from mlx.datasets.benchmarks import Benchmark
from mlx.datasets.label_lists import read_label_names
from mlx.errors import require

_ROLES = ("train", "val", "test", "input")
# What describes the data rather than one file. The rest could make a later file be misread: a stale `root`
# would find a training image of the same name, and a stale `encoding` would garble UTF-8.
_KEPT_WITH_MODEL = (
    "text",
    "image",
    "id",
    "labels",
    "ignore",
    "label_separator",
    "minus_one",
    "blank",
    "decimal",
    "header",
    "quoting",
)


@dataclass(frozen=True)
class Sources:
    paths: dict[str, str | None]
    options: ReadOptions
    hide_labels: float
    answers: list[str]
    pools: list[str]

    @classmethod
    def of(cls, data: dict[str, Any], saved: ReadOptions | None = None) -> "Sources":
        """`saved`, a model's way of reading, fills in what `data` leaves open."""
        data = dict(data)
        if described := data.pop("benchmark"):
            folder, files = Benchmark(**described).locate(data["root"])
            data |= {key: str(files[data[key]]) for key in (*_ROLES, "label_names") if data[key] in list(files)}
            data["root"] = str(folder)
        paths, hide_labels = {role: data.pop(role) for role in _ROLES}, data.pop("hide_labels")
        require(isinstance(hide_labels, int | float) and 0 <= hide_labels < 1, "data.hide_labels must lie in [0, 1)")
        answers, pools = data.pop("answers") or [], data.pop("pool") or []
        given = {key: value for key, value in data.items() if value is not None}
        given["insisted"] = list(given) if saved else []
        options = checked_options(ReadOptions, (asdict(saved) if saved else {}) | given, "data")
        return cls(paths, ReadOptions(**options), hide_labels, answers, pools)

    def path(self, role: str) -> str:
        path = self.paths[role]
        require(path, f"name a file with data.{role}=")
        return str(path)

    def splits(self, seed: int = 0, inherited: Schema | None = None) -> Splits:
        require(self.answers or not self.pools, "data.pool is set, but data.answers is not")
        splits = read_splits(self.path("train"), self.paths["val"], self.paths["test"], self.options, inherited)
        if self.answers:
            schema = schema_of(splits.train)
            answers = read_answers(self.answers, schema.labels)
            role = "partial" if any(len(answer.labels) < len(schema.labels) for answer in answers) else "input"
            splits = with_answers(splits, [read(pool, self.options, role, schema) for pool in self.pools], answers)
        if not self.hide_labels:
            return splits
        return replace(splits, train=replace(splits.train, labels=splits.train.truth.hide(self.hide_labels, seed)))

    def for_model(self) -> ReadOptions:
        kept = {name: getattr(self.options, name) for name in _KEPT_WITH_MODEL}
        if isinstance(kept["labels"], str) and Path(kept["labels"]).suffix.lower() == ".xml":
            kept["labels"] = None
        return ReadOptions(**kept, label_names=read_label_names(self.options))
