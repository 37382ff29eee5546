"""CelebA's layout: the number of images, a line of label names, and then an image and its values on each line."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import chain, islice
from pathlib import Path

from mlx.base.errors import require
from mlx.datasets.options import Request
from mlx.datasets.parsing.files import read_lines
from mlx.datasets.parsing.table import Table
from mlx.datasets.readers import grid


def _rows(path: Path, encoding: str) -> Iterator[grid.Row]:
    return grid.filled((number, line.split()) for number, line in enumerate(read_lines(path, encoding), 1))


def recognises(path: Path, encoding: str) -> bool:
    start = [cells for _, cells in islice(_rows(path, encoding), 3)]
    if len(start) < 3 or len(start[0]) != 1 or not start[0][0].isdecimal():
        return False
    return len(start[2]) == len(start[1]) + 1 and set(start[2][1:]) <= {"-1", "0", "1"}


def read_tables(path: Path, request: Request) -> Iterator[Table]:
    require(recognises(path, request.options.encoding), f"{path}: does not start with a count and a line of names")
    rows, image = _rows(path, request.options.encoding), request.options.image or "image"
    (_, (declared,)), (place, names) = next(rows), next(rows)
    header = Request(replace(request.options, header=True, image=image))
    count = 0
    for table in grid.tables(str(path), chain([(place, [image, *names])], rows), header, "line"):
        count += len(table.frame)
        yield replace(table, defaults={"image": image, "labels": names})
    require(count == int(declared), f"{path}: declares {declared} rows, but has {count}")
