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
            if own := [column[parent] for parent in space.parents.get(name, ())]:
                parents[: len(own), column[name]], levels[column[name]] = own, levels[own].max() + 1
        return cls(parents, levels)

    @property
    def steps(self) -> list[np.ndarray]:
        """Rows of `parents` that, followed in turn, lead from every label to each of its ancestors."""
        return list(self.parents) * int(self.levels.max() - 1)

    @cached_property
    def ancestors(self) -> sparse.csr_array:
        """[labels, labels], 1 where the column is the row's label or one of its ancestors."""
        size = len(self.levels)
        edges = (np.ones(self.parents.size), (np.tile(np.arange(size), len(self.parents)), self.parents.ravel()))
        reached = step = sparse.csr_array(edges, shape=(size, size)) + sparse.eye_array(size, format="csr")
        for _ in range(self.levels.max() - 2):
            reached = (reached @ step).sign()
        return reached.sign()

    def implied(self, chosen: np.ndarray) -> np.ndarray:
        """[rows, labels] bool -> true where one of a label's descendants is chosen."""
        return (sparse.csr_array(chosen, dtype=float) @ self.ancestors).toarray() > chosen


def conformed_labels(labels: Labels, names: Sequence[str], source: str = "labels") -> Labels:
    """Return the labels called `names`. If those have parents, a positive implies them and a negative its children.

    A parent that the source does not state as negative, in a column, is unknown where one of its children is. A label
    that is `unlisted` is unknown if the source lacks it, or lacks an unlisted leaf below it.
    """
    aligned = labels.aligned(names)
    space, hierarchy = aligned.space, Hierarchy.of(aligned.space)
    found = _closed(labels, aligned, hierarchy, source) if hierarchy else aligned
    if not space.unlisted:
        return found
    is_unlisted = np.isin(space, space.unlisted)
    is_absent = is_unlisted & (labels.space.positions(names) < 0)
    if hierarchy:  # What is said of a parent rests on its children, so all of those must be there.
        is_leaf = hierarchy.ancestors.sum(axis=0) == 1
        is_absent &= is_leaf | hierarchy.implied((is_absent & is_leaf)[None])[0] | (found.positive_counts == 0)
    return found.unknown_in(np.flatnonzero(is_absent))


def with_denials(before: Labels, after: Labels) -> Labels:
    """Close labels that a person has corrected, where a yes that became a no also takes its descendants along."""
    if not (hierarchy := Hierarchy.of(before.space)):
        return after
    values = after.dense()
    denied = sparse.csr_array((before.dense() > 0) & (values[: len(before)] == 0), dtype=float)
    values[: len(before)][(denied @ hierarchy.ancestors.T).toarray() > 0] = 0
    listed = Labels(before.names, sparse.csr_array(values), listed=True)
    return replace(after, names=before.names, matrix=_closed(listed, listed, hierarchy, "data.answers").matrix)


def _closed(labels: Labels, aligned: Labels, hierarchy: Hierarchy, source: str) -> Labels:
    names = aligned.names
    values, has_children = aligned.dense(), hierarchy.ancestors.sum(axis=0) > 1
    has_column = (labels.space.positions(names) >= 0) & (not labels.listed)
    if not labels.listed:
        values[:, has_children & ~has_column] = 0
    cells = sparse.coo_array(np.nan_to_num(values))
    above = hierarchy.ancestors[cells.col].tocoo()
    positive = cell_matrix(cells.row[above.row], above.col, cells.data[above.row], values.shape).toarray()
    denied = (values == 0) & has_column
    if clashes := np.count_nonzero(denied & (positive > 0)):
        log.warning(f"{source}: {clashes:,} cells say no to the parent of a label that the row has; they count as yes")
    is_ruled_out = (sparse.csr_array(denied & (positive == 0), dtype=float) @ hierarchy.ancestors.T).toarray() > 0
    is_open = np.isnan(values) & ~is_ruled_out & (positive == 0)
    is_unknown = (is_open | hierarchy.implied(is_open)) & (positive == 0)
    return Labels(aligned.names, sparse.csr_array(np.where(is_unknown, np.float32("nan"), positive)), labels.listed)
