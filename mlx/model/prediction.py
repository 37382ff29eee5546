"""What a model says of some rows."""

from typing import Any, NamedTuple

import numpy as np
import torch

from mlx.base.errors import MlxError
from mlx.calibration import Scored


class Prediction(NamedTuple):
    """Calibrated log-odds, which rank without saturating, and the chosen labels; both shaped as in `Scored`."""

    logits: np.ndarray
    chosen: np.ndarray
    columns: np.ndarray | None = None

    @property
    def review(self) -> np.ndarray | None:
        """The labels that `decision=review` leaves to a person. It is no field, since programs unpack those three."""
        return None

    @property
    def probabilities(self) -> np.ndarray:
        return torch.from_numpy(self.logits).double().sigmoid().numpy()

    @property
    def labels(self) -> np.ndarray:
        """The label of each entry."""
        return Scored(self.logits, columns=self.columns).labels

    @property
    def marks(self) -> dict[str, np.ndarray]:
        """The masks that a prediction lists by name."""
        return {"labels": self.chosen} | ({} if self.review is None else {"review": self.review})

    def matrix(self, values: np.ndarray, labels: int) -> Any:
        """Values for these entries as [rows, labels]: an array, or a sparse one if only shortlists were kept."""
        return Scored(values, columns=self.columns).matrix(labels)


class ReviewedPrediction(Prediction):
    review: np.ndarray | None = None


def require_finite(scores: np.ndarray, first_row: int) -> None:
    """Refuse scores [rows, entries] that are no numbers, as an input far outside the training range can give."""
    if len(rows := np.flatnonzero(~np.isfinite(scores).all(axis=1))):
        problem = "its scores are not numbers, since a value is too large for the model; correct it, or make it a gap"
        raise MlxError(f"row {first_row + rows[0] + 1} of the inputs: {problem}")
