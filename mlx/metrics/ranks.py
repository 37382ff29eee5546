"""Where each positive cell ranks within its row: all that ranking metrics and threshold searches need.

Sorting values and locating the few positives by binary search is many times faster than an argsort.
"""

from dataclasses import dataclass

import numpy as np

from mlx.metrics.sets import Counts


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

    def __init__(self, truth: np.ndarray, scores: np.ndarray) -> None:
        self.truth = truth
        self.unknown = np.isnan(truth) if truth.dtype.kind == "f" else None
        if self.unknown is not None and not self.unknown.any():
            self.unknown = None
        # NaN sorts last, which moves the unknown cells out of the searched range.
        self.scores = scores if self.unknown is None else np.where(self.unknown, np.nan, scores)
        self.rows, self.labels = np.divmod(np.flatnonzero(truth > 0), truth.shape[1])
        self.positive_scores = scores[self.rows, self.labels]

    def by_row(self) -> Ranks:
        return self._rank(self.scores.copy(), self.rows, axis=1)

    def by_label(self) -> Ranks:
        columns = np.empty(self.scores.shape[::-1], self.scores.dtype)
        for start in range(0, len(self.scores), 256):  # Transposing in blocks stays within the cache.
            columns[:, start : start + 256] = self.scores[start : start + 256].T
        return self._rank(columns, self.labels, axis=0)

    def pooled(self) -> Ranks:
        return self._rank(self.scores.reshape(1, -1).copy(), np.zeros_like(self.rows), axis=None)

    def counts(self, axis: int, chosen: np.ndarray) -> Counts:
        return Counts.along(axis, self.truth, chosen)

    def _rank(self, ordered: np.ndarray, row: np.ndarray, axis: int | None) -> Ranks:
        ordered.sort(axis=1)
        count, width = ordered.shape
        known = np.full(count, width) - (0 if self.unknown is None else self.unknown.sum(axis=axis))
        order = np.argsort(self.positive_scores)
        order = order[np.argsort(row[order].astype(np.min_scalar_type(count)), kind="stable")]
        row, score = row[order], self.positive_scores[order]

        flat, start = ordered.ravel(), row * width
        below = _count_leading(flat, start, width, score, np.less)
        up_to = below + 1
        tied = np.flatnonzero(flat[start + np.minimum(up_to, width - 1)] == score)
        up_to[tied] = _count_leading(flat, start[tied], width, score[tied], np.less_equal)

        positives = np.bincount(row, minlength=count)
        row_end = np.cumsum(positives)[row]
        opens_tie = np.diff(start + below, prepend=-1) != 0
        tie_edges = np.append(np.flatnonzero(opens_tie), len(row))
        tie = np.cumsum(opens_tie) - 1
        return Ranks(
            row=row,
            label=self.labels[order],
            score=score,
            above=known[row] - up_to,
            at_least=known[row] - below,
            positives_above=row_end - tie_edges[tie + 1],
            positives_at_least=row_end - tie_edges[tie],
            next_lower=np.where(below > 0, flat[start + below - 1], -np.inf),
            known=known,
            positives=positives,
            top=np.where(known > 0, ordered[np.arange(count), known - 1], -np.inf),
        )


def _count_leading(flat: np.ndarray, start: np.ndarray, width: int, value: np.ndarray, compare: np.ufunc) -> np.ndarray:
    """For each value, how many cells of its sorted row `flat[start : start + width]` compare true."""
    position = start.copy()
    while width > 1:
        half = width // 2
        position += half * compare(flat[position + (half - 1)], value)
        width -= half
    return position + compare(flat[position], value) - start
