"""fastText's lines, on which words that start with `__label__` are the labels and the rest is the text."""

import re
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

import pandas as pd

from mlx.datasets.options import Request
from mlx.datasets.parsing.files import read_lines
from mlx.datasets.parsing.table import CHUNK_ROWS, Table

_LABEL = re.compile(r"__label__(\S+?)[,;|]*(?=\s|__label__|$)\s*(?:[,;|]\s+)?")


def recognises(path: Path, encoding: str) -> bool:
    start = [line for line in islice(read_lines(path, encoding), 20) if line.strip()]
    return 2 * sum(bool(_LABEL.search(line)) for line in start) > len(start)


def read_tables(path: Path, request: Request) -> Iterator[Table]:
    numbered = enumerate(read_lines(path, request.options.encoding), 1)
    lines = ((number, line) for number, line in numbered if line.strip())
    defaults = {"text": "text", "labels": "labels"}
    while chunk := dict(islice(lines, CHUNK_ROWS)):
        rows = [(_LABEL.sub("", line).strip(), _LABEL.findall(line)) for line in chunk.values()]
        yield Table(str(path), pd.DataFrame(rows, list(chunk), list(defaults), object), defaults=defaults)
