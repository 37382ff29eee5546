"""Where each positive cell ranks within its row: all that ranking metrics and threshold searches need.

Sorting values and locating the few positives by binary search is many times faster than an argsort.
"""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from mlx.metrics.sets import Counts

_UNKNOWN_KEY = 2**16 - 1
_CELLS_AT_ONCE = 1 << 15


@dataclass(frozen=True)
class Ranks:
    """One entry for each positive cell, ordered by row and then by rising score; unknown cells are not counted."""

    row: np.ndarray  # Along the ranked axis: a row of the data, a label, or 0 when pooled.
    label: np.ndarray
    score: np.ndarray
    above: np.ndarray  # Cells of the row with a higher score.
    at_least: np.ndarray  # Cells with this score or a higher one.
    positives_above: np.ndarray
    positives_at_least: np.ndarray
    next_lower: np.ndarray  # The row's highest score below this one, or -inf.
    # One entry for each row:
    known: np.ndarray
    positives: np.ndarray
    top: np.ndarray  # The highest score, or -inf.

    def row_sums(self, values: np.ndarray) -> np.ndarray:
        """Add up a value given for each positive, by row."""
        return np.bincount(self.row, weights=values, minlength=len(self.known))


class Cells:
    """Truth and scores, both [rows, labels], ready to be ranked along either axis. NaN truth is unknown."""

    score_of_key: np.ndarray | None

    def __init__(self, truth: np.ndarray, scores: np.ndarray) -> None:
        self.truth = truth
        self.unknown = np.isnan(truth) if truth.dtype.kind == "f" else None
        if self.unknown is not None and not self.unknown.any():
            self.unknown = None
        self.rows, self.labels = np.divmod(np.flatnonzero(truth > 0), truth.shape[1])
        self.keys, self.score_of_key = _short_keys(scores) or (scores, None)
        self.positive_keys = self.keys[self.rows, self.labels]
        if self.unknown is not None:  # These sort last, which moves the unknown cells out of the searched range.
            self.keys = np.where(self.unknown, np.nan if self.score_of_key is None else _UNKNOWN_KEY, self.keys)

    def by_row(self) -> Ranks:
        return self._rank(self.keys.copy(), self.rows, axis=1)

    def by_label(self) -> Ranks:
        columns = np.empty(self.keys.shape[::-1], self.keys.dtype)
        for start in range(0, len(self.keys), 256):  # Transposing in blocks stays within the cache.
            columns[:, start : start + 256] = self.keys[start : start + 256].T
        return self._rank(columns, self.labels, axis=0)

    def pooled(self) -> Ranks:
        return self._rank(self.keys.reshape(1, -1).copy(), np.zeros_like(self.rows), axis=None)

    def counts(self, axis: int, chosen: np.ndarray) -> Counts:
        place, size = (self.rows if axis else self.labels), self.truth.shape[1 - axis]
        hits = np.bincount(place[chosen[self.rows, self.labels]], minlength=size)
        predicted = (chosen if self.unknown is None else chosen & ~self.unknown).sum(axis, np.int32).astype(int)
        return Counts(hits, predicted, np.bincount(place, minlength=size), self._known(size, axis))

    def _known(self, count: int, axis: int | None) -> np.ndarray:
        return np.full(count, self.truth.size // count) - (0 if self.unknown is None else self.unknown.sum(axis=axis))

    def _scores(self, keys: np.ndarray) -> np.ndarray:
        return keys if self.score_of_key is None else self.score_of_key[keys]

    def _rank(self, ordered: np.ndarray, row: np.ndarray, axis: int | None) -> Ranks:
        # For 16-bit keys, NumPy's stable sort is a radix sort.
        kind: Literal["stable"] | None = None if self.score_of_key is None else "stable"
        ordered.sort(axis=1, kind=kind)
        (count, width), known = ordered.shape, self._known(len(ordered), axis)
        order = np.argsort(self.positive_keys, kind=kind)
        order = order[np.argsort(row[order].astype(np.min_scalar_type(count)), kind="stable")]
        row, key = row[order], self.positive_keys[order]

        # Tied positives of a row are located once.
        opens_tie = np.append(True, (row[1:] != row[:-1]) | (key[1:] != key[:-1]))[: len(row)]
        firsts, tie, flat = np.flatnonzero(opens_tie), np.cumsum(opens_tie) - 1, ordered.ravel()
        start, value = row[firsts] * width, key[firsts]
        below = _count_leading(flat, start, width, value, np.less)
        up_to = below + 1
        tied = np.flatnonzero(flat[start + np.minimum(up_to, width - 1)] == value)
        up_to[tied] = _count_leading(flat, start[tied], width, value[tied], np.less_equal)

        positives = np.bincount(row, minlength=count)
        row_end = np.cumsum(positives)[row]
        tie_edges = np.append(firsts, len(row))
        return Ranks(
            row=row,
            label=self.labels[order],
            score=self._scores(key),
            above=known[row] - up_to[tie],
            at_least=known[row] - below[tie],
            positives_above=row_end - tie_edges[tie + 1],
            positives_at_least=row_end - tie_edges[tie],
            next_lower=np.where(below > 0, self._scores(flat[start + below - 1]), -np.inf)[tie],
            known=known,
            positives=positives,
            top=np.where(known > 0, self._scores(ordered[np.arange(count), known - 1]), -np.inf),
        )


def _short_keys(scores: np.ndarray) -> tuple[np.ndarray, np.ndarray] | None:
    """Return 16-bit keys that sort as the scores do, and each key's score; or None if scores are too close for that.

    Rounded scores have such keys, which sort several times as fast.
    """
    step = max(1, _CELLS_AT_ONCE // scores.shape[1])
    sample = scores[:step]
    if scores.size < _CELLS_AT_ONCE or len(np.unique(sample)) > sample.size // 4:
        return None
    low, high = float(scores.min()), float(scores.max())
    if not 1e-30 < high - low < 1e30:
        return None
    keys, score_of_key = np.empty(scores.shape, np.uint16), np.full(_UNKNOWN_KEY + 1, np.nan, scores.dtype)
    for start in range(0, len(scores), step):
        block = scores[start : start + step]
        keys[start : start + step] = block_keys = ((block - low) * ((_UNKNOWN_KEY - 2) / (high - low))).astype(np.intp)
        if (is_new := score_of_key.take(block_keys) != block).any():
            is_taken = not np.isnan(score_of_key[block_keys[is_new]]).all()
            score_of_key[block_keys[is_new]] = block[is_new]
            if is_taken or (score_of_key[block_keys[is_new]] != block[is_new]).any():
                return None
    return keys, score_of_key


def _count_leading(flat: np.ndarray, start: np.ndarray, width: int, value: np.ndarray, compare: np.ufunc) -> np.ndarray:
    """For each value, how many cells of its sorted row `flat[start : start + width]` compare true."""
    position = start.copy()
    while width > 1:
        half = width // 2
        position += half * compare(flat[position + (half - 1)], value)
        width -= half
    return position + compare(flat[position], value) - start
