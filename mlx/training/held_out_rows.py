"""Making sure that rows which are given as new ones are rows that the model has not learned."""

import logging

import numpy as np

from mlx.base.errors import listing, require
from mlx.datasets import Dataset
from mlx.datasets.checks.leaks import are_copies_of
from mlx.datasets.learned_rows import TRAINED, LearnedRows
from mlx.members.folds import labelled_rows

log = logging.getLogger(__name__)


def validation_rows(val: Dataset | None, train: Dataset, learned: LearnedRows) -> Dataset | None:
    """Return the labelled rows of `val` that neither this run nor the init model trains on, if there are any."""
    if val is None:
        return None
    is_learned = are_copies_of(val, train) | (learned.uses(val) >= TRAINED)
    rows = _others(val, is_learned)
    if not val.truth[rows].positive_counts.any():
        log.warning(
            f"{val.source}: has no positive outside the learned rows, so rows are held out of {train.source} instead"
        )
        return None
    return val if len(rows) == len(val) else val[rows]


def unlearned_rows(dataset: Dataset, learned: LearnedRows, purpose: str) -> Dataset:
    """Return the labelled rows that a model has not trained on. `purpose` completes "no new row to"."""
    rows = _others(dataset, learned.uses(dataset) >= TRAINED)
    require(
        len(rows),
        f"{dataset.source}: the model was trained on all of its labelled rows, so it has no new row to {purpose}",
    )
    return dataset[rows]


def _others(dataset: Dataset, is_learned: np.ndarray) -> np.ndarray:
    if is_learned.any() and not is_learned.all():
        found = f"{is_learned.sum():,} of its {len(dataset):,} rows are training rows or copies of them"
        log.warning(f"{dataset.source}: {found}, and are left out (ids {listing(dataset.ids[is_learned], most=3)})")
    return np.setdiff1d(labelled_rows(dataset), np.flatnonzero(is_learned))
