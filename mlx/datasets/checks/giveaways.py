"""Finding features that give a label away, such as a copy of it that was left in the table."""

from collections.abc import Hashable, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

from mlx.datasets.labels import Labels

_LEAST_CORRELATION = 0.97
_LEAST_ROWS = 8  # Of each class. With fewer, some column of a wide table would match by chance.
_MOST_LABELS = 200
_COLUMNS_AT_ONCE = 10_000
_LEAST_AGREEMENT = 0.95
_FEWEST_WORD_COUNTS = 64  # This many sparse columns are taken for word counts, where a word may name a label.

Words = tuple[str, ...]  # The category, or the list of names, in one cell.


class Giveaway(NamedTuple):
    """A column that all but decides some labels.

    Attributes:
        is_copy: The labels decide it too, so it is only another way to write them. A true cause of a label, such as
            a town or a measurement, says more than the labels do.
    """

    column: str
    labels: list[str]
    is_copy: bool


def find_giveaways(
    numbers: np.ndarray | sparse.csr_array, names: Sequence[str], words: dict[str, list[Words]], labels: Labels
) -> list[Giveaway]:
    """Return each column that is all but perfectly correlated with one of the commonest labels.

    A number is tried as it is, by whether it is missing, and by whether it is zero. A column of `words`, which has
    a tuple of names for each row, is tried by what the other rows with the same names say of the label.
    """
    positives, known = labels.positive_counts, labels.known_counts
    smaller = np.minimum(positives, known - positives)
    tried = [label for label in np.argsort(-smaller, kind="stable")[:_MOST_LABELS] if smaller[label] >= _LEAST_ROWS]
    if not tried:
        return []
    truth = labels.matrix[:, tried].toarray()
    is_known, is_true = (~np.isnan(truth)).astype(np.float32), (truth > 0).astype(np.float32)
    cells = sparse.csr_array(numbers, dtype=float)
    used, places = np.unique(cells.indices, return_inverse=True)
    label_set = np.unique(np.nan_to_num(truth, nan=-1), axis=0, return_inverse=True)[1].ravel()
    counts_words = cells.shape[1] >= _FEWEST_WORD_COUNTS and cells.nnz < np.prod(cells.shape) / 4
    found: dict[str, list[int]] = {}
    copies = set()
    for values in (np.nan_to_num(cells.data), np.isnan(cells.data), np.nan_to_num(cells.data) != 0):
        view = sparse.csr_array((values.astype(float), places, cells.indptr), shape=(len(truth), len(used)), copy=True)
        view.eliminate_zeros()
        for column, label in _correlated(view, is_true, is_known):
            found.setdefault(name := names[used[column]], []).append(label)
            if not counts_words and _follows_the_labels(view[:, [column]].toarray()[:, 0].tolist(), label_set):
                copies.add(name)
    for name, rows in words.items():
        if decided := _decided_by_words(rows, is_true, is_known):
            found[name] = sorted(decided)
            if _follows_the_labels(list(map(frozenset, rows)), label_set):
                copies.add(name)
    return [
        Giveaway(name, [labels.names[tried[label]] for label in dict.fromkeys(decided)], name in copies)
        for name, decided in found.items()
    ]


def _follows_the_labels(values: Sequence[Hashable], label_set: np.ndarray) -> bool:
    """Whether the rows that have the same labels nearly always have the same value."""
    counts = pd.Series(values, dtype=object).groupby(label_set).value_counts().groupby(level=0)
    return bool((counts.max() - 1).sum() >= _LEAST_AGREEMENT * (counts.sum() - 1).sum())


def _correlated(columns: sparse.csr_array, is_true: np.ndarray, is_known: np.ndarray) -> list[tuple[int, int]]:
    """The (column, label) pairs, over each label's known rows."""
    by_column = sparse.csr_array(columns.T)
    worth = np.flatnonzero(np.diff(by_column.indptr) >= _LEAST_ROWS)
    rows, positives = is_known.sum(axis=0), is_true.sum(axis=0)
    pairs: list[tuple[int, int]] = []
    known = is_known[:, :1] if is_known.all() else is_known
    for start in range(0, len(worth), _COLUMNS_AT_ONCE):
        block = by_column[chosen := worth[start : start + _COLUMNS_AT_ONCE]]
        total, squares = block @ known, block.power(2) @ known
        covariance, variance = block @ is_true - total * positives / rows, squares - total**2 / rows
        bound = _LEAST_CORRELATION**2 * variance * positives * (1 - positives / rows)
        column, label = np.nonzero((covariance**2 >= bound) & (variance > 1e-9 * squares))
        pairs += zip(chosen[column].tolist(), label.tolist(), strict=True)
    return pairs


def _decided_by_words(rows: list[Words], is_true: np.ndarray, is_known: np.ndarray) -> set[int]:
    """The labels that one name is correlated with, or that the other rows with the same names predict."""

    def indicators(sets: Sequence[tuple[Hashable, ...]]) -> sparse.csr_array:
        column_of: dict[Hashable, int] = {}
        columns = [column_of.setdefault(item, len(column_of)) for items in sets for item in items]
        cells = (np.ones(len(columns)), columns, np.cumsum([0, *map(len, sets)]))
        return sparse.csr_array(cells, shape=(len(sets), len(column_of) + 1))

    by_one_name = {label for _, label in _correlated(indicators(rows), is_true, is_known)}
    same = indicators([(words,) for words in rows])
    others_true, others = (same @ (same.T @ part) - part for part in (is_true, is_known))
    has_others = (others > 0) & (is_known > 0)
    errors = (has_others & ((2 * others_true > others) != (is_true > 0))).sum(axis=0)
    smaller = np.minimum((has_others * is_true).sum(axis=0), (has_others * (1 - is_true)).sum(axis=0))
    is_covered = has_others.sum(axis=0) > 0.8 * is_known.sum(axis=0)
    is_decided = is_covered & (smaller >= _LEAST_ROWS) & (errors <= 0.02 * smaller)
    return by_one_name | set(np.flatnonzero(is_decided).tolist())
