"""The label matrix, in which every cell is positive, negative or unknown."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse

from mlx.base.errors import listing
from mlx.datasets.labels.space import LabelSpace, name_key

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Labels:
    """Named labels for a set of rows.

    Attributes:
        matrix: [rows, labels]. A positive is stored as its weight in (0, 1], an unknown as NaN, a negative not at all.
        listed: The source lists each row's labels, so one that it never mentions is negative. Otherwise it has a
            column for each label, and one without a column is unknown.
    """

    names: list[str]
    matrix: sparse.csr_array
    listed: bool = False

    @property
    def space(self) -> LabelSpace:
        return LabelSpace.of(self.names)

    @classmethod
    def from_matrix(
        cls, names: Sequence[str], values: np.ndarray | sparse.sparray, listed: bool = False, source: str = "labels"
    ) -> "Labels":
        """Build from [rows, names] values, merging the names that differ only in case or outer spaces."""
        spellings: dict[str, list[int]] = {}
        for column, name in enumerate(names):
            spellings.setdefault(name_key(name), []).append(column)
        matrix = sparse.csr_array(values, dtype=np.float32)
        matrix.eliminate_zeros()
        if len(spellings) < len(names):
            merged = [" = ".join(repr(names[j]) for j in same) for same in spellings.values() if len(same) > 1]
            log.warning(f"{source}: names that differ only in case or spaces are one label: {listing(merged)}")
            place = {key: column for column, key in enumerate(spellings)}
            cells = matrix.tocoo()
            columns = np.array([place[name_key(name)] for name in names])[cells.col]
            matrix = cell_matrix(cells.row, columns, cells.data, (matrix.shape[0], len(spellings)))
        return cls(LabelSpace(names[same[0]].strip() for same in spellings.values()), matrix, listed)

    @classmethod
    def joined(cls, parts: Sequence["Labels"]) -> "Labels":
        """The rows of several that have the same names."""
        return replace(parts[0], matrix=sparse.vstack([part.matrix for part in parts], format="csr"))

    def __len__(self) -> int:
        return self.matrix.shape[0]

    def __getitem__(self, rows: np.ndarray | slice) -> "Labels":
        return replace(self, matrix=self.matrix[rows])

    def dense(self) -> np.ndarray:
        """[rows, labels] float32, with NaN for unknown."""
        return self.matrix.toarray()

    @property
    def positive(self) -> sparse.csr_array:
        return self._where(self.matrix.data > 0)

    @property
    def unknown(self) -> sparse.csr_array:
        return self._where(np.isnan(self.matrix.data))

    @property
    def positive_counts(self) -> np.ndarray:
        return self.positive.sum(axis=0)

    @property
    def known_counts(self) -> np.ndarray:
        return len(self) - self.unknown.sum(axis=0)

    def priors(self) -> np.ndarray:
        """Each label's mean over its known cells, smoothed so that it is never 0 or 1."""
        totals = np.bincount(self.matrix.indices, np.nan_to_num(self.matrix.data), minlength=len(self.names))
        return (totals + 0.5) / (self.known_counts + 1)

    def aligned(self, names: Sequence[str]) -> "Labels":
        """The labels called `names`, in that order; others are left out."""
        count = len(self.names)
        columns = self.space.positions(names) % (count + 1)  # An absent label gets the extra column.
        absent = np.full((len(self), 1), 0 if self.listed else np.nan, np.float32)
        if self.listed:  # A row that is wholly unknown stays so.
            absent[(self.unknown.sum(axis=1) == count)] = np.nan if count else 0
        widened = sparse.hstack([self.matrix, sparse.csr_array(absent)], format="csr")
        return Labels(LabelSpace.of(names), widened[:, columns], self.listed)

    def hide(self, share: float, seed: int) -> "Labels":
        """Make `share` of each label's positives, and of its negatives, unknown: the protocol of the GLOCAL paper."""
        values, random = self.dense(), np.random.default_rng(seed)
        for column in values.T:
            for rows in (np.flatnonzero(column > 0), np.flatnonzero(column == 0)):
                column[random.permutation(rows)[: int(share * len(rows) + 1e-9)]] = np.nan
        return replace(self, matrix=sparse.csr_array(values))

    def without(self, rows: np.ndarray) -> "Labels":
        """Return these labels with every cell of `rows` unknown."""
        return self._with_unknown(rows, np.arange(len(self.names)))

    def unknown_in(self, columns: np.ndarray) -> "Labels":
        """Return these labels with every cell of `columns` unknown."""
        return self._with_unknown(np.arange(len(self)), columns)

    def _with_unknown(self, rows: np.ndarray, columns: np.ndarray) -> "Labels":
        if not len(rows) or not len(columns):
            return self
        cells = (np.repeat(rows, len(columns)), np.tile(columns, len(rows)))
        unknown = sparse.csr_array((np.full(len(cells[0]), np.nan, np.float32), cells), self.matrix.shape)
        return replace(self, matrix=self.matrix + unknown)

    def _where(self, keep: np.ndarray) -> sparse.csr_array:
        cells = sparse.csr_array((keep, self.matrix.indices, self.matrix.indptr), self.matrix.shape, np.int32, True)
        cells.eliminate_zeros()
        return cells


def cell_matrix(rows: np.ndarray, columns: np.ndarray, values: np.ndarray, shape: tuple[int, int]) -> sparse.csr_array:
    """A label matrix from its cells. Of a cell given twice the greater weight is kept, and a positive beats unknown."""
    order = np.argsort(-values, kind="stable")
    _, first = np.unique((rows.astype(np.int64) * shape[1] + columns)[order], return_index=True)
    keep = order[first]
    return sparse.csr_array((values[keep], (rows[keep], columns[keep])), shape=shape, dtype=np.float32)


def row_cells(matrix: sparse.csr_array, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The offsets, columns and values of `matrix[rows]`, without SciPy's overhead of checking a new matrix."""
    starts = matrix.indptr[rows]
    sizes = matrix.indptr[rows + 1] - starts
    offsets = np.concatenate([[0], np.cumsum(sizes, dtype=np.int64)])
    cells = np.repeat(starts - offsets[:-1], sizes) + np.arange(offsets[-1])
    return offsets, matrix.indices[cells].astype(np.int64), matrix.data[cells]
