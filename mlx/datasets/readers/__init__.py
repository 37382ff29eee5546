"""One module a format, and the choice among them."""

import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import pandas as pd

from mlx.base.errors import MlxError, listing, nearest, require
from mlx.datasets.dataset import Dataset
from mlx.datasets.files import open_text, parse_json, uncompressed_name
from mlx.datasets.from_table import dataset_from_table
from mlx.datasets.modalities import ItemInputs, modalities
from mlx.datasets.modalities.image import Images
from mlx.datasets.options import Request
from mlx.datasets.parsing.table import Table
from mlx.datasets.readers import (
    arff,
    attribute_list,
    coco,
    delimited,
    fasttext,
    folders,
    json_rows,
    libsvm,
    mat,
    parquet,
    voc,
    xlsx,
)
from mlx.datasets.shards import joined_datasets, joined_tables, renumbered
from mlx.datasets.spill import Spill

_TABLES = {
    "csv": delimited,
    "jsonl": json_rows,
    "parquet": parquet,
    "xlsx": xlsx,
    "fasttext": fasttext,
    "celeba": attribute_list,
}
_DATASETS = {"arff": arff, "mat": mat, "voc": voc, "folders": folders}
FORMATS = [*_TABLES, "json", "libsvm", *_DATASETS]
_ALIASES = {"tsv": "csv", "ndjson": "jsonl", "pq": "parquet", "xlsm": "xlsx", "svm": "libsvm", "coco": "json"}
# The formats that each of these settings can have an effect on.
FORMAT_SETTINGS = {
    "separator": {"csv"},
    "quoting": {"csv"},
    "header": {"csv", "xlsx"},
    "sheet": {"xlsx"},
    "encoding": set(FORMATS) - {"parquet", "xlsx", "mat"},
    **{name: {*_TABLES, "json"} for name in ("decimal", "day_first", "lists", "label_separator", "blank")},
    **{name: {*_TABLES, "json", "arff"} for name in ("id", "labels", "text", "features", "categorical", "ignore")},
    **{name: {*_TABLES, "json", "arff", "mat"} for name in ("minus_one", "zero")},
    **{name: {*_TABLES, "json"} for name in ("image", "series", "bag", "time")},
}
_JSON_SAMPLE = 1 << 20


def format_of(path: Path, request: Request) -> str:
    options, suffix = request.options, uncompressed_name(path).suffix.lower()
    name = (options.format or suffix[1:]).lower()
    name = _ALIASES.get(name, name)
    if options.format:
        require(name in FORMATS, f"data.format={options.format} is not a format; {nearest(name, FORMATS)}")
        return name
    if voc.recognises(path):
        return "voc"
    if path.is_dir() or suffix in Images.file_suffixes:
        return "folders"
    if name in ("json", "jsonl"):  # Tools give either extension to either form.
        with open_text(path, options.encoding) as file:
            start = file.read(_JSON_SAMPLE).lstrip()
        return "json" if start.startswith("[") else "jsonl" if re.match(r".*\}\s*\n\s*\{", start) else name
    if name in FORMATS:
        return name
    if suffix in ("", ".txt", ".dat", ".data", ".train", ".valid", ".val", ".dev", ".test", ".ft"):
        by_content = {"fasttext": fasttext, "celeba": attribute_list, "libsvm": libsvm}
        return next((name for name, reader in by_content.items() if reader.recognises(path, options.encoding)), "csv")
    raise MlxError(f"{path}: {suffix} is not a known format; set data.format=, and {nearest('', FORMATS)}")


def read_parts(path: Path, request: Request, whole: bool) -> Iterator[Dataset]:
    """Yield a file's rows: in one part if `whole`, otherwise in chunks where the format allows."""
    return read_files([path], request, whole)


def read_files(paths: list[Path], request: Request, whole: bool) -> Iterator[Dataset]:
    """Like `read_parts`, for several files that are one data set."""
    if whole:
        content = read_whole(paths, request)
        yield dataset_from_table(content, paths[0].parent, request) if isinstance(content, Table) else content
        return
    first_row = 0
    for path in paths:
        offset = first_row
        for part in _contents(path, request, whole):
            yield (
                dataset_from_table(part, path.parent, request, first_row)
                if isinstance(part, Table)
                else renumbered(part, offset)
            )
            first_row += len(part.frame if isinstance(part, Table) else part)


def read_whole(paths: list[Path], request: Request) -> Table | Dataset:
    """Return all that the files hold: one table whose columns have no meaning yet, or else one data set."""
    by_file: list[Any] = []
    spill = Spill()
    for path in paths:
        parts: list[Any] = [_spilled(part, request, spill) for part in _contents(path, request, whole=True)]
        if len(parts) > 1:
            parts = [replace(parts[0], frame=pd.concat([chunk.frame for chunk in parts]))]
        by_file += [(path, part) for part in parts if len(part.frame if isinstance(part, Table) else part)]
    require(by_file, f"{listing(paths, 3)}: has no rows")
    if len(by_file) == 1:
        return by_file[0][1]
    are_tables = {isinstance(content, Table) for _, content in by_file}
    require(len(are_tables) == 1, f"{listing(paths)}: tables cannot be joined with files of other formats")
    return joined_tables(by_file) if are_tables.pop() else joined_datasets([content for _, content in by_file])


def _spilled(content: Table | Dataset, request: Request, spill: Spill) -> Table | Dataset:
    """Texts and embedded images are the bulk of a large table, so they leave memory chunk by chunk."""
    if not isinstance(content, Table):
        return content
    changed = {
        column: reader.spilled(content.frame[column], spill)
        for reader in modalities().values()
        if issubclass(reader, ItemInputs)
        for name in reader.requested(request.options)
        if (column := content.columns.get(name))
    }
    return replace(content, frame=content.frame.assign(**changed)) if changed else content


def read_table(path: Path, request: Request) -> Table:
    """Return a file's cells, with no meaning given to its columns."""
    advice = "is not a table; save it as csv, jsonl, parquet or xlsx"
    require(format_of(path, request) in [*_TABLES, "json"], f"{path}: {advice}")
    if not isinstance(content := read_whole([path], request), Table):
        raise MlxError(f"{path}: {advice}")
    return content


def _contents(path: Path, request: Request, whole: bool) -> Iterator[Table | Dataset]:
    name = format_of(path, request)
    if name in _DATASETS:
        yield _DATASETS[name].read(path, request)
    elif name == "libsvm":
        yield from libsvm.read_parts(path, request, whole)
    elif name in _TABLES:
        yield from _TABLES[name].read_tables(path, request)
    else:
        with open_text(path, request.options.encoding) as file:
            document = parse_json(file.read(), path)
        if isinstance(document, dict) and isinstance(document.get("images"), list):
            yield coco.read(path, document, request)
            return
        records = enumerate(document if isinstance(document, list) else [document], start=1)
        yield from json_rows.record_tables(path, records, request, "item")
