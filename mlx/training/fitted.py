"""What fitting gives: the model, with all that is needed to judge it."""

from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd

from mlx.calibration import HeldOut
from mlx.calibration.cross_fitting import parts_of_run
from mlx.datasets import Dataset
from mlx.evaluation import Evaluation, evaluate
from mlx.members.folds import Folds
from mlx.model import Model
from mlx.training.plan import Plan
from mlx.training.rows import Rows


@dataclass(frozen=True)
class Fitted:
    """A trained model, and the raw held-out scores that its decider was fitted on.

    Attributes:
        fold_of_row: [training rows] the fold that each was held out in, or -1.
        held_out: Of the training rows that have a fold, and then of the validation rows.
        by_member: Each fitted member's own scores of the same rows, also if it earned no share of the blend.
        leaderboard: With `preset=` or `members=`, how each member did and what it cost.
        cached: The rows as the first member trained on them, where that holds the output of a frozen backbone.
    """

    model: Model
    plan: Plan
    rows: Rows
    fold_of_row: np.ndarray
    held_out: HeldOut
    by_member: dict[str, HeldOut] = field(default_factory=dict)
    leaderboard: pd.DataFrame | None = None
    cached: Folds | None = None

    @property
    def validation_rows(self) -> Dataset:
        """The rows that the run reports as "val"."""
        return self.rows.val or self.rows.train[np.flatnonzero(self.fold_of_row >= 0)]

    @property
    def parts(self) -> np.ndarray:
        """The part that each held-out row is judged in."""
        if not len(self.held_out.scores):
            return np.empty(0, int)
        return parts_of_run(self.held_out, self.fold_of_row, self.rows.train, self.rows.val)

    def validation(self) -> Evaluation:
        """Return the cross-fitted figures of the `validation_rows`."""
        rows, fixed = self.validation_rows, labels_fitted_elsewhere(self.model, self.held_out)
        is_calibrated = not self.plan.is_self_taught
        prediction = self.model.decider.cross_fitted(self.held_out, self.parts, self.by_member, fixed, is_calibrated)
        found = evaluate(self.model, self.held_out[-len(rows) :], prediction=prediction, other_labels=rows.other_labels)
        return replace(found, units=validation_units(self.rows.train, self.rows.val, self.fold_of_row))


def validation_units(train: Dataset, val: Dataset | None, fold_of_row: np.ndarray) -> np.ndarray:
    """They are numbered within the whole file, so that runs which hold out other rows can still be paired."""
    return val.units if val else train.units[fold_of_row >= 0]


def labels_fitted_elsewhere(model: Model, held_out: HeldOut) -> np.ndarray:
    """Return the labels whose calibration and thresholds owe nothing to the held-out rows of the model's run."""
    return np.union1d(model.inherited_labels, np.flatnonzero(held_out.labels.known_counts == 0))
