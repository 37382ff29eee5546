"""Seeded, iteratively stratified splits."""

from collections.abc import Sequence

import numpy as np
from scipy import sparse

from mlx.datasets.labels import Labels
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
    wanted = np.outer(totals, shares)
    room = len(labels) * np.asarray(shares) + random.random(len(shares)) / 2  # The noise only breaks ties.
    tie_weight, slack = 1e-3 / len(labels), 0.1 * min(shares) * len(labels)
    appeal = tie_weight * room
    part_of_unit = np.full(len(sizes), -1)

    def place(units: np.ndarray, need: np.ndarray) -> None:
        units = random.permutation(units[part_of_unit[units] < 0])
        for unit in units[np.argsort(-sizes[units], kind="stable")]:
            part = part_of_unit[unit] = (need + appeal).argmax()
            cells = slice(counts.indptr[unit], counts.indptr[unit + 1])
            wanted[counts.indices[cells], part] -= counts.data[cells]
            room[part] -= sizes[unit]
            appeal[part] = tie_weight * room[part] if room[part] > -slack else -np.inf

    for label in np.argsort(totals, kind="stable"):
        place(by_label.indices[by_label.indptr[label] : by_label.indptr[label + 1]], wanted[label])
    place(np.arange(len(sizes)), room)

    for part in np.setdiff1d(np.arange(len(shares)), part_of_unit):  # Tiny sets can leave a part without a unit.
        donors = np.flatnonzero(part_of_unit == np.bincount(part_of_unit).argmax())
        part_of_unit[donors[sizes[donors].argmin()]] = part
    return part_of_unit[unit_of_row]
