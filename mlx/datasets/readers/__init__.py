"""One module a format, and the choice among them."""

import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import pandas as pd

from mlx.datasets.dataset import Dataset
from mlx.datasets.files import open_text, parse_json, uncompressed_name
from mlx.datasets.from_table import dataset_from_table
from mlx.datasets.modalities.image import Images
from mlx.datasets.options import Request
from mlx.datasets.parsing.table import Table
from mlx.datasets.readers import arff, coco, delimited, folders, json_rows, libsvm, mat, parquet, voc, xlsx
from mlx.errors import MlxError, nearest, require

_TABLES = {"csv": delimited, "jsonl": json_rows, "parquet": parquet, "xlsx": xlsx}
_DATASETS = {"arff": arff, "mat": mat, "voc": voc, "folders": folders}
FORMATS = [*_TABLES, "json", "libsvm", *_DATASETS]
_ALIASES = {"tsv": "csv", "ndjson": "jsonl", "pq": "parquet", "xlsm": "xlsx", "svm": "libsvm", "coco": "json"}
_JSON_SAMPLE = 1 << 20


def format_of(path: Path, request: Request) -> str:
    options, suffix = request.options, uncompressed_name(path).suffix.lower()
    name = (options.format or suffix[1:]).lower()
    name = _ALIASES.get(name, name)
    if options.format:
        require(name in FORMATS, f"data.format={options.format} is not a format; {nearest(name, FORMATS)}")
        return name
    if voc.find_root(path):
        return "voc"
    if path.is_dir() or suffix in Images.file_suffixes:
        return "folders"
    if name in ("json", "jsonl"):  # Tools give either extension to either form.
        with open_text(path, options.encoding) as file:
            start = file.read(_JSON_SAMPLE).lstrip()
        return "json" if start.startswith("[") else "jsonl" if re.match(r".*\}\s*\n\s*\{", start) else name
    if name in FORMATS:
        return name
    if suffix in ("", ".txt", ".dat", ".data", ".train", ".test"):
        return "libsvm" if libsvm.recognises(path, options.encoding) else "csv"
    raise MlxError(f"{path}: {suffix} is not a known format; set data.format=, and {nearest('', FORMATS)}")


def read_parts(path: Path, request: Request, whole: bool) -> Iterator[Dataset]:
    """A file's rows: in one part if `whole`, otherwise in chunks where the format allows."""
    name = format_of(path, request)
    if name in _DATASETS:
        yield _DATASETS[name].read(path, request)
        return
    if name == "libsvm":
        yield from libsvm.read_parts(path, request, whole)
        return
    tables: Iterator[Table]
    if name in _TABLES:
        tables = _TABLES[name].read_tables(path, request)
    else:
        with open_text(path, request.options.encoding) as file:
            document = parse_json(file.read(), path)
        if isinstance(document, dict) and isinstance(document.get("images"), list):
            yield coco.read(path, document, request)
            return
        records = enumerate(document if isinstance(document, list) else [document], start=1)
        tables = json_rows.record_tables(path, records, request, "item")
    first_row = 0
    for table in _as_one(tables) if whole else tables:
        yield dataset_from_table(table, path.parent, request, first_row)
        first_row += len(table.frame)


def read_table(path: Path, request: Request) -> Table:
    """A file's cells, with no meaning given to its columns."""
    name = format_of(path, request)
    require(name in _TABLES, f"{path}: is not a table; save it as {', '.join(_TABLES)}")
    tables = _as_one(_TABLES[name].read_tables(path, request))
    require(tables, f"{path}: has no rows")
    return tables[0]


def _as_one(tables: Iterator[Table]) -> list[Table]:
    chunks = list(tables)
    return [replace(chunks[0], frame=pd.concat([chunk.frame for chunk in chunks]))] if chunks else []
