"""Files with a row on each line and no header: texts, and the Extreme Classification Repository's label matrices."""

import logging
import re
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

import pandas as pd

from mlx.base.errors import MlxError, require
from mlx.datasets.labels.space import name_key
from mlx.datasets.modalities import item_columns
from mlx.datasets.options import Request
from mlx.datasets.parsing.files import read_lines
from mlx.datasets.parsing.table import CHUNK_ROWS, Table, objects

log = logging.getLogger(__name__)

_SHAPE = re.compile(r"\s*(\d{1,20})\s+(\d{1,20})\s*")
_CELL = re.compile(r"(\d+):([-+.\deE]+)")
_LINES_SAMPLED = 20


def are_texts(path: Path, request: Request) -> bool:
    """Whether a file whose labels are elsewhere has one text a line, and no table."""
    options = request.options
    if not request.labels_elsewhere or options.separator or not options.header or options.named("features", "image"):
        return False
    lines = list(islice(read_lines(path, options.encoding), _LINES_SAMPLED))
    headings = set(map(name_key, re.split('[,;|"]', "".join(lines[:1]))))
    has_header = headings.intersection(map(name_key, [options.id or "id", "text", *item_columns(options)]))
    return not has_header and "\t" not in "".join(lines) and 2 * sum(" " in line.strip() for line in lines) > len(lines)


def read_texts(path: Path, request: Request) -> Iterator[Table]:
    log.info(f"{path}: read as one text a line")
    lines = enumerate((line.rstrip("\r\n") for line in read_lines(path, request.options.encoding)), 1)
    while chunk := dict(islice(lines, CHUNK_ROWS)):
        yield Table(str(path), pd.DataFrame({"text": chunk}), defaults={"text": "text"})


def recognises(path: Path, encoding: str) -> bool:
    """Whether it is a label matrix: its numbers of rows and labels, and then each row's `id:value` pairs."""
    first, *rows = list(islice(read_lines(path, encoding), _LINES_SAMPLED)) or [""]
    cells = "".join(rows).split()
    return bool(_SHAPE.fullmatch(first) and cells and all(map(_CELL.fullmatch, cells)))


def read_tables(path: Path, request: Request) -> Iterator[Table]:
    lines = read_lines(path, request.options.encoding)
    if not (shape := _SHAPE.fullmatch(next(lines, ""))):
        raise MlxError(f"{path}, line 1: must give the numbers of rows and of labels")
    rows = []
    for number, line in enumerate(lines, 2):
        cells = [_CELL.fullmatch(cell) for cell in line.split()]
        is_valid = all(cell and int(cell[1]) < int(shape[2]) for cell in cells)
        require(is_valid, f"{path}, line {number}: must be pairs such as 3:1.0, with ids below {shape[2]}")
        rows.append({cell[1]: 1.0 for cell in cells if cell and re.match(r"[^-eE]*[1-9]", cell[2])})
    count = int(shape[1])
    require(len(rows) >= count and not any(rows[count:]), f"{path}: declares {count:,} rows, but has {len(rows):,}")
    frame = pd.DataFrame({"labels": objects(rows[:count])}, range(2, count + 2))
    yield Table(str(path), frame, defaults={"labels": "labels"})
