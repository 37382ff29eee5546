"""The parts in which held-out rows are judged, so that none is judged by a decider that was fitted on it."""

import numpy as np

from mlx.calibration.held_out import HeldOut
from mlx.datasets import Dataset
from mlx.datasets.splits import stratify_by_rarest

_PARTS_UP_TO_CELLS = {10: 20_000, 5: 200_000}  # Beyond those, half of the rows are enough to fit on.


def parts_of(
    held_out: HeldOut, fold_of_row: np.ndarray, units: np.ndarray | None = None, keeps_folds: bool = False
) -> np.ndarray:
    """Return [held-out rows] the part that each is judged in, or -1 for a row that is only fitted on.

    The validation file's rows are judged if there are any, and otherwise the training rows that have a fold.

    Args:
        units: For each judged row, what it must share its part with.
        keeps_folds: The parts are the folds, if there are several. Blocks of time must stay so. Stratified folds would
            flatter, since each has the very label frequencies that the others are fitted to.
    """
    folds, first = fold_of_row[fold_of_row >= 0], int(np.count_nonzero(fold_of_row >= 0))
    first = first if first < len(held_out.scores) else 0
    if keeps_folds and not first and folds.any():
        return folds
    labels = held_out.labels[first:]
    count = next((parts for parts, most in _PARTS_UP_TO_CELLS.items() if held_out.scores.size <= most), 2)
    count = min(count, len(labels) if units is None else len(np.unique(units)))
    return np.append(np.full(first, -1), stratify_by_rarest(labels, [1 / count] * count, 0, units))


def parts_of_run(held_out: HeldOut, fold_of_row: np.ndarray, train: Dataset, val: Dataset | None) -> np.ndarray:
    """Return `parts_of` the rows that a run holds out."""
    return parts_of(held_out, fold_of_row, val.units if val else train.units[fold_of_row >= 0], train.dates is not None)
