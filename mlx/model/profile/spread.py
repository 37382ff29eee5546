"""Where some rows' vectors lie, as their mean, their main directions and what is left. It holds none of them."""

from dataclasses import dataclass, fields
from typing import Self

import numpy as np
from scipy import sparse

_DIRECTIONS, _ROWS_FOR_A_DIRECTION, _MOST_COLUMNS = 16, 20, 20_000


@dataclass(frozen=True)
class Spread:
    """Only the `columns` that several rows have are kept, and the other arrays are over those.

    Attributes:
        directions: [directions, columns], with their `variances`.
        remainder: [columns] the variance that the directions leave.
    """

    columns: np.ndarray
    mean: np.ndarray
    directions: np.ndarray
    variances: np.ndarray
    remainder: np.ndarray

    @classmethod
    def of(cls, vectors: sparse.csr_array) -> Self:
        columns, uses = np.unique(vectors.indices, return_counts=True)
        columns = np.sort(columns[uses > 2][np.argsort(-uses[uses > 2], kind="stable")[:_MOST_COLUMNS]])
        vectors, rows = vectors[:, columns].astype(np.float32), vectors.shape[0]
        mean, count = vectors.sum(axis=0) / rows, min(_DIRECTIONS, rows // _ROWS_FOR_A_DIRECTION, len(columns) // 2)
        basis = np.random.default_rng(0).normal(size=(len(columns), min(2 * count, len(columns)))).astype(np.float32)
        for _ in range(3):  # Subspace iteration, which never makes the centred matrix.
            scores = vectors @ basis - mean @ basis
            basis = np.linalg.qr(vectors.T @ scores)[0]
        _, sizes, turn = np.linalg.svd(vectors @ basis - mean @ basis, full_matrices=False)
        directions, variances = turn[:count] @ basis.T, sizes[:count] ** 2 / rows
        remainder = vectors.power(2).sum(axis=0) / rows - mean**2 - variances @ directions**2
        return cls(columns, mean, directions.astype(np.float16), variances, remainder.clip(min=0))

    @property
    def length(self) -> float:
        """That of a usual vector."""
        return float(np.sqrt(self.mean @ self.mean + self.variances.sum() + self.remainder.sum())) or 1.0

    def placed(self, vectors: sparse.csr_array) -> tuple[np.ndarray, np.ndarray]:
        """Return [rows, directions] where dense vectors lie, and [rows] their squared Mahalanobis distance."""
        centred = vectors[:, self.columns].toarray() - self.mean
        places = centred @ self.directions.T.astype(np.float32)
        left = ((centred**2).sum(axis=1) - (places**2).sum(axis=1)) / max(self.remainder.sum(), 1e-12)
        return places, (places**2 / self.variances.clip(min=1e-12)).sum(axis=1) + _DIRECTIONS * left

    def arrays(self, prefix: str) -> dict[str, np.ndarray]:
        return {prefix + name: np.ascontiguousarray(array) for name, array in vars(self).items()}

    @classmethod
    def from_arrays(cls, arrays: dict[str, np.ndarray], prefix: str) -> Self:
        return cls(*(arrays[prefix + field.name].copy() for field in fields(cls)))
