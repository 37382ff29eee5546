"""LIBSVM multi-label text, and the Extreme Classification form that opens with `rows features labels`.

scikit-learn's reader guesses the first index afresh for each file and names no line in its errors. Here a feature
or label is named by its index as written, so nothing is guessed.
"""

import re
from array import array
from collections.abc import Iterator
from itertools import chain, islice
from pathlib import Path

import numpy as np
from scipy import sparse

from mlx.base import limits
from mlx.base.errors import MlxError, require
from mlx.datasets.dataset import Dataset
from mlx.datasets.modalities.features import Features
from mlx.datasets.options import Request
from mlx.datasets.parsing.files import read_lines
from mlx.datasets.parsing.label_lists import listed_labels
from mlx.datasets.parsing.table import CHUNK_ROWS, numbered_names

_SIZES = re.compile(r"(\d{1,20})\s+(\d{1,20})\s+(\d{1,20})")
_ROW = re.compile(r"(\d[\d, ]*\s+)?\d+:[-+.\d]\S*(\s.*)?")


def _lines(path: Path, encoding: str) -> Iterator[tuple[int, str]]:
    for number, line in enumerate(read_lines(path, encoding), start=1):
        if not line.lstrip().startswith("#"):
            yield number, line.partition("#")[0].rstrip("\r\n")


def recognises(path: Path, encoding: str) -> bool:
    start = [line.strip() for _, line in islice(_lines(path, encoding), 20) if line.strip()]
    rows = sum(bool(_ROW.fullmatch(line)) for line in start)
    return bool(start) and bool(_SIZES.fullmatch(start[0]) or 2 * rows > len(start))


def read_parts(path: Path, request: Request, whole: bool) -> Iterator[Dataset]:
    # A line of only spaces is a row with neither labels nor features.
    lines = ((number, line) for number, line in _lines(path, request.options.encoding) if line)
    first = list(islice(lines, 1))
    declared: dict[str, int] = {}
    if first and (sizes := _SIZES.fullmatch(first[0][1].strip())):
        declared = dict(zip(("rows", "features", "labels"), map(int, sizes.groups()), strict=True))
        for what, size in declared.items():
            limits.check_dimension(f"{path}, line {first[0][0]}", what, size)
        first = []
    remaining, rows = chain(first, lines), 0
    while len(part := _part(path, islice(remaining, None if whole else CHUNK_ROWS), declared, request)):
        yield part
        rows += len(part)
    require(declared.get("rows", rows) == rows, f"{path}: declares {declared.get('rows')} rows, but has {rows}")


def _part(path: Path, lines: Iterator[tuple[int, str]], declared: dict[str, int], request: Request) -> Dataset:
    bounds = limits.DIMENSIONS | declared
    values, columns, row_ends, places, label_sets = array("f"), array("i"), array("q", [0]), array("q"), []
    for number, line in lines:
        try:
            ids, features = _row(line, bounds)
        except MlxError as error:
            raise MlxError(f"{path}, line {number}: {error}") from None
        label_sets.append(dict.fromkeys(map(str, ids), 1.0))
        columns.extend(features)
        values.extend(features.values())
        row_ends.append(len(values))
        places.append(number)
    rows = len(places)
    for cell in np.flatnonzero(np.isinf(values))[:1]:
        line = places[np.searchsorted(row_ends, cell, side="right") - 1]
        raise MlxError(f"{path}, line {line}: feature {columns[cell]} is infinite or too large")

    width = declared.get("features", max(columns, default=0) + 1)
    start = 0 if declared or 0 in columns else 1
    numbers = sparse.csr_array((np.asarray(values), np.asarray(columns) - start, row_ends), shape=(rows, width - start))
    numbers.eliminate_zeros()
    inputs = Features(numbers.sorted_indices(), numbered_names(start, width), open_ended=True)
    labels = None
    if request.labelled:
        names = [str(label) for label in range(declared.get("labels", 0))]
        labels = listed_labels(label_sets, request.options, str(path), lambda row: f"{path}, line {places[row]}", names)
    return Dataset(str(path), np.arange(rows), inputs, labels)


def _row(line: str, bounds: dict[str, int]) -> tuple[list[int], dict[int, float]]:
    ids: list[int] = []
    features: dict[int, float] = {}
    for token in line.split():
        index, colon, value = token.partition(":")
        try:
            if not colon and not features:
                ids += map(int, filter(None, token.split(",")))
                continue
            column, number = int(index), float(value)
        except ValueError:
            raise MlxError(f"{token[:80]!r} is neither label ids, such as 0,3, nor a feature, such as 7:0.5") from None
        if column in features:
            raise MlxError(f"feature {column} occurs twice")
        features[column] = number
    require(-1 not in ids, "-1 is not a label id; a row lists the ids of its labels, from 0, and no negatives")
    for what, found in (("labels", ids), ("features", features)):
        if found and not 0 <= min(found) <= max(found) < bounds[what]:
            outlier = min(found) if min(found) < 0 else max(found)
            raise MlxError(f"index {outlier} is outside the limit for {what}, 0 to {bounds[what] - 1:,}")
    return ids, features
