"""From a table's numbers, gaps and categories to one matrix on a scale that a network learns from."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import asdict, dataclass, field
from functools import cached_property
from itertools import chain, count
from typing import Any, Literal, Self

import numpy as np
import pandas as pd
from scipy import sparse, special

from mlx.datasets import Features
from mlx.datasets.labels.space import name_key
from mlx.encoders.origins import Origins

Scaling = Literal["auto", "standard", "none"]

_SPARSE_DENSITY = 0.25
_SPARSE_COLUMNS = 64
_MOST_DENSE_ONE_HOT = 512
_QUANTILES, _ROWS_OF_A_QUANTILE = 65, 3
_MOST_UNUSED_COLUMNS = 4096  # Fewer cost little, and a model that starts from this one can still learn them.
_MOST_NAMES = 30_000  # Of one column of lists.
_MAGNITUDE_RANGE = 10  # A sparse column's typical value is brought within this factor of the median column's.
_BESIDE_UNIT_ROWS = 0.25  # The scale of other columns beside sparse ones, all of which together have length 1.


@dataclass
class Scaler:
    """What was learned from the training rows. It goes by the values alone, never by how the file stored them.

    In a wide table that is mostly zeros, the mostly empty columns stay sparse: "auto" brings their rows to length 1,
    "standard" divides each by its root mean square, and a gap becomes 0. The other columns are dense: "auto" maps
    their quantiles to a normal distribution's, "standard" standardises them, and a gap becomes the median.
    It holds no value of a single row: a quantile is a mean of several, and a category or a name needs two rows.

    Attributes:
        is_dense, fill, centre, scale: [numeric columns].
        knots: [dense columns, quantiles].
        gappy: The columns that had gaps, each of which gets a 0/1 column to mark them.
        categories: The values of each categorical column, which are one-hot encoded.
        most_dense_one_hot, beside_unit_rows: The constants of those names, as they were when it was fitted.
        lists: The names that are kept of each column of lists. A row's names are multi-hot encoded, at length 1.
        used: The numeric columns that the other attributes are about, if they are not all. The rest were always zero.
    """

    scaling: str
    is_dense: np.ndarray
    fill: np.ndarray
    centre: np.ndarray
    scale: np.ndarray
    knots: np.ndarray
    gappy: np.ndarray
    categories: dict[str, list[str]]
    most_dense_one_hot: int = 512
    beside_unit_rows: float = 0.25
    lists: dict[str, list[str]] = field(default_factory=dict)
    used: np.ndarray | None = None

    @classmethod
    def fit(
        cls,
        features: Features,
        scaling: Scaling,
        merges_spellings: bool = True,
        drops_unused_columns: bool = True,
        origins: Origins | None = None,
    ) -> Self:
        """Learn from the training rows. Both flags are false for a model of format 1."""
        origins = origins or Origins()
        stored, used, width = sparse.csr_array(features.numbers, copy=True), None, features.numbers.shape[1]
        stored.eliminate_zeros()
        found = np.unique(stored.indices)
        if drops_unused_columns and len(found) and width - len(found) > _MOST_UNUSED_COLUMNS:
            stored, used = _columns(stored, found), found
        cells = sparse.csc_array(stored)
        (rows, columns), filled = cells.shape, np.diff(cells.indptr)
        column_of_cell = np.repeat(np.arange(columns), filled)
        is_dense = np.ones(columns, bool)
        if width >= _SPARSE_COLUMNS and cells.nnz < _SPARSE_DENSITY * rows * width:
            is_flag = np.bincount(column_of_cell, cells.data != 1, columns) == 0
            is_dense = (filled > 0.75 * rows) & ~is_flag & (scaling != "none")

        fill, centre, scale = np.zeros(columns), np.zeros(columns), np.ones(columns)
        squares = np.bincount(column_of_cell, np.nan_to_num(cells.data).astype(float) ** 2, columns)
        if scaling == "standard":
            scale = np.sqrt(squares / rows)
        elif scaling == "auto" and (filled_sparse := ~is_dense & (squares > 0)).any():
            typical = np.sqrt(squares[filled_sparse] / filled[filled_sparse])
            bounds = np.median(typical) * np.array([1 / _MAGNITUDE_RANGE, _MAGNITUDE_RANGE])
            scale[filled_sparse] = typical / typical.clip(*bounds)

        if origins.hides_rows and (is_lone := (origins.counts(stored) == 1) & ~is_dense).any():
            scale[is_lone] = np.median(scale[~is_lone & (filled > 0)]) if (~is_lone & (filled > 0)).any() else 1

        numbers, knots = cells[:, is_dense].toarray().astype(float), np.zeros((0, _QUANTILES))
        if is_dense.any():
            numbers[:, np.isnan(numbers).all(axis=0)] = 0
            if origins.hides_rows:
                numbers = _without_extremes(numbers[_without_repeats(numbers, origins)])
            fill[is_dense] = _middle(numbers) if origins.hides_rows else np.nanmedian(numbers, axis=0)
            numbers = np.where(np.isnan(numbers), fill[is_dense], numbers)
            if scaling != "none":
                centre[is_dense], scale[is_dense] = numbers.mean(axis=0), numbers.std(axis=0)
            if scaling == "auto":
                levels = np.linspace(0, 1, _QUANTILES)
                knots = (_slice_means(numbers) if origins.hides_rows else np.quantile(numbers, levels, axis=0)).T
        gappy = np.unique(column_of_cell[np.isnan(cells.data)])
        categories = {
            name: _categories(values, merges_spellings, origins) for name, values in features.categories.items()
        }
        lists = {name: _recurring_names(column.cells, origins) for name, column in features.lists.items()}
        learned = (is_dense, fill, centre, np.where(scale > 0, scale, 1), knots, gappy, categories)
        return cls(scaling, *learned, _MOST_DENSE_ONE_HOT, _BESIDE_UNIT_ROWS, lists, used)

    @property
    def width(self) -> int:
        return len(self.scale) + len(self.gappy) + sum(map(len, [*self.categories.values(), *self.lists.values()]))

    @property
    def is_sparse(self) -> bool:
        """Whether `transform` gives a sparse matrix."""
        return not self.is_dense.all() or self.width - len(self.scale) > self.most_dense_one_hot

    def transform(self, features: Features) -> np.ndarray | sparse.csr_array:
        """[rows, width]: the dense columns, the marks of gaps, the categories, the lists, then the sparse columns."""
        numbers = self.used_numbers(features)
        if self._is_wholly_sparse:  # Picking columns would take time for each of them, however few a row fills.
            return self._sparse(numbers, self.scale).astype(np.float32)
        parts = [self._dense(_array(numbers[:, self.is_dense])), np.isnan(_array(numbers[:, self.gappy]))]
        parts += [self._one_hot(name, features.categories[name]) for name in self.categories]
        lists = [unit_rows(self.multi_hot(name, features.lists[name].cells)) for name in self.lists]
        if not self.is_sparse:
            return np.hstack([_array(part) for part in (*parts, *lists)], dtype=np.float32)
        cells = self._sparse(numbers[:, ~self.is_dense], self.scale[~self.is_dense])
        parts = [self.beside_unit_rows * part for part in parts] if self.scaling == "auto" else parts
        return sparse.hstack([sparse.csr_array(part, dtype=np.float32) for part in (*parts, *lists, cells)], "csr")

    @cached_property
    def _is_wholly_sparse(self) -> bool:
        return self.is_sparse and not self.is_dense.any() and self.width == len(self.scale)

    def _sparse(self, numbers: np.ndarray | sparse.csr_array, scale: np.ndarray) -> sparse.csr_array:
        cells = sparse.csr_array(numbers, dtype=float, copy=True)
        cells.data = np.nan_to_num(cells.data) / scale[cells.indices]
        return unit_rows(cells) if self.scaling == "auto" else cells

    def used_numbers(self, features: Features) -> np.ndarray | sparse.csr_array:
        return features.numbers if self.used is None else _columns(sparse.csr_array(features.numbers), self.used)

    def _dense(self, numbers: np.ndarray) -> np.ndarray:
        numbers = np.where(np.isnan(numbers), self.fill[self.is_dense], numbers)
        scaled = (numbers - self.centre[self.is_dense]) / self.scale[self.is_dense]
        for column, (knots, levels) in enumerate(self.quantile_maps):
            scaled[:, column] = np.interp(numbers[:, column], knots, levels)
        return scaled

    @cached_property
    def quantile_maps(self) -> list[tuple[np.ndarray, np.ndarray]]:
        """For each dense column, its distinct knots and the levels that they map to."""
        size = self.knots.shape[-1]
        normal = special.ndtri((np.arange(size) + 0.5) / max(size, 1))
        distinct = (np.unique(knots, return_inverse=True) for knots in self.knots)
        return [(knots, np.bincount(tie, normal) / np.bincount(tie)) for knots, tie in distinct]

    def places(self, name: str, values: np.ndarray) -> np.ndarray:
        """Return each value's place among a column's categories, whatever its case or Unicode form, or -1."""
        index = self._category_columns[name]
        place_of = {value: index.get(value, index.get(f" {name_key(value)}", -1)) for value in set(values)}
        return np.array([place_of[value] for value in values], int)

    @cached_property
    def _category_columns(self) -> dict[str, dict[str, int]]:
        """Each category's place under its spelling, and under " " + its `name_key`. No spelling starts with a space."""
        return {
            name: {form: column for column, value in enumerate(values) for form in (value, f" {name_key(value)}")}
            for name, values in self.categories.items()
        }

    def _one_hot(self, name: str, values: np.ndarray) -> sparse.csr_array:
        columns = self.places(name, values)
        rows = np.flatnonzero(columns >= 0)
        shape = (len(values), len(self.categories[name]))
        return sparse.csr_array((np.ones(len(rows)), (rows, columns[rows])), shape=shape)

    def multi_hot(self, name: str, cells: np.ndarray) -> sparse.csr_array:
        """[rows, names] 0/1. A name that training lacked counts for nothing, as most of a new film's cast would."""
        index = self._name_columns[name]
        found = [[index[item] for item in cell if item in index] for cell in cells]
        offsets, columns = np.cumsum([0, *map(len, found)]), np.fromiter(chain(*found), int)
        return sparse.csr_array((np.ones(len(columns)), columns, offsets), shape=(len(cells), len(index)))

    @cached_property
    def _name_columns(self) -> dict[str, dict[str, int]]:
        return {name: {item: column for column, item in enumerate(items)} for name, items in self.lists.items()}

    def state(self) -> dict[str, Any]:
        return {key: value.tolist() if isinstance(value, np.ndarray) else value for key, value in asdict(self).items()}

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> Self:
        kinds = {"is_dense": bool, "gappy": int, "fill": float, "centre": float, "scale": float, "knots": float}
        arrays: dict[str, Any] = {key: np.array(state[key], kind) for key, kind in kinds.items()}
        arrays["used"] = None if state.get("used") is None else np.array(state["used"], int)
        return cls(**state | arrays)


def _columns(matrix: sparse.csr_array, chosen: np.ndarray) -> sparse.csr_array:
    """`matrix[:, chosen]` for sorted columns, without SciPy's work for each column that is not chosen."""
    places = np.searchsorted(chosen, matrix.indices).clip(max=len(chosen) - 1)
    kept = chosen[places] == matrix.indices
    offsets = np.append(0, np.cumsum(kept))[matrix.indptr]
    return sparse.csr_array((matrix.data[kept], places[kept], offsets), shape=(matrix.shape[0], len(chosen)))


def _without_repeats(numbers: np.ndarray, origins: Origins) -> np.ndarray:
    """Return the rows to keep, which are those that do not repeat the numbers of another from the same origin."""
    if origins.codes is None:
        return np.arange(len(numbers))
    contents = pd.util.hash_pandas_object(pd.DataFrame(numbers), index=False).to_numpy()
    return np.flatnonzero(~pd.DataFrame({"origin": origins.codes, "content": contents}).duplicated())


def _without_extremes(numbers: np.ndarray) -> np.ndarray:
    """Clip each column to its second lowest and second highest value, since a mean could reveal an extreme one."""
    ordered, counts = np.sort(numbers, axis=0), np.count_nonzero(~np.isnan(numbers), axis=0)
    inner = np.stack([np.minimum(counts - 1, 1), np.maximum(counts - 2, 0)])
    low, high = np.take_along_axis(ordered, inner, axis=0)
    if_few = np.where(counts > 1, numbers, 0 * numbers)
    return np.where(counts >= 2 * _ROWS_OF_A_QUANTILE, numbers.clip(low, high), if_few)


def _middle(numbers: np.ndarray) -> np.ndarray:
    """Return [columns] the mean of the four values around each column's median."""
    counts = np.count_nonzero(~np.isnan(numbers), axis=0)
    places = np.stack([(counts - 3) // 2, (counts - 1) // 2, counts // 2, counts // 2 + 1]).clip(0, counts - 1)
    return np.take_along_axis(np.sort(numbers, axis=0), places, axis=0).mean(axis=0)


def _slice_means(numbers: np.ndarray) -> np.ndarray:
    """Return [quantiles, columns] the means of equal slices of each sorted column."""
    slices = int(np.clip(len(numbers) // _ROWS_OF_A_QUANTILE, 1, _QUANTILES))
    edges, ordered = np.linspace(0, len(numbers), slices + 1).round().astype(int), np.sort(numbers, axis=0)
    means = np.add.reduceat(ordered, edges[:-1]) / np.diff(edges)[:, None]
    return means.clip(ordered[edges[:-1]], ordered[edges[1:] - 1])  # A slice of equal values gives exactly that one.


def _origin_counts(cells: Iterable[Iterable[str]], origins: Origins) -> Counter[str]:
    """Return for each name the number of origins whose cells have it."""
    codes = count() if origins.codes is None else origins.codes.tolist()
    pairs = dict.fromkeys((name, code) for names, code in zip(cells, codes, strict=False) for name in names)
    return Counter(name for name, _ in pairs)


def _categories(values: np.ndarray, merges_spellings: bool, origins: Origins) -> list[str]:
    """Return a column's categories. Those that differ only in case or Unicode form take the commonest spelling."""
    key_of = {value: name_key(value) if merges_spellings else value for value, _ in Counter(values).most_common()}
    spellings = {key: value for value, key in reversed(key_of.items())}
    in_rows = _origin_counts(([key_of[value]] for value in values), origins)
    return sorted(value for key, value in spellings.items() if in_rows[key] > 1 or not origins.hides_rows) or [""]


def _recurring_names(cells: np.ndarray, origins: Origins) -> list[str]:
    """Return the commonest of the names that occur in more than one row."""
    counts = _origin_counts(cells, origins)
    if not origins.hides_rows:
        commonest = counts.most_common(_MOST_NAMES)
        return [name for name, rows in commonest if rows > 1] or [name for name, _ in commonest] or [""]
    recurring = sorted(name for name, rows in counts.items() if rows > 1)
    return sorted(sorted(recurring, key=counts.__getitem__, reverse=True)[:_MOST_NAMES]) or [""]


def _array(matrix: np.ndarray | sparse.sparray) -> np.ndarray:
    return matrix if isinstance(matrix, np.ndarray) else matrix.toarray()


def unit_rows(cells: sparse.csr_array) -> sparse.csr_array:
    """Scale each row to unit length, in place."""
    lengths = np.sqrt(cells.power(2).sum(axis=1))
    cells.data /= np.repeat(np.maximum(lengths, 1e-12), np.diff(cells.indptr))
    return cells
