"""Which rows, or which cells, are most worth labelling next."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy.special import entr
from torch.nn import functional as F

from mlx.datasets import Dataset
from mlx.metrics.shortlists import listed_truth
from mlx.model import Model

_CANDIDATES_FOR_EACH_PICK = 5
_RARITY = 0.5
_CROWDING = 1.0


class Picks(NamedTuple):
    """In the order picked. `labels` is -1 where a whole row was picked."""

    rows: np.ndarray
    labels: np.ndarray
    worth: np.ndarray

    def take(self, places: np.ndarray) -> "Picks":
        return Picks(*(part[places] for part in self))

    def best(self, count: int) -> "Picks":
        return self.take(np.argsort(-self.worth, kind="stable")[:count])


def suggest(model: Model, dataset: Dataset, count: int, cells: bool = False) -> Picks:
    """Pick among the unknown cells, or the rows that have one. Without labels, every cell of `dataset` is unknown.

    A cell is worth its entropy (Lewis and Gale, SIGIR 1994), more for a rare label, and a row the sum of its cells.
    Each pick then lowers the worth of the candidates that resemble it, so that a batch does not ask one question twice.
    """
    most = _CANDIDATES_FOR_EACH_PICK * count
    candidates = Picks(np.empty(0, int), np.empty(0, int), np.empty(0))
    for found in _candidates(model, dataset, cells):
        candidates = Picks(*map(np.concatenate, zip(candidates, found, strict=True))).best(most)
    if not len(candidates.rows):
        return candidates
    rows, place = np.unique(candidates.rows, return_inverse=True)
    features = model.network.pooled(model.encoder.prepare(dataset.inputs[rows]), np.arange(len(rows)))
    directions, worth, picked = F.normalize(features - features.mean(dim=0)), candidates.worth.copy(), []
    for _ in range(min(count, len(worth))):
        picked.append(best := int(worth.argmax()))
        likeness = (directions @ directions[place[best]]).clamp(0, 1).square().numpy()[place]
        worth *= 1 - 0.999 * _CROWDING * likeness * (candidates.labels == candidates.labels[best])
        worth[best] = -np.inf
    return candidates.take(np.array(picked))


def _candidates(model: Model, dataset: Dataset, cells: bool) -> Iterator[Picks]:
    rarity = (np.array(model.support.positives) + 1.0) ** -_RARITY
    for rows, chunk in zip(model.row_chunks(len(dataset)), model.chunks(dataset.inputs), strict=True):
        unknown = np.ones_like(chunk.chosen)
        if dataset.labels is not None:
            unknown = np.isnan(listed_truth(dataset.labels.matrix[rows], chunk.labels))
        probabilities = chunk.probabilities
        worth = (entr(probabilities) + entr(1 - probabilities)) * rarity[chunk.labels] * unknown
        if cells:
            own, places = np.nonzero(unknown)
            yield Picks(rows.start + own, chunk.labels[own, places], worth[own, places])
        else:
            own = np.flatnonzero(unknown.any(axis=1))
            yield Picks(rows.start + own, np.full(len(own), -1), worth[own].sum(axis=1))
