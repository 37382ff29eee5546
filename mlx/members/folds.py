"""Which rows each fold model trains on, and which it is judged on."""

import logging
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from mlx.base.distributed import from_all
from mlx.calibration import HeldOut, Scored
from mlx.datasets import Dataset, Labels
from mlx.datasets.splits import by_time, stratify, stratify_by_rarest
from mlx.encoders import Prepared
from mlx.heads.base import has_many_labels
from mlx.members.scorer import Scorer
from mlx.members.torchrun import score_together

log = logging.getLogger(__name__)

MOST_VALIDATION_ROWS = 10_000  # Of a hold-out. More would only be taken from training and slow each epoch.


def assign_folds(train: Dataset, folds: int, val_size: float, has_val: bool, seed: int) -> np.ndarray:
    """Return [rows] the fold model that each row is held out from, or -1 for a row that every model trains on.

    Copies and groups stay together, dated rows go by blocks of time, and a row without a known label is never held out.
    """
    fold_of_row = np.full(len(train), -1)
    if folds == 1 and has_val:
        return fold_of_row
    rows = labelled_rows(train)
    share = min(val_size, MOST_VALIDATION_ROWS / len(rows))
    shares, units = [1 / folds] * folds if folds > 1 else [1 - share, share], train.units[rows]
    if copied := np.count_nonzero(np.bincount(train.copies + 1)[train.copies + 1][train.copies >= 0] > 1):
        log.info(f"{train.source}: {copied:,} rows have the same input as another, or nearly; such copies share a fold")
    if len(np.unique(units)) < len(shares):  # Too few to keep the copies together.
        units = rows if train.groups is None else pd.factorize(train.groups[rows])[0]
    parts = None if train.dates is None else by_time(train.dates[rows], shares, seed, units)
    if train.dates is not None:
        how = "the folds are blocks of time" if folds > 1 else "the latest rows are held out"
        how = "the dates are too few to make blocks of, so the folds are random" if parts is None else how
        log.info(f"{train.source}: {how}; data.date= names another column, or none")
    if parts is None:
        split = stratify_by_rarest if has_many_labels(len(train.truth.names)) else stratify
        are_rows = train.groups is None and len(np.unique(units)) == len(rows)
        parts = split(train.truth[rows], shares, seed, None if are_rows else units)
    fold_of_row[rows] = parts - (folds == 1)
    return fold_of_row


def labelled_rows(dataset: Dataset) -> np.ndarray:
    """Return the rows that have a known cell."""
    return np.flatnonzero(dataset.truth.unknown.sum(axis=1) < len(dataset.truth.names))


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
        weights = None if self.weights is None else self.weights[self.training_rows[fold]]
        return None if weights is None else weights / weights.mean()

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
        of_train, *others = (
            np.zeros(len(part), bool) if part.skipped is None else part.skipped
            for part in filter(None, [self.inputs, self.val_inputs])
        )
        return np.flatnonzero(np.any(from_all(np.concatenate([of_train[self.fold_of_row >= 0], *others])), axis=0))

    def held_out(self, network: Scorer, decode: bool = False) -> HeldOut:
        """Score each training row by the model that never saw it, and the validation file by all of them."""
        parts = []
        if (self.fold_of_row >= 0).any():
            rows = [np.flatnonzero(self.fold_of_row == fold) for fold in range(self.count)]
            by_fold = [score_together(network, self.inputs, held, fold, decode) for fold, held in enumerate(rows)]
            parts.append(Scored.joined(by_fold)[np.argsort(np.concatenate(rows))])
        if self.val_inputs:
            parts.append(score_together(network, self.val_inputs, np.arange(len(self.val_inputs)), None, decode))
        return HeldOut(Scored.joined(parts), self.held_out_labels.without(self._blank_held_out_rows()))
