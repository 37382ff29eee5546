"""Clustering the labels into a balanced tree, and fitting the classifiers at its nodes."""

import math
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import torch
from scipy import sparse

from mlx.datasets import Labels
from mlx.encoders.scaling import unit_rows
from mlx.members.label_tree import kernels
from mlx.members.label_tree.tree import Layer, Tree

_MOST_HALVINGS_A_LAYER = 4
_MOST_ROUNDS, _LEAST_GAIN = 12, 1e-3
_LEAST_CENTROID_VALUE = 0.02


class Growth(NamedTuple):
    leaf_size: int
    cost: float
    least_weight: float


def label_slots(centroids: sparse.csr_array, halvings: int, seed: int) -> np.ndarray:
    """Return [2 ** halvings, labels of a leaf] by balanced spherical 2-means, filled up with -1."""
    order, between = (
        np.random.default_rng(seed).permutation(centroids.shape[0]),
        np.zeros((2, centroids.shape[1]), np.float32),
    )
    edges, vectors = np.array([0, len(order)]), _arrays(centroids)
    for _ in range(halvings):
        for start, end in pairwise(edges.tolist()):
            labels, before = order[start:end], 0.0
            for _ in range(_MOST_ROUNDS):
                margins, coherence = kernels.margins_between_halves(*vectors, labels, between)
                labels[:] = labels[np.argsort(margins, kind="stable")]
                if abs(coherence - before) < _LEAST_GAIN * coherence:
                    break
                before = coherence
        edges = np.sort(np.append(edges, (edges[:-1] + edges[1:]) // 2))
    places = edges[:-1, None] + np.arange(np.diff(edges).max())
    return np.where(places < edges[1:, None], order[places.clip(max=len(order) - 1)], -1)


def grow(
    inputs: sparse.csr_array,
    labels: Labels,
    weights: np.ndarray,
    growth: Growth,
    seed: int,
    progress: Callable[[int, int], None],
) -> Tree:
    """Return a tree for inputs [rows, columns]. A node's classifiers train on the rows that have a label below it."""
    centroids = unit_rows(sparse.csr_array(labels.positive.T.astype(np.float32) @ inputs))
    centroids.data[np.abs(centroids.data) < _LEAST_CENTROID_VALUE] = 0
    centroids.eliminate_zeros()
    halvings = max(0, math.ceil(math.log2(len(labels.names) / growth.leaf_size)))
    slots = label_slots(unit_rows(centroids), halvings, seed)
    inner = np.array_split(np.arange(halvings), -(-halvings // _MOST_HALVINGS_A_LAYER)) if halvings else []
    arities, layers, done = [*(2 ** len(own) for own in inner), slots.shape[1]], [], 0
    slot_of_label = np.argsort(slots.ravel())[-len(labels.names) :]
    total = int(np.cumprod([1, *arities[:-1]]).sum())
    with ThreadPoolExecutor(torch.get_num_threads()) as threads:
        for depth, arity in enumerate(arities):
            child_of_label = slot_of_label // math.prod(arities[depth + 1 :])
            nodes = _nodes(labels, child_of_label, math.prod(arities[:depth]), arity)
            fitted = []
            for own in threads.map(lambda node: _fit_node(inputs, weights, growth, *node()), nodes):
                fitted.append(own)
                progress(done := done + 1, total)
            layers.append(_layer(fitted, inputs.shape[1]))
    return Tree(layers, torch.from_numpy(slots.ravel()))


def _nodes(
    labels: Labels, child_of_label: np.ndarray, count: int, arity: int
) -> Iterator[Callable[[], tuple[np.ndarray, np.ndarray]]]:
    """Yield for each node a function that gives its rows, and its children's signs [children, rows]."""
    membership = sparse.csr_array(
        (np.ones(len(child_of_label), np.float32), (np.arange(len(child_of_label)), child_of_label)),
        shape=(len(child_of_label), count * arity),
    )
    positive, unknown = (sparse.csr_array((own @ membership).T) for own in (labels.positive, labels.unknown))

    def problem(node: int) -> tuple[np.ndarray, np.ndarray]:
        yes, unsure = (own[node * arity : (node + 1) * arity].tocoo() for own in (positive, unknown))
        rows = np.unique(yes.col) if count > 1 else np.arange(len(labels))
        signs, is_here = np.full((arity, len(rows)), -1, np.int8), np.isin(unsure.col, rows)
        signs[unsure.row[is_here], np.searchsorted(rows, unsure.col[is_here])] = 0
        signs[yes.row, np.searchsorted(rows, yes.col)] = 1
        return rows, signs

    return (partial(problem, node) for node in range(count))


def _fit_node(
    inputs: sparse.csr_array, weights: np.ndarray, growth: Growth, rows: np.ndarray, signs: np.ndarray
) -> tuple[np.ndarray, ...]:
    """The weights that are kept, as columns, children and values in order of column; then the biases."""
    offsets, columns, values = _arrays(inputs[rows])
    used, local = np.unique(columns, return_inverse=True)
    found = kernels.fit_classifiers(
        offsets, local.astype(np.int32), values, len(used), signs, growth.cost * weights[rows]
    )
    child, place = np.nonzero(np.abs(found[:, :-1]) >= growth.least_weight)
    order = np.argsort(place, kind="stable")
    bias = np.where((signs > 0).any(axis=1), found[:, -1], np.minimum(found[:, -1], -1))
    return used[place[order]], child[order].astype(np.int16), found[child, place][order].astype(np.float16), bias


def _layer(nodes: list[tuple[np.ndarray, ...]], width: int) -> Layer:
    columns, children, values, biases = zip(*nodes, strict=True)
    keys = np.concatenate([own.astype(np.int64) + node * width for node, own in enumerate(columns)])
    starts = np.flatnonzero(np.diff(keys, prepend=-1))
    parts = (
        keys[starts],
        np.append(starts, len(keys)),
        np.concatenate(children),
        np.concatenate(values),
        np.stack(biases),
    )
    return Layer(*map(torch.from_numpy, parts))


def _arrays(matrix: sparse.csr_array) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Always of the same types, since Numba compiles anew for others."""
    return (
        matrix.indptr.astype(np.int64, copy=False),
        matrix.indices.astype(np.int32, copy=False),
        matrix.data.astype(np.float32, copy=False),
    )
