"""JSON Lines, and JSON files that hold an array of rows."""

from collections.abc import Iterable, Iterator
from itertools import islice
from pathlib import Path
from typing import Any

import pandas as pd

from mlx.base.errors import MlxError, listing, require
from mlx.datasets.modalities import item_columns
from mlx.datasets.options import Request
from mlx.datasets.parsing.files import parse_json, read_lines
from mlx.datasets.parsing.table import CHUNK_ROWS, Table, cell_text
from mlx.datasets.readers.from_table import input_requests
from mlx.datasets.readers.tool_exports import plain_records

_CHUNK_CHARACTERS = 1 << 24


def read_tables(path: Path, request: Request) -> Iterator[Table]:
    lines = enumerate(read_lines(path, request.options.encoding), start=1)
    while chunk := list(_first_lines(lines)):
        records = ((number, parse_json(line.rstrip(), path, number)) for number, line in chunk if line.strip())
        yield from record_tables(path, records, request, "line")


def _first_lines(lines: Iterator[tuple[int, str]]) -> Iterator[tuple[int, str]]:
    """Fewer than a usual chunk where lines are long, as those of bags and series are."""
    characters = 0
    for number, line in islice(lines, CHUNK_ROWS):
        yield number, line
        if (characters := characters + len(line)) > _CHUNK_CHARACTERS:
            return


def record_tables(path: Path, records: Iterable[tuple[int, Any]], request: Request, unit: str) -> Iterator[Table]:
    """Chunks of a table from numbered objects.

    A key that a row lacks is a null, but a list of labels must be there, and so must a row's only input.
    """
    records, options = iter(records), request.options
    required = item_columns(options) if len(input_requests(request)) == 1 else []
    while chunk := list(islice(records, CHUNK_ROWS)):
        for place, record in chunk:
            require(isinstance(record, dict), f"{path}, {unit} {place}: a row must be a JSON object")
        if not (chunk := plain_records(chunk, str(path), request)):
            continue
        places, rows = zip(*chunk, strict=True)
        rows = tuple(row if all(map(str.isascii, row)) else {cell_text(key): row[key] for key in row} for row in rows)
        table = Table(str(path), pd.DataFrame(list(rows), list(places), dtype=object), unit, has_header=False)
        lists = (options.labels or "labels") if request.labelled and not isinstance(options.labels, list) else None
        for name in filter(None, (*required, lists)):
            if key := table.columns.get(name):
                for place, record in chunk:
                    if key not in record:
                        raise MlxError(f"{path}, {unit} {place}: has no {key!r}, only {listing(map(repr, record))}")
        yield table
