"""From a table's numbers, gaps and categories to one matrix on a scale that a network learns from."""

import logging
from collections import Counter
from dataclasses import asdict, dataclass
from typing import Any, Literal, Self

import numpy as np
from scipy import sparse, special

from mlx.datasets import Features
from mlx.errors import listing

log = logging.getLogger(__name__)

Scaling = Literal["auto", "standard", "quantile", "unit", "none"]

_SPARSE_DENSITY = 0.25
_SPARSE_COLUMNS = 64
_QUANTILES = 65
_DENSE_ONE_HOT = 512


@dataclass
class Scaler:
    """What was learned from the training rows. It goes by the values alone, never by how the file stored them.

    Attributes:
        is_sparse: The numbers are mostly zero, and must stay so: they are not centred, and a gap becomes 0.
        fill: [columns] what a gap becomes.
        gappy: The columns that had gaps, each of which gets a 0/1 column to mark them.
        knots: [columns, quantiles] for the quantile transform.
        categories: The values of each categorical column, which are one-hot encoded.
    """

    scaling: str
    is_sparse: bool
    fill: np.ndarray
    centre: np.ndarray
    scale: np.ndarray
    knots: np.ndarray
    gappy: np.ndarray
    categories: dict[str, list[str]]

    @classmethod
    def fit(cls, features: Features, scaling: Scaling) -> Self:
        cells = sparse.csc_array(features.numbers)
        rows, columns = cells.shape
        is_sparse = bool(columns >= _SPARSE_COLUMNS and cells.count_nonzero() < _SPARSE_DENSITY * rows * columns)
        if scaling == "auto":
            scaling = "unit" if is_sparse else "quantile"
        column_of_cell = np.repeat(np.arange(columns), np.diff(cells.indptr))
        gappy = np.unique(column_of_cell[np.isnan(cells.data)])
        fill, centre, scale, knots = np.zeros(columns), np.zeros(columns), np.ones(columns), np.zeros((columns, 0))
        if is_sparse and scaling != "none":
            # By the typical non-zero value, which keeps a column of large numbers from drowning the others.
            squares = np.bincount(column_of_cell, np.nan_to_num(cells.data).astype(float) ** 2, columns)
            scale = np.sqrt(squares / np.maximum(np.diff(cells.indptr), 1))
        elif not is_sparse:
            numbers = cells.toarray().astype(float)
            numbers[:, np.isnan(numbers).all(axis=0)] = 0
            fill = np.nanmedian(numbers, axis=0) if columns else fill
            numbers = np.where(np.isnan(numbers), fill, numbers)
            if scaling == "quantile":
                knots = np.quantile(numbers, np.linspace(0, 1, _QUANTILES), axis=0).T
            if scaling in ("standard", "quantile"):
                centre, scale = numbers.mean(axis=0), numbers.std(axis=0)
        categories = {name: sorted(Counter(values)) for name, values in features.categories.items()}
        return cls(scaling, is_sparse, fill, centre, np.where(scale > 0, scale, 1), knots, gappy, categories)

    @property
    def width(self) -> int:
        return len(self.scale) + len(self.gappy) + sum(map(len, self.categories.values()))

    def transform(self, features: Features) -> np.ndarray | sparse.csr_array:
        """[rows, width]."""
        gaps = features.numbers[:, self.gappy]
        extras = [np.isnan(gaps.toarray() if sparse.issparse(gaps) else gaps)]
        extras += [self._one_hot(name, features.categories[name]) for name in self.categories]
        numbers = self._sparse(features) if self.is_sparse else self._dense(features)
        if self.is_sparse or self.width - len(self.scale) > _DENSE_ONE_HOT:
            return sparse.hstack([sparse.csr_array(part, dtype=np.float32) for part in (numbers, *extras)], "csr")
        return np.hstack([numbers, *(part.toarray() if sparse.issparse(part) else part for part in extras)], dtype="f")

    def _sparse(self, features: Features) -> sparse.csr_array:
        cells = sparse.csr_array(features.numbers, dtype=float, copy=True)
        cells.data = np.nan_to_num(cells.data) / self.scale[cells.indices]
        return unit_rows(cells) if self.scaling == "unit" else cells

    def _dense(self, features: Features) -> np.ndarray:
        numbers = features.numbers.toarray() if sparse.issparse(features.numbers) else features.numbers
        numbers = np.where(np.isnan(numbers), self.fill, numbers)
        scaled = (numbers - self.centre) / self.scale
        if self.scaling == "unit":
            scaled /= np.maximum(np.linalg.norm(scaled, axis=1, keepdims=True), 1e-12)
        if self.scaling == "quantile":
            normal = special.ndtri((np.arange(self.knots.shape[1]) + 0.5) / self.knots.shape[1])
            for column, knots in enumerate(self.knots):
                distinct, tie = np.unique(knots, return_inverse=True)
                if len(distinct) > 2:  # A flag, or a value that is rarely set, has no quantiles to speak of.
                    levels = np.bincount(tie, normal) / np.bincount(tie)
                    scaled[:, column] = np.interp(numbers[:, column], distinct, levels)
        return scaled

    def _one_hot(self, name: str, values: np.ndarray) -> sparse.csr_array:
        index = {value: column for column, value in enumerate(self.categories[name])}
        columns = np.array([index.get(value, -1) for value in values], int)
        if unseen := sorted(set(values[columns < 0]) - {""}):
            log.warning(f"column {name!r} has categories that training lacked, which count as none: {listing(unseen)}")
        rows = np.flatnonzero(columns >= 0)
        return sparse.csr_array((np.ones(len(rows)), (rows, columns[rows])), shape=(len(values), len(index)))

    def state(self) -> dict[str, Any]:
        return {key: value.tolist() if isinstance(value, np.ndarray) else value for key, value in asdict(self).items()}

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> Self:
        arrays = {key: np.array(state[key], float) for key in ("fill", "centre", "scale")}
        knots = np.array(state["knots"], float).reshape(len(state["scale"]), -1 if state["scale"] else 0)
        return cls(**state | arrays | {"knots": knots, "gappy": np.array(state["gappy"], int)})


def unit_rows(cells: sparse.csr_array) -> sparse.csr_array:
    """Scale each row to unit length, in place."""
    lengths = np.sqrt(cells.power(2).sum(axis=1))
    cells.data /= np.repeat(np.maximum(lengths, 1e-12), np.diff(cells.indptr))
    return cells
