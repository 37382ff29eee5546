"""Centres of a few similar rows each, which a member keeps in place of the rows, so that a model gives none away."""

from collections.abc import Iterator

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

_ROWS_AT_ONCE = 4096


def squared_distances(rows: Tensor, landmarks: Tensor) -> Tensor:
    """[rows, landmarks]."""
    squares = rows.square().sum(dim=1, keepdim=True) + landmarks.square().sum(dim=1)
    return (squares - 2 * rows @ landmarks.T).clamp(min=0)


def groups_of_neighbours(vectors: Tensor, size: int) -> sparse.csr_array:
    """Return [groups, rows] 0/1, with each row in one group of at least `size` near ones, if there are so many.

    This is microaggregation (Domingo-Ferrer and Mateo-Sanz, 2002): the outermost rows pick their partners first.
    """
    rows = np.arange(len(vectors))
    group_of_row, count = rows.copy(), 0
    for region in _regions(vectors, rows) if size > 1 else ():
        groups = _grouped(vectors[region], size)
        group_of_row[region], count = count + groups, count + groups.max() + 1
    return sparse.csr_array((np.ones(len(rows), np.float32), (group_of_row, rows)))


def centres(groups: sparse.csr_array, vectors: Tensor) -> Tensor:
    """Return each group's mean, [groups, columns]."""
    return torch.from_numpy(groups @ vectors.numpy() / groups.sum(axis=1)[:, None])


def _regions(vectors: Tensor, rows: np.ndarray) -> Iterator[np.ndarray]:
    """Halves the rows across their widest direction, until all the distances within a part fit in memory."""
    if len(rows) <= _ROWS_AT_ONCE:
        yield rows
        return
    centred = vectors[rows] - vectors[rows].mean(dim=0)
    along = centred @ centred[0]
    for _ in range(8):
        along = centred @ torch.nn.functional.normalize(along @ centred, dim=0)
    for half in np.array_split(rows[along.argsort(stable=True).numpy()], 2):
        yield from _regions(vectors, half)


def _grouped(vectors: Tensor, size: int) -> np.ndarray:
    distances = squared_distances(vectors, vectors).fill_diagonal_(-1).numpy()
    group_of_row, count = np.full(len(vectors), -1), 0
    for row in np.argsort(-distances.mean(axis=1), kind="stable"):
        if group_of_row[row] < 0 and len(free := np.flatnonzero(group_of_row < 0)) >= size:
            group_of_row[free[np.argpartition(distances[row, free], size - 1)[:size]]], count = count, count + 1
    placed, left = np.flatnonzero(group_of_row >= 0), np.flatnonzero(group_of_row < 0)
    group_of_row[left] = group_of_row[placed[distances[np.ix_(left, placed)].argmin(axis=1)]] if count else 0
    return group_of_row
