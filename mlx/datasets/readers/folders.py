"""One folder a label or a set of labels, holding a file a row; or, for prediction, any folder of them, or one file."""

import logging
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from mlx.base.errors import MlxError, listing, override, require
from mlx.datasets.dataset import Dataset
from mlx.datasets.modalities import modalities, modality
from mlx.datasets.modalities.series import Series
from mlx.datasets.modalities.series_files import read_clips
from mlx.datasets.options import Request
from mlx.datasets.parsing.files import visible_files
from mlx.datasets.parsing.joined_names import SEPARATORS, NameSplitter, warn_of_joined_names
from mlx.datasets.parsing.label_lists import listed_labels
from mlx.datasets.parsing.label_names import read_label_names
from mlx.datasets.parsing.table import Table, objects

log = logging.getLogger(__name__)

FILES_OF_SERIES_AT_ONCE = 128


def read_parts(path: Path, request: Request, whole: bool) -> Iterator[Dataset]:
    base, everything = (path, visible_files(path)) if path.is_dir() else (path.parent, [path])
    readers = [modality(request.schema.kind)] if request.schema else modalities().values()
    found = {reader: [file for file in everything if file.suffix.lower() in reader.file_suffixes] for reader in readers}
    if path.suffix.lower() == ".npy":
        yield _arrays(path, request)
        return
    reader, files = max(found.items(), key=lambda pair: len(pair[1]))
    wanted = f"{request.schema.kind} files for this model" if request.schema else "images, audio or .txt files"
    require(files, f"{path}: holds no {wanted}; for a table, name the file itself")
    if others := sorted(set(everything) - set(files)):
        log.warning(f"{path}: left out files of another kind: {listing(file.relative_to(base) for file in others)}")
    at_once = FILES_OF_SERIES_AT_ONCE if reader is Series and not whole else len(files)
    for start in range(0, len(files), at_once):
        part = files[start : start + at_once]
        ids = objects(file.relative_to(base).as_posix() for file in part)
        # Each recording goes straight to a model's form, so that it is read the same among any others.
        inputs = Series.from_values(part, request) if reader is Series else reader.from_files(part, request.options)
        dataset = Dataset(str(path), ids, inputs)
        yield (
            _labelled(dataset, path, [file.relative_to(base) for file in part], request)
            if request.labelled
            else dataset
        )


def _labelled(dataset: Dataset, path: Path, names: list[Path], request: Request) -> Dataset:
    loose = [name for name in names if len(name.parts) == 1]
    require(not loose, f"{path}: every file must be in the folder of a label, but these are not: {listing(loose)}")
    tops = {name.parts[0] for name in names if len(name.parts) > 2}
    splits = [top for top in sorted(tops) if top.lower() in ("train", "training", "val", "valid", "validation", "test")]
    advice = f"name one each, as in {override('data.train', path / min(splits, key=_is_held_out, default=''))}"
    require(len(splits) < 2, f"{path}: has folders for the splits {listing(splits)}, and not for labels; {advice}")
    visible = (folder.name for folder in path.iterdir() if folder.is_dir() and folder.name[0] not in "._")
    names_of = _labels_of_folders(path, sorted({*visible, *(name.parts[0] for name in names)}), request)
    # Copies are known by content, since names such as 001.jpg recur. Two copies within one folder stay two rows.
    copies: Counter[tuple[str, bytes]] = Counter()
    rows: dict[tuple[bytes, int], tuple[int, dict[str, float]]] = {}
    for position, (name, digest) in enumerate(zip(names, dataset.digests, strict=True)):
        copies[folder := name.parts[0], digest] += 1
        rows.setdefault((digest, copies[folder, digest]), (position, {}))[1].update(names_of[folder])
    firsts, label_sets = zip(*rows.values(), strict=True)
    declared = sorted({name for found in names_of.values() for name in found})
    labels = listed_labels(label_sets, request.options, str(path), lambda row: str(path / names[firsts[row]]), declared)
    return replace(dataset[np.array(firsts)], labels=labels)


def _arrays(path: Path, request: Request) -> Dataset:
    """One series, or with three axes a series for each row."""
    if not request.schema or request.schema.kind != Series.kind or request.labelled:
        raise MlxError(f"{path}: an array goes with a table of its rows, as {override('data.series', path)}")
    array = read_clips(path, len(request.schema.channels))
    ids = np.arange(len(array)) if len(array) > 1 else objects([path.name])
    return Dataset(str(path), ids, Series.from_values(array, request))


def _is_held_out(split: str) -> bool:
    return not split.lower().startswith("train")


def _labels_of_folders(path: Path, folders: list[str], request: Request) -> dict[str, dict[str, float]]:
    """A name such as "finch,wren" is two labels if its pieces recur, unlike those of "tench, Tinca tinca"."""
    known = read_label_names(request.options) or (request.schema.labels if request.schema else [])
    table = Table(str(path), pd.DataFrame({"name": folders}, folders), "folder")
    splitter = NameSplitter(table, "name", folders, request.options, known, needs_proof=True)
    found = {folder: {name.strip(): 1.0 for name in splitter.split(folder) if name.strip()} for folder in folders}
    if not known and not splitter.separator:
        warn_of_joined_names(str(path), folders, [*SEPARATORS, "+", "_", " "])
    return found
