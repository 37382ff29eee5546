"""The rows of a run, and the fold of each."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from mlx.base.distributed import together
from mlx.base.errors import require
from mlx.datasets import Dataset, Splits
from mlx.datasets.checks.copies import first_rows
from mlx.datasets.learned_rows import LearnedRows
from mlx.encoders.origins import Origins
from mlx.members.folds import assign_folds
from mlx.members.neural.checkpoints import StoppedRun
from mlx.model.migrations.checkpoints import format_1_folds
from mlx.training.held_out_rows import validation_rows
from mlx.training.plan import Plan
from mlx.training.warm_start import WarmStart


@dataclass(frozen=True)
class Rows:
    """What a run learns from.

    Attributes:
        val: Those of the given validation rows that are labelled, and that no model has trained on.
        test_rows: How many rows the finished model will have to score within `trainer.minutes`.
        origins: Which training rows are copies of one another.
        uses: [training rows] what the init model has done with each, as `LearnedRows.uses` says.
        pool: Further rows without people's labels.
        made_up: The last so many training rows are mixed from the others, and so shape no preprocessing.
    """

    train: Dataset
    val: Dataset | None
    test_rows: int
    origins: Origins
    uses: np.ndarray
    pool: Dataset | None = None
    made_up: int = 0

    @classmethod
    def of(cls, data: Splits, start: WarmStart | None = None, stopped: StoppedRun | None = None) -> Self:
        train, val, labels = data.train, data.val, data.train.truth
        require(labels.positive_counts.any() or data.pool, f"{train.source}: has no positive label to learn from")
        if val is not None:
            require(val.truth.positive_counts.any(), f"{val.source}: has no positive label to validate on")
        has_negatives = labels.known_counts.sum() > labels.positive_counts.sum() or (labels.matrix.data < 1).any()
        require(
            has_negatives or not labels.unknown.nnz or data.pool,
            f"{train.source}: has no known negative to learn from; if a blank means no, say data.blank=negative",
        )
        learned, test_rows = start.model.learned_rows if start else LearnedRows(), len(data.test or ())
        with together():
            if stopped and stopped.is_outdated:
                return cls(train, val, test_rows, Origins(hides_rows=False), learned.uses(train))
            if not len(train):
                return cls(train, val, test_rows, Origins(), np.empty(0, int), data.pool)
            origins = Origins(first_rows(train.copies))
            return cls(train, validation_rows(val, train, learned), test_rows, origins, learned.uses(train), data.pool)


def split(rows: Rows, plan: Plan, start: WarmStart | None, stopped: StoppedRun | None) -> np.ndarray:
    """Return [training rows] the fold that each is held out in, or -1 for a row that every fold model trains on."""
    has_val = rows.val is not None
    if plan.is_self_taught and plan.folds == 1 and (not plan.settings.folds or len(rows.train) < 2):  # Too few rows.
        return np.full(len(rows.train), -1)
    # A resumed run keeps its folds, which an image that was replaced since could otherwise shift.
    if stopped and stopped.identity["trainer.folds"] == plan.folds:
        if stopped.fold_of_row is None:
            return format_1_folds(rows.train, plan.folds, plan.settings.val_size, has_val, plan.seed)
        if len(stopped.fold_of_row) == len(rows.train):
            return stopped.fold_of_row
    fold_of_row = assign_folds(rows.train, plan.folds, plan.settings.val_size, has_val, plan.seed)
    if start and not plan.kept_labels:
        return start.keep_folds(rows.train, rows.uses, fold_of_row, plan.folds, has_val)
    return fold_of_row
