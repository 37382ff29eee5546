"""What in the data would make a run's figures look better than the model is."""

import logging
from collections import defaultdict

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from mlx.datasets.dataset import Dataset, are_too_many_to_read, input_keys
from mlx.datasets.labels import Labels
from mlx.errors import listing

log = logging.getLogger(__name__)

_LEAST_DISTINCT_INPUTS = 20
_LARGEST_SHARE_OF_COPIES = 0.1


def warn_of_leaks(training: Dataset, others: list[Dataset]) -> None:
    source, labels = training.source, training.truth
    warn_of_overlap(training, others)
    for dataset in others:
        if training.groups is not None and dataset.groups is not None:
            shared = dataset.groups[pd.Series(dataset.groups).isin(set(training.groups))]
            if names := list(dict.fromkeys(shared)):
                rows = (
                    f"all {len(dataset):,}" if len(shared) == len(dataset) else f"{len(shared):,} of {len(dataset):,}"
                )
                log.warning(
                    f"{dataset.source}: {len(names):,} groups, with {rows} rows, are also in the training data, "
                    f"which flatters its metrics: {listing(names)}"
                )
    by_column = defaultdict(list)
    for column, label in training.inputs.giveaways(labels):
        by_column[column].append(label)
    if by_column:
        found = listing(f"{column!r} ({listing(own, 4)})" for column, own in by_column.items())
        advice = f"if new rows will not have it, leave it out, as in data.ignore=[{next(iter(by_column))}]"
        log.warning(f"{source}: a column gives a label away: {found}; {advice}")
    if names := [labels.names[label] for label in without_negatives(labels)]:
        effect = "they will be predicted on every row, and get no F1; if a blank means no, say data.blank=negative"
        log.warning(f"{source}: these labels have no negative: {listing(names)}; {effect}")
    if (np.diff(labels.positive.indptr) <= 1).all() and pd.Series(training.ids).duplicated().mean() > 0.2:
        log.warning(
            f"{source}: its ids repeat, with one label a line; if the lines of an id are one item, say data.long=true, "
            "and name any column that says yes or no with data.label_value="
        )


def without_negatives(labels: Labels) -> np.ndarray:
    """Return the labels that have positives, but no cell that is known to be less than wholly positive."""
    whole = np.bincount(labels.matrix.indices, labels.matrix.data == 1, len(labels.names))
    return np.flatnonzero((whole > 0) & (whole == labels.known_counts))


def warn_of_overlap(training: Dataset, others: list[Dataset], where: str = "the training data") -> None:
    if not others:
        return
    trained_on, *other_keys = input_keys(training, *others)
    _warn_of_shared_keys(trained_on, others, other_keys, where)


def warn_of_copies_after_training(training: Dataset, fold_of_row: np.ndarray, others: list[Dataset]) -> None:
    """Files that were too many to read before training are compared by their contents now."""
    if not are_too_many_to_read(training, *others):
        return
    _warn_of_shared_keys(training.digests, others, [dataset.digests for dataset in others], "the training data")
    folds = pd.Series(fold_of_row).groupby(pd.factorize(pd.Series(training.digests, dtype=object))[0])
    is_split = (folds.transform("min") < folds.transform("max")).to_numpy() & np.array(
        list(map(bool, training.digests))
    )
    if len(rows := np.flatnonzero(is_split & (fold_of_row >= 0))):
        log.warning(
            f"{training.source}: {len(rows):,} held-out inputs are copies of ones that were trained on, "
            f"which flatters the val metrics (ids {listing(training.ids[rows], most=3)})"
        )


def _warn_of_shared_keys(
    trained_on: list[bytes], others: list[Dataset], other_keys: list[list[bytes]], where: str
) -> None:
    seen = set(trained_on) - {b""}
    for dataset, keys in zip(others, other_keys, strict=True):
        if len(shared := np.flatnonzero([key in seen for key in keys])):
            log.warning(
                f"{dataset.source}: {len(shared):,} of its {len(dataset):,} inputs also occur in {where}, "
                f"which flatters its metrics (ids {listing(dataset.ids[shared], most=3)})"
            )


def split_units(dataset: Dataset, parts: int) -> np.ndarray | None:
    """Return [rows] keys of what a split must keep together: a group's rows, and copies of one input.

    A model that trained on one copy would be tested on what it has learned by heart. That does not hold where inputs
    are so few that new rows repeat them too, as in a table of two categories, or for an input that is very common.
    """
    (keys,) = input_keys(dataset)
    codes, rows = pd.factorize(pd.Series(keys, dtype=object))[0], np.arange(len(dataset))
    copies = np.bincount(codes)[codes]
    is_copy = (copies > 1) & np.array(list(map(bool, keys)))
    if not is_copy.any():
        return dataset.groups
    if codes.max() + 1 < max(_LEAST_DISTINCT_INPUTS, parts) or dataset.inputs.repeats_by_chance():
        log.info(
            f"{dataset.source}: has only {codes.max() + 1:,} different inputs, so the held-out rows repeat trained ones"
        )
        return dataset.groups
    is_copy &= copies <= _LARGEST_SHARE_OF_COPIES * len(dataset)
    groups = rows if dataset.groups is None else pd.factorize(dataset.groups)[0]
    ends = (np.append(rows, rows[is_copy]), np.append(len(rows) + groups, 2 * len(rows) + codes[is_copy]))
    units = connected_components(sparse.coo_array((np.ones(len(ends[0])), ends), shape=(3 * len(rows),) * 2))[1][
        : len(rows)
    ]
    if not is_copy.any() or len(np.unique(units)) < parts:
        return dataset.groups
    log.info(f"{dataset.source}: {is_copy.sum():,} rows have the same input as another; equal inputs share a fold")
    return units
