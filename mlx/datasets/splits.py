"""Seeded splits: iteratively stratified, or into blocks of time."""

from collections.abc import Sequence
from itertools import islice
from operator import add

import numpy as np
import pandas as pd
from scipy import sparse

from mlx.base.errors import require
from mlx.datasets.labels import Labels, row_cells


def stratify(labels: Labels, shares: Sequence[float], seed: int, groups: np.ndarray | None = None) -> np.ndarray:
    """Assign each row to a part, so that every part gets its share of each label's positives.

    Sechidis, Tsoumakas and Vlahavas, "On the Stratification of Multi-label Data" (ECML 2011). Departures: labels
    are visited in one fixed order, rarest first; the unit that is placed may be a whole group of rows; and a part that
    is overfull takes no more, or a long tail of rare labels would draw every row into the largest.

    Returns:
        [rows] indices into `shares`. No part is empty.
    """
    unit_of_row, sizes, counts = _units(labels, len(shares), groups)
    totals, by_label = counts.sum(axis=0), counts.tocsc()

    random = np.random.default_rng(seed)
    # Units are placed one by one, for which Python's lists are several times faster than NumPy's arrays.
    wanted = np.outer(totals, shares).tolist()
    room = (len(labels) * np.asarray(shares) + random.random(len(shares)) / 2).tolist()  # The noise only breaks ties.
    tie_weight, slack = 1e-3 / len(labels), 0.1 * min(shares) * len(labels)
    appeal = [tie_weight * space for space in room]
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
    return _without_empty_parts(part_of_unit, sizes, len(shares))[unit_of_row]


def stratify_by_rarest(
    labels: Labels, shares: Sequence[float], seed: int, groups: np.ndarray | None = None
) -> np.ndarray:
    """As `stratify`, for any number of labels: the rows are sorted by their rarest label, and dealt out in turn.

    Every row has the same chance of each part, so a hold-out has as many rare labels as new rows will.
    """
    unit_of_row, sizes, counts = _units(labels, len(shares), groups)
    random, totals = np.random.default_rng(seed), counts.sum(axis=0)
    rarity = np.argsort(np.lexsort((random.random(len(totals)), -totals))) + 1
    rarest = sparse.csr_array(counts.sign() * rarity).max(axis=1).toarray()
    order = np.lexsort((random.random(len(sizes)), rarest.ravel(), sizes))
    # Multiples of the golden ratio spread evenly over [0, 1) within any stretch of them.
    positions = (random.random() + np.argsort(order) * (5**0.5 - 1) / 2) % 1
    part_of_unit = np.searchsorted(np.cumsum(shares)[:-1], positions)
    return _without_empty_parts(part_of_unit, sizes, len(shares))[unit_of_row]


def _units(labels: Labels, parts: int, groups: np.ndarray | None) -> tuple[np.ndarray, np.ndarray, sparse.csr_array]:
    """What is placed as one: each row's unit, the units' sizes, and their positives [units, labels]."""
    unit_of_row = np.arange(len(labels)) if groups is None else np.unique(groups, return_inverse=True)[1]
    sizes = np.bincount(unit_of_row)
    what = "rows" if groups is None else "groups"
    require(len(sizes) >= parts, f"{len(sizes)} {what} cannot be split into {parts} parts")
    membership = sparse.csr_array((np.ones(len(labels)), (unit_of_row, np.arange(len(labels)))))
    return unit_of_row, sizes, sparse.csr_array(membership @ labels.positive)


def _without_empty_parts(part_of_unit: np.ndarray, sizes: np.ndarray, parts: int) -> np.ndarray:
    for part in np.setdiff1d(np.arange(parts), part_of_unit):
        donors = np.flatnonzero(part_of_unit == np.bincount(part_of_unit).argmax())
        part_of_unit[donors[sizes[donors].argmin()]] = part
    return part_of_unit


def by_time(dates: np.ndarray, shares: Sequence[float], seed: int, groups: np.ndarray) -> np.ndarray | None:
    """Assign the rows to blocks of time with about these shares, or return None if the dates are too few for that.

    Equal dates stay together, and so does a group, which goes by its middle date. Undated ones go anywhere.
    """
    unit_of_row = np.unique(groups, return_inverse=True)[1]
    middles = pd.Series(dates).groupby(unit_of_row).median().to_numpy(copy=True)
    if (is_missing := np.isnan(middles)).all():
        return None
    middles[is_missing] = np.random.default_rng(seed).choice(middles[~is_missing], is_missing.sum())
    _, moment, sizes = np.unique(middles[unit_of_row], return_inverse=True, return_counts=True)
    parts = np.searchsorted(np.cumsum(shares)[:-1], (np.cumsum(sizes) - sizes / 2) / len(dates))[moment]
    return parts if (np.bincount(parts, minlength=len(shares)) >= np.multiply(shares, len(dates) / 4)).all() else None
