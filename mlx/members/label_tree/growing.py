"""Growing a label tree: clustering the labels, and fitting the classifiers at its nodes."""

import math
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import torch
from scipy import sparse

from mlx.base.compiled import csr_arrays
from mlx.datasets import Labels
from mlx.datasets.labels.clusters import label_slots
from mlx.members.label_tree.classifiers import fit_classifiers
from mlx.members.label_tree.tree import UNTRAINED_BIAS, Layer, Tree

_MOST_HALVINGS_A_LAYER = 4
_VECTOR_LENGTH = 8  # The solver is several times slower on a number of children that is no multiple of it.

_Problem = Callable[[], tuple[np.ndarray, np.ndarray]]


class Growth(NamedTuple):
    leaf_size: int
    cost: float
    least_weight: float
    passes: int


class _Node(NamedTuple):
    """The weights that are kept: `counts` of them for each of the sorted `columns`."""

    columns: np.ndarray
    counts: np.ndarray
    child: np.ndarray
    weight: np.ndarray
    bias: np.ndarray


def grow(
    inputs: sparse.csr_array,
    labels: Labels,
    weights: np.ndarray,
    growth: Growth,
    seed: int,
    progress: Callable[[int, int], None],
    start: Tree | None = None,
) -> Tree:
    """Return a tree for inputs [rows, columns]. A node's classifiers train on the rows that have a label below it.

    With a `start` of the same labels and columns, it has that tree's clusters, and its weights stay near that tree's.
    """
    start = start or _untrained(inputs, labels, growth.leaf_size, seed)
    arities, layers, done = [layer.bias.shape[1] for layer in start.layers], [], 0
    slot_of_label = np.argsort(start.slots.numpy())[-len(labels.names) :]
    total = int(np.cumprod([1, *arities[:-1]]).sum())
    with ThreadPoolExecutor(torch.get_num_threads()) as threads:
        for depth, arity in enumerate(arities):
            child_of_label = slot_of_label // math.prod(arities[depth + 1 :])
            nodes = _nodes(labels, child_of_label, math.prod(arities[:depth]), arity)
            fitted, priors = [], _split(start.layers[depth], inputs.shape[1])
            for node in threads.map(partial(_fit_node, inputs, weights, growth, seed), nodes, priors):
                fitted.append(node)
                progress(done := done + 1, total)
            layers.append(_layer(fitted, inputs.shape[1]))
    return Tree(layers, start.slots)


def _untrained(inputs: sparse.csr_array, labels: Labels, leaf_size: int, seed: int) -> Tree:
    halvings = max(0, math.ceil(math.log2(len(labels.names) / leaf_size)))
    slots = label_slots(labels, inputs, halvings, seed)
    inner = np.array_split(np.arange(halvings), -(-halvings // _MOST_HALVINGS_A_LAYER)) if halvings else []
    arities, none = [*(2 ** len(part) for part in inner), slots.shape[1]], torch.empty(0, dtype=torch.long)
    biases = (torch.full((math.prod(arities[:depth]), arity), UNTRAINED_BIAS) for depth, arity in enumerate(arities))
    layers = [Layer(none, torch.tensor([0]), none, none, bias) for bias in biases]
    return Tree(layers, torch.from_numpy(slots.ravel()))


def _nodes(labels: Labels, child_of_label: np.ndarray, count: int, arity: int) -> Iterator[_Problem]:
    """Yield for each node a function that gives its rows, and its children's signs [rows, children].

    A child is left out for a row where it has an unknown label and no positive one. Where that would take most of a
    cluster's negatives, as if every row has unknown cells, it is left out only where most of its labels are unknown.
    """
    membership = sparse.csr_array(
        (np.ones(len(child_of_label), np.float32), (np.arange(len(child_of_label)), child_of_label)),
        shape=(len(child_of_label), count * arity),
    )
    positive, unknown = (sparse.csr_array((cells @ membership).T) for cells in (labels.positive, labels.unknown))
    sizes = np.bincount(child_of_label, minlength=count * arity).reshape(count, arity)

    def problem(node: int) -> tuple[np.ndarray, np.ndarray]:
        yes, unsure = (cells[node * arity : (node + 1) * arity].tocoo() for cells in (positive, unknown))
        rows = np.unique(yes.col) if count > 1 else np.arange(len(labels))
        signs, is_here = np.full((len(rows), arity), -1, np.int8), np.isin(unsure.col, rows)
        is_starved = 2 * np.bincount(unsure.row[is_here], minlength=arity) > len(rows)
        is_here &= ~is_starved[unsure.row] | (2 * unsure.data > sizes[node, unsure.row])
        signs[np.searchsorted(rows, unsure.col[is_here]), unsure.row[is_here]] = 0
        signs[np.searchsorted(rows, yes.col), yes.row] = 1
        return rows, signs

    return (partial(problem, node) for node in range(count))


def _fit_node(
    inputs: sparse.csr_array, row_weights: np.ndarray, growth: Growth, seed: int, problem: _Problem, prior: _Node
) -> _Node:
    rows, signs = problem()
    offsets, columns, values = csr_arrays(inputs[rows])
    used, places = _renumbered(inputs.shape[1], columns, prior.columns)
    children, signs = signs.shape[1], np.pad(signs, [(0, 0), (0, -signs.shape[1] % _VECTOR_LENGTH)])
    weights, random = np.zeros((len(used) + 1, signs.shape[1]), np.float32), np.random.default_rng(seed)
    weights[places[prior.columns].repeat(prior.counts), prior.child], weights[-1, :children] = prior.weight, prior.bias
    orders = np.concatenate([random.permutation(len(rows)) for _ in range(growth.passes)])
    fit_classifiers(offsets, places[columns], values, signs, growth.cost * row_weights[rows], orders, weights)
    kept = np.flatnonzero((weights[:-1] > growth.least_weight) | (weights[:-1] < -growth.least_weight))
    place, child = np.divmod(kept, signs.shape[1])
    counts = np.bincount(place, minlength=len(used))
    entries = child.astype(np.int16), weights.ravel()[kept].astype(np.float16)
    return _Node(used[counts > 0], counts[counts > 0], *entries, weights[-1, :children].copy())


def _renumbered(width: int, *columns: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The columns that occur, and each one's place among them, [width]. It is `np.unique` without the sorting."""
    is_used, places = np.zeros(width, bool), np.empty(width, np.int32)
    for part in columns:
        is_used[part] = True
    used = np.flatnonzero(is_used)
    places[used] = np.arange(len(used))
    return used, places


def _split(layer: Layer, width: int) -> Iterator[_Node]:
    """Yield a layer's nodes. It is the inverse of `_layer`."""
    keys, starts, child, weight, bias = (buffer.numpy() for buffer in layer.state_dict().values())
    for node, (first, end) in enumerate(pairwise(np.searchsorted(keys, np.arange(len(bias) + 1) * width))):
        entries, counts = slice(starts[first], starts[end]), np.diff(starts[first : end + 1])
        yield _Node(keys[first:end] % width, counts, child[entries], weight[entries], bias[node])


def _layer(nodes: list[_Node], width: int) -> Layer:
    columns, counts, children, weights, biases = zip(*nodes, strict=True)
    keys = np.concatenate([used + node * width for node, used in enumerate(columns)])
    starts = np.cumsum(np.concatenate([[0], *counts]))
    parts = (keys, starts, np.concatenate(children), np.concatenate(weights), np.stack(biases))
    return Layer(*map(torch.from_numpy, parts))
