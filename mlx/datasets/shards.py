"""Several files as one data set: a list of them, a glob, or a folder of shards."""

import glob
import re
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from mlx.base.errors import listing, require
from mlx.base.storage import existing
from mlx.datasets.dataset import Dataset
from mlx.datasets.files import uncompressed_name, visible_files
from mlx.datasets.labels import Labels
from mlx.datasets.labels.space import LabelSpace, name_key
from mlx.datasets.modalities import modalities
from mlx.datasets.parsing.table import Table, objects

Paths = str | Path | Sequence[str | Path]

_SHARDS = {".csv", ".tsv", ".jsonl", ".ndjson", ".json", ".parquet", ".pq", ".xlsx", ".arff", ".svm"}
_NOT_SHARDS = {"dataset_info.json", "dataset_infos.json", "dataset_dict.json", "state.json"}
_SPLIT_WORD = re.compile(r"(?<![a-z])(train|val|dev|test)(?:ing|id|idation)?(?![a-z])")


def expand(paths: Paths) -> list[Path]:
    """Return the files that a setting names, in order. A folder of images or texts stays one path."""
    found = [
        path
        for own in ([paths] if isinstance(paths, str | Path) else paths)
        for path in _expanded(Path(own).expanduser())
    ]
    require(found, "the list of files is empty")
    require(len({path.resolve() for path in found}) == len(found), f"{listing(found)}: names one file twice")
    return found


def _expanded(path: Path) -> list[Path]:
    if not path.exists() and re.search(r"[*?[]", str(path)):
        matches = sorted(glob.glob(str(path), recursive=True))  # noqa: PTH207 (Path.glob takes no absolute pattern)
        require(matches, f"{path}: no file matches")
        return list(map(Path, matches))
    files = visible_files(path) if existing(path).is_dir() else []
    shards = [file for file in files if uncompressed_name(file).suffix.lower() in _SHARDS]
    shards = [file for file in shards if file.name not in _NOT_SHARDS and not file.name.startswith(("_", "~$"))]
    items = {suffix for own in modalities().values() for suffix in own.file_suffixes}
    if not shards or any(
        file.suffix.lower() in items and file.stem.upper() not in ("README", "LICENSE") for file in files
    ):
        return [path]
    splits = splits_named_by(file.relative_to(path) for file in shards)
    advice = f"name the files of one split, as in {path}/train*"
    require(len(splits) < 2, f"{path}: has files of the splits {listing(sorted(splits))}; {advice}")
    return shards


def splits_named_by(paths: Iterable[Path]) -> set[str]:
    return {word for path in paths for word in _SPLIT_WORD.findall(path.as_posix().lower())}


def _source(names: Sequence[object]) -> str:
    return f"{names[0]} and {len(names) - 1:,} more file{'s' * (len(names) > 2)}"


def joined_tables(by_file: list[tuple[Path, Table]]) -> Table:
    """Return the rows of all the tables, each of which still knows its file and its place there."""
    first, frames = by_file[0][1], []
    for _, table in by_file:
        frame = table.frame.rename(columns=lambda name: first.columns.get(name) or name)
        differing = set(frame.columns) ^ set(first.frame.columns)
        may_differ = not (first.has_header or table.has_header)
        require(
            may_differ or not differing,
            f"{table.source}: differs from {first.source} in the columns {listing(sorted(differing))}",
        )
        require(table.label_names == first.label_names, f"{table.source}: has other label names than {first.source}")
        frames.append(frame.set_axis(f"{table.source}, {table.unit} " + frame.index.astype("str")))
    folders = np.repeat(objects(path.parent for path, _ in by_file), list(map(len, frames)))
    return replace(
        first, source=_source([path for path, _ in by_file]), frame=pd.concat(frames), unit="", folders=folders
    )


def joined_datasets(parts: list[Dataset]) -> Dataset:
    """Return the rows of all the data sets, with the columns of the widest and the labels of them all."""
    schema = max((part.inputs.schema([]) for part in parts), key=lambda own: len(own.columns))
    for part in parts:
        require(
            part.inputs.kind == schema.kind, f"{part.source}: holds {part.inputs.kind} inputs, unlike the other files"
        )
    inputs, *others = (part.inputs.conformed(schema, part.source) for part in parts)
    for other in others:
        inputs = inputs.joined(other)
    labels = None
    if parts[0].labels is not None:
        names: dict[str, str] = {}
        for name in (name for part in parts for name in part.truth.names):
            names.setdefault(name_key(name), name)
        parents = {name: own for part in parts for name, own in part.truth.space.parents.items()}
        labels = Labels.joined([part.truth.aligned(LabelSpace(names.values(), parents)) for part in parts])
    starts = np.cumsum([0, *map(len, parts)])
    ids = objects(
        own for part, start in zip(parts, starts, strict=False) for own in renumbered(part, start).ids.tolist()
    )
    by_part = [part.groups for part in parts if part.groups is not None]
    groups = np.concatenate(by_part) if len(by_part) == len(parts) else None
    by_row = np.concatenate([np.ones(len(part)) if part.weights is None else part.weights for part in parts])
    weights = by_row if np.ptp(by_row) else None
    return Dataset(_source([part.source for part in parts]), ids, inputs, labels, groups, weights=weights)


def renumbered(dataset: Dataset, first_row: int) -> Dataset:
    """Return the data set with its row numbers, if those are its ids, counted on from the files before it."""
    return replace(dataset, ids=dataset.ids + first_row) if dataset.ids.dtype != object else dataset
