"""Adapting a saved label tree to the labels and the columns of a run that starts from it."""

import math

import numpy as np
import torch
from scipy import sparse

from mlx.base.label_map import LabelMap
from mlx.datasets import Labels
from mlx.encoders.matrices import Matrix
from mlx.encoders.scaling import unit_rows
from mlx.members.label_tree.tree import UNTRAINED_BIAS, Layer, Tree

_ROOM = 1.25  # Slots for each label, so that most new ones fit into the leaf that suits them.
_BEAM = 4


def inherited(saved: Tree, width: int, shared: LabelMap, inputs: sparse.csr_array, labels: Labels) -> Tree:
    """Return the tree with the same clusters and weights, and with each new label untrained in the nearest leaf.

    Args:
        width: The number of columns that it was grown on, which are the first of `inputs` [rows, columns].
    """
    *inner, last = (_widened(layer, width, inputs.shape[1]) for layer in saved.layers)
    renumbered = np.full(len(saved.slots) + 1, -1)  # Its last entry is that of an empty slot.
    renumbered[shared.old] = shared.new
    slots = renumbered[saved.slots].reshape(last.bias.shape)

    is_kept = torch.from_numpy(slots >= 0)
    leaf_of_entry = (last.keys // inputs.shape[1]).repeat_interleave(last.starts.diff())
    weight, bias = last.weight * is_kept[leaf_of_entry, last.child.long()], last.bias.where(is_kept, UNTRAINED_BIAS)
    if len(new := np.delete(np.arange(len(labels.names)), shared.new)):
        extra = max(math.ceil(_ROOM * len(labels.names) / len(slots)) - slots.shape[1], 0)
        slots = np.pad(slots, [(0, 0), (0, extra)], constant_values=-1)
        bias = torch.nn.functional.pad(bias, (0, extra), value=UNTRAINED_BIAS)
        means = unit_rows(sparse.csr_array(labels.positive[:, new].T @ inputs))
        slots.flat[_free_slots(slots, _nearest_leaves(inner, len(slots), means))] = new
    return Tree([*inner, Layer(last.keys, last.starts, last.child, weight, bias)], torch.from_numpy(slots.ravel()))


def _widened(layer: Layer, old_width: int, width: int) -> Layer:
    keys = layer.keys // old_width * width + layer.keys % old_width
    return Layer(keys, layer.starts, layer.child, layer.weight, layer.bias)


def _nearest_leaves(inner: list[Layer], leaves: int, vectors: sparse.csr_array) -> np.ndarray:
    batch = Matrix(vectors).batch(np.arange(vectors.shape[0]))
    return Tree(inner, torch.arange(leaves))(batch, vectors.shape[1], _BEAM, 1, 1.0, 1.0)[1][:, 0].numpy()


def _free_slots(slots: np.ndarray, leaves: np.ndarray) -> np.ndarray:
    """A free one of `slots` [leaves, children] for each of `leaves`. A full leaf overflows into its neighbours."""
    free, order, turns = np.flatnonzero(slots < 0), np.argsort(leaves, kind="stable"), np.arange(len(leaves))
    firsts = np.searchsorted(free, leaves[order] * slots.shape[1])
    places = np.maximum.accumulate(firsts - turns).clip(max=len(free) - len(leaves)) + turns
    return free[places][np.argsort(order)]
