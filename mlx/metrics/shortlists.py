"""Ranks and counts when each row keeps only its highest scores, so that no rows x labels matrix exists."""

import numpy as np
from scipy import sparse

from mlx.metrics.ranks import Ranks
from mlx.metrics.sets import Counts


class Shortlists:
    """Like `Cells`, with every label that a row does not list tied below all that it does.

    Args:
        matrix: [rows, labels] truth, with NaN stored for unknown.
        scores, columns: [rows, listed] each row's scores, and the labels that they belong to.
    """

    def __init__(self, matrix: sparse.csr_array, scores: np.ndarray, columns: np.ndarray) -> None:
        self.shape = matrix.shape
        stored, truth = matrix.tocoo(), listed_truth(matrix, columns)
        self.listed = ~np.isnan(truth)
        rows, labels = self.listed.nonzero()[0], columns[self.listed]
        missed, unknown = stored.data > 0, np.isnan(stored.data)
        missed[missed] = (columns[stored.row[missed]] != stored.col[missed, None]).all(axis=1)
        # The listed cells that are known, then the positives that were not listed.
        self.places = np.append(rows, stored.row[missed]), np.append(labels, stored.col[missed])
        self.scores = np.append(scores[self.listed], np.full(missed.sum(), -np.inf, scores.dtype))
        self.positive = np.append(truth[self.listed] > 0, np.ones(missed.sum(), bool))
        self.known = [
            self.shape[1 - side] - np.bincount(stored.coords[side][unknown], minlength=self.shape[side])
            for side in (0, 1)
        ]

    def by_row(self) -> Ranks:
        return self._rank(self.places[0], self.known[0])

    def by_label(self) -> Ranks:
        return self._rank(self.places[1], self.known[1])

    def pooled(self) -> Ranks:
        return self._rank(np.zeros_like(self.places[0]), self.known[0].sum(keepdims=True))

    def counts(self, axis: int, chosen: np.ndarray) -> Counts:
        """Summed along an axis of [rows, labels]; `chosen` is shaped like the scores."""
        place, known = self.places[1 - axis], self.known[1 - axis]
        chosen = np.append(chosen[self.listed], np.zeros(len(place) - self.listed.sum(), bool))
        hits, predicted, positives = (
            np.bincount(place[mask], minlength=len(known)) for mask in (chosen & self.positive, chosen, self.positive)
        )
        return Counts(hits, predicted, positives, known)

    def _rank(self, row: np.ndarray, known: np.ndarray) -> Ranks:
        order = np.lexsort((self.scores, row))
        row, score, positive = row[order], self.scores[order], self.positive[order]
        sizes = np.bincount(row, minlength=len(known))
        ends = np.cumsum(sizes)
        opens_tie = np.append(True, (row[1:] != row[:-1]) | (score[1:] != score[:-1]))[: len(row)]
        edges, tie = np.append(np.flatnonzero(opens_tie), len(row)), (np.cumsum(opens_tie) - 1)[positive]
        hit_row, first, past = row[positive], edges[tie], edges[tie + 1]
        positives_before = np.append(0, np.cumsum(positive))
        return Ranks(
            row=hit_row,
            label=self.places[1][order][positive],
            score=score[positive],
            above=ends[hit_row] - past,
            at_least=np.where(np.isinf(score[positive]), known[hit_row], ends[hit_row] - first),
            positives_above=positives_before[ends[hit_row]] - positives_before[past],
            positives_at_least=positives_before[ends[hit_row]] - positives_before[first],
            next_lower=np.where(first > (ends - sizes)[hit_row], score[first - 1], -np.inf),
            known=known,
            positives=np.bincount(hit_row, minlength=len(known)),
            top=np.where(sizes > 0, np.append(score, -np.inf)[ends - 1], -np.inf),
        )


def listed_truth(matrix: sparse.csr_array, columns: np.ndarray) -> np.ndarray:
    """Return [rows, listed] the truth of the labels in `columns`."""
    rows = np.repeat(np.arange(len(columns)), columns.shape[1])
    return np.asarray(matrix[rows, columns.ravel()]).reshape(columns.shape)
