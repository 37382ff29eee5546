"""Labels with parents: a tree, or a directed graph without cycles."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from graphlib import CycleError, TopologicalSorter
from typing import Self

import numpy as np
from scipy import sparse

from mlx.base.errors import MlxError
from mlx.datasets.labels import Labels, cell_matrix
from mlx.datasets.labels.space import LabelSpace

log = logging.getLogger(__name__)


def parents_first(parents: Mapping[str, Sequence[str]], source: str) -> list[str]:
    """Return all the names with every parent before its children, or refuse a cycle by its names."""
    try:
        return list(TopologicalSorter(parents).static_order())
    except CycleError as error:
        raise MlxError(f"{source}: has a cycle: {' > '.join(map(repr, error.args[1]))}") from None


@dataclass(frozen=True)
class Hierarchy:
    """A label space's parents, by column.

    Attributes:
        parents: [most parents, labels]. A label with fewer is filled up with itself.
        levels: [labels], 1 for a root, and otherwise one more than the deepest parent's.
    """

    parents: np.ndarray
    levels: np.ndarray

    @classmethod
    def of(cls, space: LabelSpace) -> Self | None:
        """Return None for labels without parents."""
        if not any(space.parents.values()):
            return None
        column, levels = {name: place for place, name in enumerate(space)}, np.ones(len(space), int)
        parents = np.tile(np.arange(len(space)), (max(map(len, space.parents.values())), 1))
        for name in parents_first(space.parents, "the hierarchy"):
            if above := [column[parent] for parent in space.parents.get(name, ())]:
                parents[: len(above), column[name]], levels[column[name]] = above, levels[above].max() + 1
        return cls(parents, levels)

    def with_roots(self, labels: int) -> Self:
        """Return it for so many labels, of which the further ones have no parent."""
        further = np.arange(len(self.levels), labels)
        parents = np.hstack([self.parents, np.tile(further, (len(self.parents), 1))])
        return replace(self, parents=parents, levels=np.append(self.levels, np.ones_like(further)))

    @cached_property
    def edges(self) -> list[tuple[np.ndarray, np.ndarray]]:
        """The children and their parents, for each level from the second down."""
        places, children = np.nonzero(self.parents != np.arange(len(self.levels)))
        levels, parents = self.levels[children], self.parents[places, children]
        return [(children[levels == level], parents[levels == level]) for level in range(2, self.levels.max() + 1)]

    @cached_property
    def ancestors(self) -> sparse.csr_array:
        """[labels, labels], 1 where the column is the row's label or one of its ancestors."""
        size = len(self.levels)
        edges = (np.ones(self.parents.size), (np.tile(np.arange(size), len(self.parents)), self.parents.ravel()))
        reached = step = sparse.csr_array(edges, shape=(size, size)) + sparse.eye_array(size, format="csr")
        for _ in range(self.levels.max() - 2):
            reached = (reached @ step).sign()
        return reached.sign()

    @property
    def is_leaf(self) -> np.ndarray:
        """[labels] bool, true for a label without children."""
        return self.ancestors.sum(axis=0) == 1

    def implied(self, chosen: np.ndarray) -> np.ndarray:
        """[rows, labels] bool -> true where one of a label's descendants is chosen."""
        return (sparse.csr_array(chosen, dtype=float) @ self.ancestors).toarray() > chosen


def conformed_labels(labels: Labels, names: Sequence[str], source: str = "labels") -> Labels:
    """Return the labels called `names`. If those have parents, a positive implies them and a negative its children.

    A parent that the source does not state as negative, in a column, is unknown where one of its children is. A label
    that is `unlisted` is unknown if the source lacks it, or lacks an unlisted leaf below it.
    """
    space = LabelSpace.of(names)
    hierarchy = Hierarchy.of(space)
    found = _closed(labels, space, hierarchy, source) if hierarchy else labels.aligned(space)
    if not space.unlisted:
        return found
    is_absent = np.isin(space, space.unlisted) & (labels.space.positions(names) < 0)
    if hierarchy:  # A parent is known only if all of its children are.
        is_leaf = hierarchy.is_leaf
        is_absent &= is_leaf | hierarchy.implied((is_absent & is_leaf)[None])[0] | (found.positive_counts == 0)
    return found.unknown_in(np.flatnonzero(is_absent))


def with_denials(before: Labels, after: Labels) -> Labels:
    """Apply the hierarchy to labels that a person has corrected. A yes that became a no clears its descendants.

    `after` may have further rows at its end.
    """
    if not (hierarchy := Hierarchy.of(before.space)):
        return after
    was_positive, cells = before.positive, after.matrix.tocoo(copy=True)
    was_positive.resize(after.matrix.shape)
    origins, rows, ancestors = _ancestor_cells(cells, hierarchy)
    is_denied = (_values_at(was_positive, rows, ancestors) > 0) & (_values_at(after.matrix, rows, ancestors) == 0)
    cells.data[origins[is_denied]] = 0
    corrected = Labels(before.names, cells.tocsr(), listed=True)
    return replace(after, names=before.names, matrix=_closed(corrected, before.space, hierarchy, "data.answers").matrix)


def _closed(labels: Labels, space: LabelSpace, hierarchy: Hierarchy, source: str) -> Labels:
    """Pass each positive and each unknown up to its ancestors. An unknown below a stated negative is negative."""
    has_column = labels.space.positions(space) >= 0
    # A parent that a table has no column for is not unknown, but follows from its children.
    columns = np.flatnonzero(has_column | hierarchy.is_leaf | labels.listed)
    given = labels.aligned([space[column] for column in columns]).matrix.tocoo()
    cells = sparse.coo_array((given.data, (given.row, columns[given.col])), shape=(len(labels), len(space)))
    cells.eliminate_zeros()
    stated, states_negatives = cells.tocsr(), has_column & (not labels.listed)

    origins, rows, ancestors = _ancestor_cells(cells, hierarchy)
    values = cells.data[origins]
    positive = cell_matrix(rows[values > 0], ancestors[values > 0], values[values > 0], cells.shape)
    says_no = states_negatives[ancestors] & (_values_at(stated, rows, ancestors) == 0)
    is_positive = _values_at(positive, rows, ancestors) > 0
    if clashes := len(set(zip(rows[says_no & is_positive], ancestors[says_no & is_positive], strict=True))):
        log.warning(f"{source}: {clashes:,} cells say no to the parent of a label that the row has; they count as yes")
    kept = ~np.isin(origins, origins[says_no & ~is_positive])
    return Labels(space, cell_matrix(rows[kept], ancestors[kept], values[kept], cells.shape), labels.listed)


def _ancestor_cells(cells: sparse.coo_array, hierarchy: Hierarchy) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """An entry for each stored cell and each of its ancestors, itself included: the cell's index, row and ancestor."""
    origins, ancestors = hierarchy.ancestors[cells.col].tocoo().coords
    return origins, cells.row[origins], ancestors


def _values_at(matrix: sparse.csr_array, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
    return matrix[rows, columns] if len(rows) else np.zeros(0)  # For no cells, SciPy would return a sparse array.
