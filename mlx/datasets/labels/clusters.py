"""Balanced clusters of labels whose rows are alike, which are the leaves of a label tree."""

from itertools import pairwise

import numpy as np
from scipy import sparse

from mlx.base.compiled import compiled, csr_arrays
from mlx.datasets.labels import Labels

_MOST_ROUNDS, _LEAST_GAIN = 12, 1e-3
_LEAST_CENTROID_VALUE = 0.02


def label_slots(labels: Labels, inputs: sparse.csr_array | np.ndarray, halvings: int, seed: int) -> np.ndarray:
    """Halve the labels again and again, by spherical 2-means on the mean of each one's `inputs` [rows, columns].

    Prabhu et al., "Parabel" (WWW 2018). Departures: a mean's small values are dropped, and so is a label's own part
    in the centre that it is compared with.

    Returns:
        [2 ** halvings, labels of a cluster], filled up with -1. Neighbouring clusters were parted last.
    """
    order, edges = np.random.default_rng(seed).permutation(len(labels.names)), np.array([0, len(labels.names)])
    if halvings:
        vectors, centres = csr_arrays(_centroids(labels, inputs)), np.zeros((inputs.shape[1], 2), np.float32)
    for _ in range(halvings):
        for start, end in pairwise(edges.tolist()):
            cluster, before = order[start:end], 0.0
            for _ in range(_MOST_ROUNDS):
                margins, coherence = _margins_between_halves(*vectors, cluster, centres)
                cluster[:] = cluster[np.argsort(margins, kind="stable")]
                if abs(coherence - before) < _LEAST_GAIN * coherence:
                    break
                before = coherence
        edges = np.sort(np.append(edges, (edges[:-1] + edges[1:]) // 2))
    places = edges[:-1, None] + np.arange(np.diff(edges).max())
    return np.where(places < edges[1:, None], order[places.clip(max=len(order) - 1)], -1)


def _centroids(labels: Labels, inputs: sparse.csr_array | np.ndarray) -> sparse.csr_array:
    """[labels, columns] at length 1. Dense vectors lose their mean first, which would make all labels alike."""
    centred = inputs if sparse.issparse(inputs) else inputs - inputs.mean(axis=0)
    centroids = sparse.csr_array(sparse.csr_array(labels.positive.T, dtype=np.float32) @ centred)
    for _ in range(2):
        lengths = np.sqrt(centroids.power(2).sum(axis=1)).clip(min=1e-12)
        centroids.data /= np.repeat(lengths, np.diff(centroids.indptr))
        centroids.data[np.abs(centroids.data) < _LEAST_CENTROID_VALUE] = 0
        centroids.eliminate_zeros()
    return centroids


@compiled
def _margins_between_halves(
    offsets: np.ndarray, columns: np.ndarray, values: np.ndarray, labels: np.ndarray, centres: np.ndarray
) -> tuple[np.ndarray, float]:
    """Return how much nearer each of `labels` is to their second half than to their first, and the halves' coherence.

    Args:
        offsets, columns, values: Each label's vector of length 1, as in CSR.
        centres: [width, 2] zeros to work in, which are left so.
    """
    half, lengths, margins = len(labels) // 2, np.zeros(2), np.zeros(len(labels))
    for place, label in enumerate(labels):
        side, growth = int(place >= half), np.float32(0)
        for cell in range(np.uint64(offsets[label]), np.uint64(offsets[label + 1])):
            column, value = np.uint32(columns[cell]), values[cell]
            growth += value * (np.float32(2) * centres[column, side] + value)
            centres[column, side] += value
        lengths[side] += growth
    first, second = (lengths[0] + 1e-12) ** 0.5, (lengths[1] + 1e-12) ** 0.5
    for place, label in enumerate(labels):
        to_first = to_second = np.float32(0)
        for cell in range(np.uint64(offsets[label]), np.uint64(offsets[label + 1])):
            to_first += values[cell] * centres[np.uint32(columns[cell]), 0]
            to_second += values[cell] * centres[np.uint32(columns[cell]), 1]
        # Take a label's contribution out of its centre, or it would stay in the half that it started in.
        self_part = (offsets[label + 1] > offsets[label]) * (1 / second if place >= half else -1 / first)
        margins[place] = to_second / second - to_first / first - self_part
    for place, label in enumerate(labels):
        for cell in range(np.uint64(offsets[label]), np.uint64(offsets[label + 1])):
            centres[np.uint32(columns[cell]), int(place >= half)] = 0
    return margins, first + second
