"""Seeded, iteratively stratified splits."""

from collections.abc import Sequence
from itertools import islice
from operator import add

import numpy as np
from scipy import sparse

from mlx.datasets.labels import Labels, row_cells
from mlx.errors import require


def stratify(labels: Labels, shares: Sequence[float], seed: int, groups: np.ndarray | None = None) -> np.ndarray:
    """Assign each row to a part, so that every part gets its share of each label's positives.

    Sechidis, Tsoumakas and Vlahavas, "On the Stratification of Multi-label Data" (ECML 2011). Departures: labels
    are visited in one fixed order, rarest first; the unit that is placed may be a whole group of rows; and a part that
    is overfull takes no more, or a long tail of rare labels would draw every row into the largest.

    Returns:
        [rows] indices into `shares`. No part is empty.
    """
    unit_of_row = np.arange(len(labels)) if groups is None else np.unique(groups, return_inverse=True)[1]
    sizes = np.bincount(unit_of_row)
    what = "rows" if groups is None else "groups"
    require(len(sizes) >= len(shares), f"{len(sizes)} {what} cannot be split into {len(shares)} parts")
    membership = sparse.csr_array((np.ones(len(labels)), (unit_of_row, np.arange(len(labels)))))
    counts = sparse.csr_array(membership @ labels.positive)
    totals, by_label = counts.sum(axis=0), counts.tocsc()

    random = np.random.default_rng(seed)
    # Units are placed one by one, for which Python's lists are several times faster than NumPy's arrays.
    wanted = np.outer(totals, shares).tolist()
    room = (len(labels) * np.asarray(shares) + random.random(len(shares)) / 2).tolist()  # The noise only breaks ties.
    tie_weight, slack = 1e-3 / len(labels), 0.1 * min(shares) * len(labels)
    appeal = [tie_weight * own for own in room]
    part_of_unit = np.full(len(sizes), -1)

    def place(units: np.ndarray, need: list[float]) -> None:
        units = random.permutation(units[part_of_unit[units] < 0])
        units, parts = units[np.argsort(-sizes[units], kind="stable")], []
        if not len(units):
            return
        offsets, columns, values = row_cells(counts, units)
        cells = zip(columns.tolist(), values.tolist(), strict=True)
        for size, length in zip(sizes[units].tolist(), np.diff(offsets).tolist(), strict=True):
            merits = list(map(add, need, appeal))
            parts.append(part := merits.index(max(merits)))
            for label, count in islice(cells, length):
                wanted[label][part] -= count
            room[part] -= size
            appeal[part] = tie_weight * room[part] if room[part] > -slack else -np.inf
        part_of_unit[units] = parts

    for label in np.argsort(totals, kind="stable"):
        place(by_label.indices[by_label.indptr[label] : by_label.indptr[label + 1]], wanted[label])
    place(np.arange(len(sizes)), room)

    for part in np.setdiff1d(np.arange(len(shares)), part_of_unit):  # Tiny sets can leave a part without a unit.
        donors = np.flatnonzero(part_of_unit == np.bincount(part_of_unit).argmax())
        part_of_unit[donors[sizes[donors].argmin()]] = part
    return part_of_unit[unit_of_row]
