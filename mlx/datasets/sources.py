"""From the `data.*` settings to data sets."""

import logging
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from mlx.base.components import as_list, checked_options
from mlx.base.errors import MlxError, listing, require
from mlx.datasets import Dataset, ReadOptions, Schema, Splits, read, read_splits, schema_of, stream
from mlx.datasets.answers import read_answers, with_answers
from mlx.datasets.labels import Labels
from mlx.datasets.labels.changes import LabelChanges, check_names
from mlx.datasets.labels.hierarchy import with_denials
from mlx.datasets.labels.space import LabelSpace
from mlx.datasets.labels.structure import structure_files, structured
from mlx.datasets.loading import Source
from mlx.datasets.modalities import item_columns, modalities, modality
from mlx.datasets.modalities.bag import Bags
from mlx.datasets.modalities.series import Series, array_file
from mlx.datasets.options import COLUMN_SETTINGS, FEATURE_SETTINGS, Request
from mlx.datasets.parsing.documents import check_nesting
from mlx.datasets.parsing.label_names import names_by_id
from mlx.datasets.parsing.table import Table
from mlx.datasets.pools import joined, with_model_labels, without_rows_of
from mlx.datasets.readers import FORMAT_SETTINGS, delimited, format_of
from mlx.datasets.readers.benchmarks import Benchmark
from mlx.datasets.readers.descriptions import read_descriptions
from mlx.datasets.readers.frames import as_table
from mlx.datasets.readers.from_table import check_named_columns
from mlx.datasets.readers.label_maps import read_label_map
from mlx.datasets.readers.shards import expand

log = logging.getLogger(__name__)

_ROLES = ("train", "val", "test", "input", "train_labels", "val_labels", "test_labels")
_FILE_LISTS = ("answers", "pool", "pool_labels")
_COLUMNS = ("text", "image", "series", "bag", "time", "given", *COLUMN_SETTINGS)
# These describe one file and not the data, or are held by the schema. Kept, they could make a later file be misread:
# a stale `root` would find a training image of the same name, and a stale `encoding` would garble UTF-8.
_NOT_KEPT_WITH_MODEL = ["format", "encoding", "separator", "sheet", "root", "unreadable", "explicit_keys", "group"]
_NOT_KEPT_WITH_MODEL += [*FEATURE_SETTINGS, "day_first", "label_names", "infers_types", "rate"]
_NOT_KEPT_WITH_MODEL += ["hierarchy", "descriptions", "date", "screens_data", "label_map", "new_labels", "by", "given"]


@dataclass(frozen=True)
class Sources:
    """The files of a command, and how to read them.

    Attributes:
        paths: For each role, such as "train", a path, a list of them or a `Table`; None where none is given.
        also_protected: Further files that the command's output must not replace.
    """

    paths: dict[str, Source | None]
    options: ReadOptions
    hide_labels: float
    answers: list[str]
    pools: list[Source]
    pool_labels: list[str]
    is_benchmark: bool = False
    also_protected: list[Path] = field(default_factory=list)

    @classmethod
    def of(cls, data: Mapping[str, Any], saved: ReadOptions | None = None) -> "Sources":
        """Take `data.*` settings by name. `saved`, a model's way of reading, fills in what they leave open."""
        data = plain_settings(data)
        if benchmark := data.pop("benchmark", None):
            folder, files = Benchmark(**benchmark).locate(data.get("root"))
            data |= {key: str(files[data[key]]) for key in (*_ROLES, "label_names") if str(data.get(key)) in files}
            data["root"] = str(folder)
        paths, hide_labels = {role: data.pop(role, None) for role in _ROLES}, data.pop("hide_labels", 0.0)
        require(isinstance(hide_labels, int | float) and 0 <= hide_labels < 1, "data.hide_labels must lie in [0, 1)")
        for key in {*FEATURE_SETTINGS, "ignore", "new_labels", *_FILE_LISTS} & data.keys():
            data[key] = [data[key]] if isinstance(data[key], str | Table) else data[key]
        answers, pools, pool_labels = (data.pop(key, None) or [] for key in _FILE_LISTS)
        given = {key: value for key, value in data.items() if value is not None}
        protected = [Path(given["label_map"])] if isinstance(given.get("label_map"), str) else []
        if "label_map" in given:
            given["label_map"] = read_label_map(given["label_map"], given.get("encoding", "utf-8"))
            saved = saved and saved.with_label_columns(given["label_map"])
        if custom_inputs := {
            kind: given.pop(kind) for kind in modalities().keys() - vars(ReadOptions()) & given.keys()
        }:
            given["custom_inputs"] = custom_inputs
        given["explicit_keys"] = [*given, *custom_inputs] if saved else []
        options = checked_options(ReadOptions, (asdict(saved) if saved else {}) | given, "data")
        return cls(paths, ReadOptions(**options), hide_labels, answers, pools, pool_labels, bool(benchmark), protected)

    def path(self, role: str) -> Any:
        require(self.paths[role], f"name a file with data.{role}=")
        return self.paths[role]

    def segmented_by(self, column: str | None) -> "Sources":
        require(isinstance(column, str | int | None), f"by must be one column's name, not a {type(column).__name__}")
        return replace(self, options=replace(self.options, by=None if column is None else str(column)))

    def check_columns(self) -> None:
        """Raise the error that `splits` would for a named column that the training file lacks, from its first lines.

        Only a single CSV or TSV file that holds its labels is checked. Sources with a saved model's options are not
        checked, since their files may lack columns that the model remembers.
        """
        train, request = self.paths["train"], Request(self.options)
        if self.is_benchmark or self.paths.get("train_labels") or self.options.bag or self.options.explicit_keys:
            return
        if not isinstance(train, str | Path) or not (path := Path(train).expanduser()).is_file():
            return
        if format_of(path, request) == "csv":
            with _without_logging():
                for table in delimited.read_tables(path, request, only_first_rows=True):
                    check_named_columns(table, request)

    def read(self, setting: str, role: str, schema: Schema) -> Dataset:
        """Read the files of `data.<setting>` for a model. `role` is as for `mlx.datasets.read`."""
        self._warn_of_unused_settings(schema, has_model=True)
        stale = LabelChanges(self.options.label_map or {}).affected(schema.labels)
        advice = "first give the model the new names, by mlx calibrate data.label_map="
        require(not stale, f"data.label_map changes the model's own labels {listing(map(repr, stale))}; {advice}")
        return read(self.path(setting), self.options, role, schema, self.paths.get(f"{setting}_labels"))

    def stream(self, schema: Schema) -> Iterator[Dataset]:
        """Read the files of `data.input` a part at a time."""
        self._warn_of_unused_settings(schema, has_model=True)
        return stream(self.path("input"), self.options, schema)

    def splits(self, seed: int = 0, inherited: Schema | None = None, keep_labels: bool | None = False) -> Splits:
        """Read the training, validation and test rows. With `inherited`, their inputs are held to that schema."""
        labels = {role: self.paths.get(f"{role}_labels") for role in ("train", "val", "test")}
        if self.paths["train"] or not self.pools:
            files = (self.path("train"), self.paths["val"], self.paths["test"])
            splits, pools = read_splits(*files, self.options, inherited, labels, keep_labels), list[Dataset]()
        else:
            splits, pools = self._without_training_file(inherited)
        schema = schema_of(splits.train)
        self._warn_of_unused_settings(schema, has_model=inherited is not None)
        self.check_label_names(splits.named().values(), inherited.label_space if inherited else LabelSpace())
        answers = read_answers(self.answers, schema.labels)
        role = "partial" if any(len(answer.labels) < len(schema.labels) for answer in answers) else "input"
        if not pools or role == "partial":
            pools = [read(pool, self.options, role, schema) for pool in self.pools]
        if answers:
            before, splits = splits.train.truth, with_answers(splits, pools, answers)
            splits = replace(splits, train=replace(splits.train, labels=with_denials(before, splits.train.truth)))
        require(pools or not self.pool_labels, "data.pool_labels needs data.pool=, the rows that it labels")
        if pools:
            pool = joined(pools)
            pool = with_model_labels(pool, self.pool_labels, schema.label_space) if self.pool_labels else pool
            splits = replace(splits, pool=without_rows_of(pool, splits))
        if not self.hide_labels:
            return splits
        return replace(splits, train=replace(splits.train, labels=splits.train.truth.hide(self.hide_labels, seed)))

    def check_label_names(self, datasets: Iterable[Dataset], space: LabelSpace) -> None:
        """Check `data.label_map` and `data.new_labels` against all that was read, and a model's labels."""
        names = (name for rows in datasets for name in [*rows.truth.names, *rows.replaced_labels])
        if self.options.label_map or self.options.new_labels:
            known = [*space, *space.former, *names]
            check_names(self.options.label_map or {}, self.options.new_labels or [], known)

    def _without_training_file(self, inherited: Schema | None) -> tuple[Splits, list[Dataset]]:
        """Splits whose labels are those of the descriptions, with no training row, and the pool's files."""
        advice = "say what the labels are with data.descriptions=, or give labelled rows as data.train="
        require(self.options.descriptions or inherited, f"data.pool has no labels; {advice}")
        advice = "name its column with data.text= or data.image=, or give a folder of texts or images"
        is_folder = isinstance(first := self.pools[0], str) and Path(first).expanduser().is_dir()
        require(
            item_columns(self.options) or is_folder, f"data.pool without data.train needs texts or images; {advice}"
        )
        pools = [read(pool, self.options, "input", inherited) for pool in self.pools]
        none = Labels.from_matrix([], np.empty((0, 0)), listed=True)
        earlier = inherited.label_space if inherited else LabelSpace()
        labels = structured(none, pools[0].source, self.options, earlier, bool(inherited), has_text=True)
        labels.space.unlisted = []  # It marks the labels that a training file lacks.
        changes = LabelChanges(earlier.former).then(self.options.label_map)
        labels.space.former = changes.former_names(labels.space)
        is_mapped = self.options.descriptions and self.options.label_map
        texts = read_descriptions(self.options, LabelSpace()) if is_mapped else {}
        train = replace(pools[0][:0], labels=labels, replaced_labels=changes.affected(texts))
        files = {role: self.read(role, role, schema_of(train)) for role in ("val", "test") if self.paths[role]}
        return Splits(train, files.get("val"), files.get("test")), pools

    def _warn_of_unused_settings(self, schema: Schema, has_model: bool) -> None:
        """Warn of each given setting that these files, these inputs or a saved model have no use for."""
        defaults = vars(ReadOptions())
        changed = [key for key, value in vars(self.options).items() if value != defaults[key]]
        reasons = _settings_unused_by(schema, has_model) | self._settings_unused_by_files()
        for key in self.options.explicit_keys if has_model else changed:
            if key in reasons and not (self.is_benchmark and key == "root"):
                log.warning(f"data.{key} has no effect, since {reasons[key]}")

    def _settings_unused_by_files(self) -> dict[str, str]:
        """The settings that the files' formats have no use for, each with the reason."""
        in_memory = any(isinstance(source, Table) for source in [*self.paths.values(), *self.pools])
        if self.is_benchmark:
            return {"format": "no file is read"} if in_memory else {}
        files = [path for paths in [*self.paths.values(), *self.pools] if paths for path in _found(paths)]
        formats = {format_of(path, Request(self.options)) for path in files if path.is_file() or self.options.format}
        reason = f"the files are {listing(sorted(formats or ['folders']))}" if files else "no file is read"
        if in_memory:  # A table in memory follows the same settings as a Parquet file.
            formats.add("parquet")
        reasons = {key: reason for key, users in FORMAT_SETTINGS.items() if not users & (formats or {"folders"})}
        return reasons | {"format": reason} if in_memory and not files else reasons

    def protected_files(self) -> list[Path]:
        """Return the files that no output may replace."""
        settings = (
            vars(self.options)
            | self.paths
            | {"answers": self.answers, "pool": self.pools, "pool_labels": self.pool_labels}
        )
        return named_files(settings) + self.also_protected

    def for_model(self, splits: Splits) -> ReadOptions:
        """Return the options that a model should remember, if it is trained on the `splits` of these files."""
        kept = {name: value for name, value in vars(self.options).items() if name not in _NOT_KEPT_WITH_MODEL}
        kept["known_group"] = next(iter(splits.train.roles.get("group", [])), self.options.known_group)
        kept["text"] = splits.text_columns or kept["text"]
        if isinstance(kept["labels"], str) and Path(kept["labels"]).suffix.lower() == ".xml":
            kept["labels"] = None
        if array_file(self.options):  # It holds the training rows, which a new table must not be paired with.
            kept["series"] = None
        names = names_by_id(self.options)
        is_counted = names and list(names) == list(map(str, range(len(names))))
        options = ReadOptions(**kept, label_names=list(names.values()) if names and is_counted else names)
        return options.with_label_columns(self.options.label_map or {})

    def as_in_format(self, version: int) -> "Sources":
        """Return sources that read the files as a run did whose checkpoint has this format."""
        options = replace(self.options, screens_data=version > 2)
        if version == 1:
            options = replace(options, infers_types=False, features=None if item_columns(options) else options.features)
        return replace(self, options=options)


def _settings_unused_by(schema: Schema, has_model: bool) -> dict[str, str]:
    """The settings that these inputs have no use for, each with the reason."""
    kinds = [part.kind for part in schema.parts.values()] or [schema.kind]
    if schema.instances:
        kinds.append(schema.instances.kind)
    if schema.instances or schema.kind == Series.kind:
        kinds.append(Bags.kind)
    used = {key for kind in kinds for key in modality(kind).data_settings}
    absent = [kind for kind in modalities() if kind not in kinds]
    reasons = {
        key: f"the data has no {kind} input"
        for kind in absent
        for key in modality(kind).data_settings
        if key not in used
    }
    if has_model:
        reasons |= dict.fromkeys(FEATURE_SETTINGS, "the model's columns are fixed")
        reasons |= {kind: f"the model has no {kind} input" for kind in absent}
    return reasons


@contextmanager
def _without_logging() -> Iterator[None]:
    logger = logging.getLogger(__package__)
    level = logger.level
    logger.setLevel(logging.ERROR)
    try:
        yield
    finally:
        logger.setLevel(level)


def plain_settings(data: Mapping[str, Any]) -> dict[str, Any]:
    """Return `data.*` settings with paths as text, sequences as lists, and each Python object of rows as a `Table`."""
    for key in data.keys() - {*_ROLES, "pool"}:
        check_nesting(data[key], f"data.{key}")
    return {key: as_table(value, key) if _holds_rows(value, key) else _plain(value, key) for key, value in data.items()}


def _holds_rows(value: object, key: str) -> bool:
    if key not in (*_ROLES, "pool"):
        return isinstance(value, pd.DataFrame)
    paths = value if isinstance(value, list | tuple) and value else [value]
    return not all(isinstance(path, str | Path | Table | None) for path in paths)


def _plain(value: object, key: str) -> object:
    value = value.tolist() if hasattr(value, "tolist") else value
    if isinstance(value, list | tuple):
        return [_plain(item, key) for item in value]
    return str(value) if isinstance(value, Path) or (key in _COLUMNS and type(value) is int) else value


def described(data: Mapping[str, Any]) -> dict[str, Any]:
    """Return the given ones of `plain_settings` as a run records them, with a table's description in its place."""
    given = {key: value for key, value in data.items() if value is not None and key != "benchmark"}
    tables = {key: value for key, value in given.items() if isinstance(value, Table)}
    return given | {key: f"{table.source} of {len(table.frame):,} rows" for key, table in tables.items()}


def named_files(data: Mapping[str, Any]) -> list[Path]:
    """Return the files that `data.*` settings name, as far as they exist."""
    settings = [*_ROLES, *_FILE_LISTS]
    settings += [key for key in ("label_names", "label_map") if isinstance(data.get(key), str)]
    return [path for key in settings if data.get(key) for path in _found(data[key])] + structure_files(data)


def _found(paths: Any) -> list[Path]:
    with suppress(MlxError):
        return [] if any(isinstance(path, Table) for path in as_list(paths)) else expand(paths)
    return []
