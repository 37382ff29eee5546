"""`data.pool` and `data.pool_labels`: rows that are learned from, and never held out."""

import logging
from dataclasses import replace
from functools import reduce
from typing import Any

import numpy as np
from scipy import sparse

from mlx.base.errors import MlxError, listing, require
from mlx.base.storage import existing
from mlx.datasets.checks.copies import first_rows
from mlx.datasets.dataset import Dataset, input_of, row_keys
from mlx.datasets.labels import Labels
from mlx.datasets.labels.changes import LabelChanges
from mlx.datasets.labels.hierarchy import conformed_labels
from mlx.datasets.labels.space import LabelSpace
from mlx.datasets.loading import Splits
from mlx.datasets.parsing.files import parse_json, read_lines
from mlx.datasets.parsing.table import objects

log = logging.getLogger(__name__)


def joined(datasets: list[Dataset]) -> Dataset:
    """Return the ids and the inputs of several data sets as one."""
    inputs = reduce(lambda first, second: first.joined(second), (dataset.inputs for dataset in datasets))
    ids = objects(row_id for dataset in datasets for row_id in dataset.ids.tolist())
    return Dataset(listing((dataset.source for dataset in datasets), 3), ids, inputs)


def without_rows_of(pool: Dataset, splits: Splits) -> Dataset | None:
    """Return the pool without the splits' rows and their copies, whose own labels overrule or must stay unseen."""
    others = [dataset for dataset in splits.named().values() if len(dataset)]
    count, together = sum(map(len, others)), joined([*others, pool])
    rows = np.flatnonzero((first_rows(together.copies)[count:] >= count) & pool.inputs.present)
    return pool[rows] if len(rows) else None


def with_model_labels(pool: Dataset, paths: list[str], space: LabelSpace) -> Dataset:
    """Return the pool with the labels that `mlx label` gave its rows. The other rows are unknown."""
    column_of, changes = {name: column for column, name in enumerate(space)}, LabelChanges(space.former)
    by_input: dict[str | None, dict[int, float]] = {}
    for path in map(existing, paths):
        for number, text in enumerate(read_lines(path, "utf-8"), 1):
            if text.strip():
                key, known = _line(parse_json(text, path, number), f"{path}, line {number}", column_of, changes)
                by_input[input_of(key)] = known
    found = [by_input.get(input_of(key) or "") for key in row_keys(pool)]
    advice = "data.pool must name the file that mlx label was given, with the same text column"
    require(any(row is not None for row in found), f"{listing(paths)}: labels no row of {pool.source}; {advice}")
    values = np.full((len(pool), len(space)), np.nan, np.float32)
    for cells, row in zip(values, found, strict=True):
        cells[list(row or ())] = list((row or {}).values())
    log.info(f"{listing(paths)}: {(~np.isnan(values).all(1)).sum():,} rows are model-labelled, so none is held out")
    return replace(pool, labels=conformed_labels(Labels(space, sparse.csr_array(values)), space, listing(paths)))


def _line(line: object, place: str, column_of: dict[Any, int], present: LabelChanges) -> tuple[str, dict[int, float]]:
    """A line's key, and its known cells. A label that it neither chose nor was asked about is unknown."""
    if not (
        isinstance(line, dict) and isinstance(line.get("key"), str) and isinstance(line.get("labels"), list | None)
    ):
        raise MlxError(f"{place}: needs a 'key' and a list of 'labels', as mlx label writes them")
    if line.get("labels") is None:
        return line["key"], {}
    stated = dict.fromkeys(map(str, line["labels"]), 1.0) | (line.get("scores") or {})
    lacking = [name for name in stated if present(name) and present(name) not in column_of]
    require(not lacking, f"{place}: has the labels {listing(map(repr, lacking))}, which the run lacks")
    is_valid = all(isinstance(value, int | float) and 0 <= value <= 1 for value in stated.values())
    require(is_valid, f"{place}: its scores must lie between 0 and 1")
    asked = [present(str(name)) for name in line.get("asked") or ()] or column_of
    rising = sorted(stated.items(), key=lambda cell: cell[1])  # A merged label gets the highest of its parts.
    cells = dict.fromkeys(asked, 0.0) | {present(name): value for name, value in rising}
    return line["key"], {column_of[name]: value for name, value in cells.items() if name in column_of}
