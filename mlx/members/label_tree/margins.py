"""The margins of a label tree's classifiers, reading only the weights of a row's own columns at its own nodes."""

import numpy as np

from mlx.base.compiled import compiled

# Numba has no half precision, so a weight's bits are looked up here.
HALVES = np.arange(1 << 16, dtype=np.uint16).view(np.float16).astype(np.float32)


@compiled
def add_margins(
    inputs: tuple[np.ndarray, np.ndarray, np.ndarray],
    layer: tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray],
    halves: np.ndarray,
    width: int,
    nodes: np.ndarray,
    visits: np.ndarray,
    margins: np.ndarray,
) -> None:
    """Add to `margins` [rows, beam, children] the products of each row with the weights at its `nodes` [rows, beam].

    Args:
        inputs: The offsets, columns and values, as in CSR.
        layer: A `Layer`'s keys, starts, child, and the bits of its weight.
        visits: Flat places in `nodes`, in the order in which to take them.
    """
    (offsets, columns, values), (keys, starts, child, bits) = inputs, layer
    for visit in visits:
        row, place = divmod(visit, nodes.shape[1])
        first_key = nodes[row, place] * width
        low = _first_at_least(keys, first_key, 0, len(keys))
        high = _first_at_least(keys, first_key + width, 0, len(keys))
        for cell in range(offsets[row], offsets[row + 1]):
            found = _first_at_least(keys, first_key + columns[cell], low, high)
            if found < high and keys[found] == first_key + columns[cell]:
                for entry in range(starts[found], starts[found + 1]):
                    margins[row, place, child[entry]] += halves[bits[entry]] * values[cell]


@compiled
def _first_at_least(keys: np.ndarray, wanted: int, low: int, high: int) -> int:
    """A binary search without a branch to mispredict. `np.searchsorted` takes seconds to compile."""
    size = high - low
    while size > 1:
        half = size >> 1
        low, size = low + half * (keys[np.uint64(low + half - 1)] < wanted), size - half
    return low + (size > 0 and keys[np.uint64(low)] < wanted)
