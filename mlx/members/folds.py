"""Which rows each fold model trains on, and which it is judged on."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from mlx.calibration import HeldOut, Scored
from mlx.datasets import Dataset, Labels
from mlx.datasets.leaks import split_units
from mlx.datasets.splits import stratify, stratify_by_rarest
from mlx.encoders import Prepared
from mlx.heads.base import has_many_labels
from mlx.members.cluster import score_together
from mlx.members.scorer import Scorer
from mlx.processes import from_all

MOST_VALIDATION_ROWS = 10_000  # Of a hold-out. More would only be taken from training and slow each epoch.


def assign_folds(
    train: Dataset, folds: int, val_size: float, has_val: bool, seed: int, is_current: bool = True
) -> np.ndarray:
    """Return [rows] the fold model that each row is held out from, or -1 for a row that every model trains on.

    Without `is_current` they are the folds of release 0.1, whose checkpoints do not hold theirs.
    """
    if folds == 1 and has_val:
        return np.full(len(train), -1)
    units = split_units(train, max(folds, 2)) if is_current else train.groups
    split = stratify_by_rarest if is_current and has_many_labels(len(train.truth.names)) else stratify
    if folds > 1:
        return split(train.truth, [1 / folds] * folds, seed, units)
    share = min(val_size, MOST_VALIDATION_ROWS / len(train))
    return split(train.truth, [1 - share, share], seed, units) - 1


@dataclass(frozen=True)
class Folds:
    """Prepared inputs with their labels.

    The held-out rows are the training rows that have a fold, in their own order, and then the validation file's.
    """

    count: int
    fold_of_row: np.ndarray
    inputs: Prepared
    labels: Labels
    val_inputs: Prepared | None = None
    val_labels: Labels | None = None
    weights: np.ndarray | None = None

    def training_weights(self, fold: int) -> np.ndarray | None:
        """Return the weights of a fold's training rows, with a mean of 1, or None if all rows count the same."""
        own = None if self.weights is None else self.weights[self.training_rows[fold]]
        return None if own is None else own / own.mean()

    @cached_property
    def training_rows(self) -> list[np.ndarray]:
        return [np.flatnonzero(self.fold_of_row != fold) for fold in range(self.count)]

    @cached_property
    def training_labels(self) -> list[Labels]:
        return [self.labels[rows] for rows in self.training_rows]

    @cached_property
    def held_out_labels(self) -> Labels:
        parts = [self.labels[np.flatnonzero(self.fold_of_row >= 0)], *([self.val_labels] if self.val_labels else [])]
        return Labels.joined(parts)

    def _blank_held_out_rows(self) -> np.ndarray:
        """Those whose input could not be read, which must count for nothing."""
        if self.inputs.skipped is None and (not self.val_inputs or self.val_inputs.skipped is None):
            return np.empty(0, int)
        own, *others = (
            np.zeros(len(part), bool) if part.skipped is None else part.skipped
            for part in filter(None, [self.inputs, self.val_inputs])
        )
        return np.flatnonzero(np.any(from_all(np.concatenate([own[self.fold_of_row >= 0], *others])), axis=0))

    def held_out(self, network: Scorer, decode: bool = False) -> HeldOut:
        """Score each training row by the model that never saw it, and the validation file by all of them."""
        parts = []
        if (self.fold_of_row >= 0).any():
            rows = [np.flatnonzero(self.fold_of_row == fold) for fold in range(self.count)]
            by_fold = [score_together(network, self.inputs, own, fold, decode) for fold, own in enumerate(rows)]
            parts.append(Scored.joined(by_fold)[np.argsort(np.concatenate(rows))])
        if self.val_inputs:
            parts.append(score_together(network, self.val_inputs, np.arange(len(self.val_inputs)), None, decode))
        return HeldOut(Scored.joined(parts), self.held_out_labels.without(self._blank_held_out_rows()))
