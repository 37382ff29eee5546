"""One folder a label, holding images or .txt files; or, for prediction, any folder of them, or a single image."""

import logging
from collections import Counter
from dataclasses import replace
from pathlib import Path

import numpy as np

from mlx.base.errors import listing, require
from mlx.datasets.dataset import Dataset
from mlx.datasets.modalities import modalities, modality
from mlx.datasets.options import Request
from mlx.datasets.parsing.files import visible_files
from mlx.datasets.parsing.label_lists import listed_labels
from mlx.datasets.parsing.table import objects

log = logging.getLogger(__name__)


def read(path: Path, request: Request) -> Dataset:
    base, everything = (path, visible_files(path)) if path.is_dir() else (path.parent, [path])
    readers = [modality(request.schema.kind)] if request.schema else modalities().values()
    found = {reader: [file for file in everything if file.suffix.lower() in reader.file_suffixes] for reader in readers}
    reader, files = max(found.items(), key=lambda pair: len(pair[1]))
    wanted = f"{request.schema.kind} files for this model" if request.schema else "images or .txt files"
    require(files, f"{path}: holds no {wanted}; for a table, name the file itself")
    if others := sorted(set(everything) - set(files)):
        log.warning(f"{path}: left out files of another kind: {listing(file.relative_to(base) for file in others)}")
    inputs = reader.from_files(files, request.options)
    names = [file.relative_to(base) for file in files]
    dataset = Dataset(str(path), objects(name.as_posix() for name in names), inputs)
    if not request.labelled:
        return dataset

    loose = [name for name in names if len(name.parts) == 1]
    require(not loose, f"{path}: every file must be in the folder of a label, but these are not: {listing(loose)}")
    tops = {name.parts[0] for name in names if len(name.parts) > 2}
    splits = [top for top in sorted(tops) if top.lower() in ("train", "training", "val", "valid", "validation", "test")]
    advice = f"name one each, as in data.train={path / 'train'}"
    require(len(splits) < 2, f"{path}: has folders for the splits {listing(splits)}, and not for labels; {advice}")
    # Copies are known by content, since names such as 001.jpg recur. Two copies within one folder stay two rows.
    copies: Counter[tuple[str, bytes]] = Counter()
    rows: dict[tuple[bytes, int], tuple[int, dict[str, float]]] = {}
    for position, (name, digest) in enumerate(zip(names, dataset.digests, strict=True)):
        label = name.parts[0]
        copies[label, digest] += 1
        rows.setdefault((digest, copies[label, digest]), (position, {}))[1][label] = 1.0
    firsts, label_sets = zip(*rows.values(), strict=True)
    visible = (folder.name for folder in path.iterdir() if folder.is_dir() and folder.name[0] not in "._")
    declared = sorted({*visible, *(name.parts[0] for name in names)})
    labels = listed_labels(label_sets, request.options, str(path), lambda row: str(files[firsts[row]]), declared)
    return replace(dataset[np.array(firsts)], labels=labels)
