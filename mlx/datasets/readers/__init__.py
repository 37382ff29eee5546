"""One module a format, and the choice among them. Whatever the format, the result is a `Content`."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path

import pandas as pd

from mlx.base.errors import MlxError, listing, nearest, require
from mlx.datasets.modalities import item_modalities
from mlx.datasets.modalities.image import Images
from mlx.datasets.modalities.series import Series
from mlx.datasets.options import Request
from mlx.datasets.parsing.files import open_text, parse_json, read_text, uncompressed_name
from mlx.datasets.parsing.spill import Spill
from mlx.datasets.parsing.table import Table
from mlx.datasets.readers import (
    arff,
    attribute_list,
    coco,
    cvat,
    delimited,
    fasttext,
    folders,
    json_rows,
    libsvm,
    mat,
    parquet,
    plain_lines,
    voc,
    xlsx,
    yolo,
)
from mlx.datasets.readers.content import Content, FixedContent, TableContent, with_same_label_columns

_TABLES = {
    "csv": delimited,
    "jsonl": json_rows,
    "parquet": parquet,
    "xlsx": xlsx,
    "fasttext": fasttext,
    "celeba": attribute_list,
    "label_matrix": plain_lines,
}
_DATASETS = {"arff": arff, "mat": mat, "voc": voc, "yolo": yolo, "cvat": cvat}
FORMATS = [*_TABLES, "json", "libsvm", "folders", *_DATASETS]
_ALIASES = {"tsv": "csv", "ndjson": "jsonl", "pq": "parquet", "xlsm": "xlsx", "svm": "libsvm", "coco": "json"}
_ALIASES |= {"manifest": "jsonl", "xml": "cvat"}
# The formats that each of these settings can have an effect on.
FORMAT_SETTINGS = {
    "separator": {"csv"},
    "quoting": {"csv"},
    "header": {"csv", "xlsx"},
    "sheet": {"xlsx"},
    "encoding": set(FORMATS) - {"parquet", "xlsx", "mat"},
    **{name: {*_TABLES, "json"} for name in ("decimal", "day_first", "lists", "blank")},
    "label_separator": {*_TABLES, "json", "folders"},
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
    if path.is_dir() and (path / cvat.FILE_NAME).is_file():
        return "cvat"
    if yolo.recognises(path):
        return "yolo"
    if path.is_dir() or suffix in (*Images.file_suffixes, *Series.file_suffixes, ".npy"):
        return "folders"
    if name in ("json", "jsonl"):  # Tools give either extension to either form.
        with open_text(path, options.encoding) as file:
            start = file.read(_JSON_SAMPLE).lstrip()
        return "json" if start.startswith("[") else "jsonl" if re.match(r".*\}\s*\n\s*\{", start) else name
    if name in FORMATS:
        return name
    if suffix in ("", ".txt", ".dat", ".data", ".train", ".valid", ".val", ".dev", ".test", ".ft"):
        by_content = {"fasttext": fasttext, "celeba": attribute_list, "label_matrix": plain_lines, "libsvm": libsvm}
        return next((name for name, reader in by_content.items() if reader.recognises(path, options.encoding)), "csv")
    raise MlxError(f"{path}: {suffix} is not a known format; set data.format=, and {nearest('', FORMATS)}")


def further_roles(path: Path, request: Request) -> list[str]:
    """Return "val" and "test", as far as a training file of a fixed format also holds rows for them."""
    match format_of(path, request):
        case "mat":
            return ["test"] * mat.has_test_split(path)
        case "yolo":
            return yolo.roles_in(path, request.options)
        case "cvat":
            return cvat.roles_in(path)
    return []


def read_chunks(paths: list[Path], request: Request) -> Iterator[Content]:
    """Yield the files' rows a few thousand at a time, where the format allows."""
    return (chunk for path in paths for chunk in _read_file(path, request, None))


def read_content(paths: list[Path], request: Request) -> Content:
    """Return all the rows of the files."""
    spill = Spill()
    parts = [content for path in paths for content in _read_file(path, request, spill) if len(content)]
    require(parts, f"{listing(paths, 3)}: has no rows")
    require(len(set(map(type, parts))) == 1, f"{listing(paths)}: tables cannot be joined with files of other formats")
    return parts[0].joined(with_same_label_columns(parts, request.options)) if len(parts) > 1 else parts[0]


def read_table(path: Path, request: Request) -> Table:
    """Return a file's cells, with no meaning given to its columns."""
    problem = "is not a table; save it as csv, jsonl, parquet or xlsx"
    require(format_of(path, request) in [*_TABLES, "json"], f"{path}: {problem}")
    return read_content([path], request).table(problem)


def _read_file(path: Path, request: Request, spill: Spill | None) -> Iterable[Content]:
    """A file's rows in chunks; or all in one, given a `spill` for the inputs that do not fit in memory."""
    name = format_of(path, request)
    if name in _DATASETS:
        return [FixedContent(_DATASETS[name].read(path, request))]
    if name in ("libsvm", "folders"):
        read_parts = libsvm.read_parts if name == "libsvm" else folders.read_parts
        return map(FixedContent, read_parts(path, request, whole=spill is not None))
    if name in _TABLES:
        tables = _TABLES[name].read_tables(path, request)
    else:
        document = parse_json(read_text(path, request.options.encoding), path)
        if isinstance(document, dict) and isinstance(document.get("images"), list):
            return [FixedContent(coco.read(path, document, request))]
        records = enumerate(document if isinstance(document, list) else [document], start=1)
        tables = json_rows.record_tables(path, records, request, "item")
    if spill:
        tables = [_spilled(table, request, spill) for table in tables]
        if len(tables) > 1:
            tables = [replace(tables[0], frame=pd.concat([chunk.frame for chunk in tables]))]
    return (TableContent(table, path.parent) for table in tables)


def _spilled(table: Table, request: Request, spill: Spill) -> Table:
    """Texts and embedded images are the bulk of a large table, so they leave memory chunk by chunk."""
    changed = {
        column: reader.spilled(table.frame[column], spill)
        for reader in item_modalities()
        for name in reader.requested(request.options)
        if (column := table.columns.get(name))
    }
    return replace(table, frame=table.frame.assign(**changed)) if changed else table
