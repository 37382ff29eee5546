"""Scores of some labels for each row: of all of them, or of a shortlist."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from mlx.base.errors import MlxError, require
from mlx.metrics.ranks import Cells
from mlx.metrics.shortlists import Shortlists, listed_truth


@dataclass(frozen=True)
class Scored:
    """A model's output for some rows. Its methods serve both forms, so that callers need not tell them apart.

    Attributes:
        values: [rows, entries] float32. A row has an entry for every label, or for its highest-scoring ones.
        sets: Shaped like `values`, bool, where the head decoded label sets of its own.
        columns: [rows, entries] the labels of a shortlist's entries. Read them through `labels`.
    """

    values: np.ndarray
    sets: np.ndarray | None = None
    columns: np.ndarray | None = None

    def __len__(self) -> int:
        return len(self.values)

    def __getitem__(self, rows: np.ndarray | slice) -> Self:
        return replace(self, **{name: part[rows] for name, part in self.arrays().items()})

    @classmethod
    def joined(cls, parts: list["Scored"]) -> Self:
        return cls(**{name: np.concatenate([getattr(part, name) for part in parts]) for name in parts[0].arrays()})

    def arrays(self) -> dict[str, np.ndarray]:
        """Return the fields that it has, by name."""
        return {name: part for name, part in vars(self).items() if part is not None}

    def tensors(self) -> tuple[Tensor, Tensor | None, Tensor | None]:
        """Return the fields as a `Rule` takes them."""
        sets, columns = (None if part is None else torch.from_numpy(part) for part in (self.sets, self.columns))
        return torch.from_numpy(self.values), sets, columns

    @property
    def is_shortlist(self) -> bool:
        return self.columns is not None

    @property
    def labels(self) -> np.ndarray:
        """[rows, entries] the label of each entry."""
        every_label = np.broadcast_to(np.arange(self.values.shape[1]), self.values.shape)
        return every_label if self.columns is None else self.columns

    def truth(self, matrix: sparse.csr_array) -> np.ndarray:
        """Return each entry's cell of a label matrix, [rows, entries]."""
        return listed_truth(matrix, self.labels) if self.is_shortlist else matrix.toarray()

    def cells(self, matrix: sparse.csr_array) -> Cells | Shortlists:
        """Return what ranks and counts these scores against a label matrix."""
        if self.is_shortlist:
            return Shortlists(matrix, self.values, self.labels)
        return Cells(matrix.toarray(), self.values)

    def unlisted(self, positive: sparse.csr_array) -> tuple[np.ndarray, np.ndarray]:
        """Return the rows and labels of the positives that have no entry. They rank below the row's last one."""
        rows, labels = positive.nonzero() if self.is_shortlist else np.empty((2, 0), int)
        is_unlisted = (self.labels[rows] != labels[:, None]).all(axis=1)
        return rows[is_unlisted], labels[is_unlisted]

    def with_labels(self, wanted: sparse.csr_array) -> Self:
        """Return it with an entry for each marked cell. In a shortlist they take the places of the lowest others."""
        rows, labels = self.unlisted(wanted)
        if self.columns is None or not len(rows):
            return self
        width, most = self.columns.shape[1], wanted.sum(axis=1).max()
        require(most <= width, f"a row is given {most} labels, but the model lists only {width}; see trainer.shortlist")
        lowest_first = np.where(self.truth(wanted) > 0, np.inf, self.values).argsort(axis=1)
        columns = self.columns.copy()
        columns[rows, lowest_first[rows, np.arange(len(rows)) - np.searchsorted(rows, rows)]] = labels
        return replace(self, columns=columns)

    def matrix(self, labels: int) -> Any:
        """Return the values as [rows, labels]: an array, or for a shortlist a sparse one."""
        if not self.is_shortlist:
            return self.values
        offsets = np.arange(len(self) + 1) * self.values.shape[1]
        return sparse.csr_array((self.values.ravel(), self.labels.ravel(), offsets), shape=(len(self), labels))


def for_entries(by_label: np.ndarray, scores: Tensor, columns: Tensor | None) -> Tensor:
    """Return a value for each label, [labels], in the form that broadcasts over the entries of `scores`."""
    values = torch.as_tensor(by_label, device=scores.device)
    return values if columns is None else values[columns]


def require_finite(scores: np.ndarray, first_row: int) -> None:
    """Refuse scores [rows, entries] that are no numbers, as an input far outside the training range can give."""
    if len(rows := np.flatnonzero(~np.isfinite(scores).all(axis=1))):
        problem = "its scores are not numbers, since a value is too large for the model; correct it, or make it a gap"
        raise MlxError(f"row {first_row + rows[0] + 1} of the inputs: {problem}")
