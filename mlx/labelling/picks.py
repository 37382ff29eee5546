"""Which rows, or which cells, are most worth labelling next."""

import heapq
from collections.abc import Callable, Iterator
from itertools import islice
from typing import NamedTuple

import numpy as np
import torch
from scipy.special import entr
from torch.nn import functional as F

from mlx.datasets import Dataset
from mlx.datasets.labels.given import given_of
from mlx.encoders.known_vectors import KnownVectors
from mlx.metrics.shortlists import listed_truth
from mlx.model import Model

_LEAST_CANDIDATES = 4000

Progress = Callable[[str, int, int], None]  # What is being done, how much of it is, and how much there is.


class Picks(NamedTuple):
    """In the order picked. `labels` is -1 where a whole row was picked."""

    rows: np.ndarray
    labels: np.ndarray
    worth: np.ndarray

    def take(self, places: np.ndarray) -> "Picks":
        return Picks(*(part[places] for part in self))

    def best(self, count: int) -> "Picks":
        return self.take(np.argsort(-self.worth, kind="stable")[:count])


def suggest(model: Model, dataset: Dataset, count: int, cells: bool = False, progress: Progress | None = None) -> Picks:
    """Pick among the unknown cells, or the rows that have one. Without labels, every cell of `dataset` is unknown.

    A cell is worth its entropy (Lewis and Gale, SIGIR 1994), more for a rare label, and a row the sum of its cells.
    The picks cover as much of that worth as they can, each one covering the candidates that resemble it. Simply taking
    the highest worth would ask about outliers and near copies, which does worse than random picks.
    """
    most = max(_LEAST_CANDIDATES, 2 * count)
    candidates = Picks(np.empty(0, int), np.empty(0, int), np.empty(0))
    known = KnownVectors([model.folder.resolve().parent] if model.folder else [])
    for rows_done, found in zip(model.row_chunks(len(dataset)), _candidates(model, dataset, cells, known), strict=True):
        if progress:
            progress("scoring rows", min(rows_done.stop, len(dataset)), len(dataset))
        candidates = Picks(*map(np.concatenate, zip(candidates, found, strict=True))).best(most)
    if not len(candidates.rows):
        return candidates
    rows, place = np.unique(candidates.rows, return_inverse=True)
    inputs = dataset.inputs[rows]
    prediction, vectors = (None, model.embed(inputs)) if model.embeds else model.scored_with(known, inputs)
    features = torch.from_numpy(prediction.logits if prediction and vectors is None else vectors)
    directions = F.normalize(features - features.mean(dim=0))

    def reach(pick: int) -> np.ndarray:
        likeness = (directions @ directions[place[pick]]).clamp(min=0).square().numpy()[place]
        likeness[pick] = 1
        return candidates.worth * likeness * (candidates.labels == candidates.labels[pick])

    return candidates.take(np.fromiter(islice(_covering(reach, len(place)), count), int))


def _covering(reach: Callable[[int], np.ndarray], candidates: int) -> Iterator[int]:
    """Yield picks by lazy greedy facility location. Gains only shrink, so only the queue's first is recomputed."""
    covered, queue = np.zeros(candidates), [(-np.inf, pick) for pick in range(candidates)]
    while queue:
        reached = reach(pick := heapq.heappop(queue)[1])
        gain = np.maximum(reached - covered, 0).sum()
        if queue and gain < -queue[0][0]:
            heapq.heappush(queue, (-gain, pick))
        else:
            covered = np.maximum(covered, reached)
            yield pick


def _candidates(model: Model, dataset: Dataset, cells: bool, known: KnownVectors) -> Iterator[Picks]:
    rarity = (np.array(model.support.positives) + 1.0) ** -0.5
    for rows in model.row_chunks(len(dataset)):
        if dataset.labels is None or model.shortlists:
            chunk = model.scored_with(known, dataset.inputs[rows])[0]
        else:  # A cell that the row's known ones give away is not worth a question.
            chunk = model.prediction(dataset.inputs[rows], given_of(dataset.labels[rows].dense(), model.label_space))
        unknown = np.ones_like(chunk.chosen)
        if dataset.labels is not None:
            unknown = np.isnan(listed_truth(dataset.labels.matrix[rows], chunk.labels))
        probabilities = chunk.probabilities
        worth = (entr(probabilities) + entr(1 - probabilities)) * rarity[chunk.labels] * unknown
        if cells:
            open_rows, places = np.nonzero(unknown)
            yield Picks(rows.start + open_rows, chunk.labels[open_rows, places], worth[open_rows, places])
        else:
            open_rows = np.flatnonzero(unknown.any(axis=1))
            yield Picks(rows.start + open_rows, np.full(len(open_rows), -1), worth[open_rows].sum(axis=1))
