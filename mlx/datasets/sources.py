"""From the `data.*` settings to data sets."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

from mlx.components import checked_options
from mlx.datasets import ReadOptions, Schema, Splits, read, read_splits, schema_of
from mlx.datasets.answers import read_answers, with_answers
from mlx.datasets.benchmarks import Benchmark
from mlx.datasets.parsing.label_lists import read_label_names
from mlx.errors import require

_ROLES = ("train", "val", "test", "input")
# What describes one file and not the data, or is held by the schema. It could make a later file be misread: a stale
# `root` would find a training image of the same name, and a stale `encoding` would garble UTF-8.
_NOT_KEPT_WITH_MODEL = ["format", "encoding", "separator", "sheet", "root", "unreadable", "insisted", "group"]
_NOT_KEPT_WITH_MODEL += ["features", "categorical", "lists", "label_names"]


@dataclass(frozen=True)
class Sources:
    """The files of a command, and how to read them."""

    paths: dict[str, str | None]
    options: ReadOptions
    hide_labels: float
    answers: list[str]
    pools: list[str]
    is_benchmark: bool = False

    @classmethod
    def of(cls, data: Mapping[str, Any], saved: ReadOptions | None = None) -> "Sources":
        """Take `data.*` settings by name. `saved`, a model's way of reading, fills in what they leave open."""
        data = {
            "benchmark": None,
            "hide_labels": 0.0,
            **dict.fromkeys([*_ROLES, "root", "label_names", "answers", "pool"]),
            **data,
        }
        data = {key: str(value) if isinstance(value, Path) else value for key, value in data.items()}
        if described := data.pop("benchmark"):
            folder, files = Benchmark(**described).locate(data["root"])
            data |= {key: str(files[data[key]]) for key in (*_ROLES, "label_names") if data[key] in list(files)}
            data["root"] = str(folder)
        paths, hide_labels = {role: data.pop(role) for role in _ROLES}, data.pop("hide_labels")
        require(isinstance(hide_labels, int | float) and 0 <= hide_labels < 1, "data.hide_labels must lie in [0, 1)")
        answers, pools = data.pop("answers") or [], data.pop("pool") or []
        given = {key: value for key, value in data.items() if value is not None}
        if isinstance(given.get("features"), str):
            given["features"] = [given["features"]]
        given["insisted"] = list(given) if saved else []
        options = checked_options(ReadOptions, (asdict(saved) if saved else {}) | given, "data")
        return cls(paths, ReadOptions(**options), hide_labels, answers, pools, bool(described))

    def path(self, role: str) -> str:
        path = self.paths[role]
        require(path, f"name a file with data.{role}=")
        return str(path)

    def splits(self, seed: int = 0, inherited: Schema | None = None) -> Splits:
        """Read the training, validation and test rows. With `inherited`, their inputs are held to that schema."""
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
        """Return the options that a model trained on these files should remember."""
        kept = {name: value for name, value in vars(self.options).items() if name not in _NOT_KEPT_WITH_MODEL}
        if isinstance(kept["labels"], str) and Path(kept["labels"]).suffix.lower() == ".xml":
            kept["labels"] = None
        return ReadOptions(**kept, label_names=read_label_names(self.options))
