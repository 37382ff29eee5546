"""What a model says of some rows."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from scipy import sparse

from mlx.calibration.scored import Scored


@dataclass(frozen=True)
class Prediction:
    """Each of the arrays is shaped as in `Scored`.

    Attributes:
        logits: Calibrated log-odds, which rank without saturating.
        review: The labels that `decision=review` leaves to a person.
    """

    logits: np.ndarray
    chosen: np.ndarray
    columns: np.ndarray | None = None
    review: np.ndarray | None = None

    def __getitem__(self, rows: np.ndarray) -> Self:
        return type(self)(**{name: part[rows] for name, part in vars(self).items() if part is not None})

    @classmethod
    def joined(cls, parts: list[Self]) -> Self:
        names = [name for name, part in vars(parts[0]).items() if part is not None]
        return cls(**{name: np.concatenate([getattr(part, name) for part in parts]) for name in names})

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

    def matrix(self, values: np.ndarray, labels: int) -> np.ndarray | sparse.csr_array:
        """Values for these entries as [rows, labels]: an array, or a sparse one if only shortlists were kept."""
        return Scored(values, columns=self.columns).matrix(labels)

    def logits_of(self, labels: list[int]) -> np.ndarray:
        """Return [rows, labels] log-odds. A label that a shortlist lacks gets the lowest of that list."""
        if self.columns is None:
            return self.logits[:, labels]
        matches = self.columns[:, None, :] == np.array(labels)[:, None]
        return np.where(matches, self.logits[:, None], self.logits.min(axis=1)[:, None, None]).max(axis=2)
