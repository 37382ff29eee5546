"""The cuts worth trying for each label."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from mlx.calibration.held_out import HeldOut
from mlx.metrics.ranks import Ranks

_ENTRIES_AT_ONCE = 1 << 14


def midpoint(high: np.ndarray, low: np.ndarray) -> np.ndarray:
    """Return a float32 cut that `high` reaches and `low` does not, or `high` itself if no float lies between them."""
    high = np.asarray(high, np.float32)
    middle = (high / 2 + np.asarray(low, np.float32) / 2).astype(np.float32)
    return np.where(middle > low, middle, high)


def above_all(top: np.ndarray) -> np.ndarray:
    """Return a cut just above the highest held-out score `top`, and not below 0, which is a probability of a half."""
    return np.maximum(np.nextafter(np.asarray(top, np.float32), np.float32(np.inf)), 0)


@dataclass(frozen=True)
class Candidates:
    """For each label, from the highest down: a cut above all its scores, then one just under each positive.

    No other cut can be better for a measure that wants hits, and none of these divides equal scores.

    Attributes:
        label, cut, hits, predicted: One entry a candidate.
        starts: [labels + 1]; label j's candidates are `starts[j]:starts[j + 1]`.
        positives: [labels].
    """

    label: np.ndarray
    cut: np.ndarray
    hits: np.ndarray
    predicted: np.ndarray
    starts: np.ndarray
    positives: np.ndarray

    @classmethod
    def of(cls, ranks: Ranks) -> "Candidates":
        listed = np.isfinite(ranks.score)  # No cut reaches a positive that a shortlist left out.
        row = ranks.row[listed]
        found = np.bincount(row, minlength=len(ranks.known))
        starts = np.append(0, np.cumsum(found + 1))
        label = np.repeat(np.arange(len(found)), found + 1)
        place = starts[row] + np.cumsum(found)[row] - np.arange(len(row))
        cut, hits, predicted = np.empty(len(label), np.float32), np.zeros(len(label), int), np.zeros(len(label), int)
        cut[starts[:-1]] = above_all(ranks.top)
        cut[place] = midpoint(ranks.score, ranks.next_lower)[listed]
        hits[place], predicted[place] = ranks.positives_at_least[listed], ranks.at_least[listed]
        return cls(label, cut, hits, predicted, starts, ranks.positives)

    def f_beta(self, beta: float = 1.0) -> np.ndarray:
        return (1 + beta**2) * self.hits / np.maximum(beta**2 * self.positives[self.label] + self.predicted, 1e-12)

    def best(self, merit: np.ndarray) -> np.ndarray:
        """Return [labels] the index of each label's candidate with the most merit. A tie goes to the highest cut."""
        is_best = merit >= np.maximum.reduceat(merit, self.starts[:-1])[self.label] - 1e-12
        return np.minimum.reduceat(np.where(is_best, np.arange(len(merit)), len(merit)), self.starts[:-1])


def ranked_entries(held_out: HeldOut, order: np.ndarray) -> Iterator[tuple[np.ndarray, ...]]:
    """Yield the known entries, by label in the given `order` and then from the highest score down, a part at a time.

    A part has its labels' places in `order`, where each one's entries start and the last one's end, and the entries'
    scores and truth. A label without an entry is left out.
    """
    known = ~np.isnan(held_out.truth)
    cells = (held_out.scored.labels[known], np.arange(known.sum()))
    # As a sparse matrix, the entries are grouped by label without a sort.
    by_label = sparse.csr_array((np.ones(len(cells[1]), bool), cells), shape=(len(order), len(cells[1])))[order]
    scores, positive = held_out.scores[known][by_label.indices], held_out.truth[known][by_label.indices] > 0
    turns = np.flatnonzero(np.diff(by_label.indptr))
    for part in np.split(turns, np.flatnonzero(np.diff(by_label.indptr[turns] // _ENTRIES_AT_ONCE)) + 1):
        if len(part):
            starts = by_label.indptr[np.append(part, part[-1] + 1)]
            span = slice(starts[0], starts[-1])
            falling = np.argsort(-scores[span])
            place = np.repeat(np.arange(len(part), dtype=np.int16), np.diff(starts))
            entries = falling[np.argsort(place[falling], kind="stable")]
            yield part, starts - starts[0], scores[span][entries], positive[span][entries]
