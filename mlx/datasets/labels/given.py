"""Labels that are already known of the rows to predict on."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
from scipy import sparse

from mlx.base.errors import MlxError, nearest, require
from mlx.datasets.labels.hierarchy import Hierarchy
from mlx.datasets.labels.space import LabelSpace, name_key
from mlx.datasets.parsing.table import cell_text, is_null

# [rows, labels], with 1 for a label that holds, -1 for one that does not, and 0 if unknown.
Given: TypeAlias = sparse.csr_array
_FORMS = "a list of the labels that hold, or {name: 0 or 1}"


def as_given(
    given: Any, space: LabelSpace, rows: int, place: Callable[[int], str] = "given[{}]".format
) -> Given | None:
    """Return the given cells with all that the hierarchy makes of them, or None if no row has any.

    Args:
        given: For each row a list of names, or a dict of names with 0 or 1, or None. Also a frame with a column for
            each of some labels, or an array [rows, labels]; in both, NaN is unknown.
        place: Names a row in messages.
    """
    if given is None or sparse.issparse(given):
        return given
    if isinstance(given, np.ndarray) and given.ndim == 2 and given.dtype.kind in "biuf":
        require(given.shape[1] == len(space), f"given has {given.shape[1]} columns, but there are {len(space)} labels")
        given = pd.DataFrame(given, columns=space)
    is_by_row = isinstance(given, Iterable) and not isinstance(given, str | Mapping)
    require(is_by_row, f"given must have an entry for each row: {_FORMS}")
    by_row = given.to_dict("records") if isinstance(given, pd.DataFrame) else list(given)
    require(len(by_row) == rows, f"given has {len(by_row):,} entries, but there are {rows:,} rows")
    former = {name_key(old): new for old, new in space.former.items()}
    entries = (_with_present_names(list(_cells(entry, place(row))), former) for row, entry in enumerate(by_row))
    stated = [(row, *cell) for row, cells in enumerate(entries) for cell in cells]
    if not stated:
        return None
    at, names, holds = map(np.array, zip(*stated, strict=True))
    columns = _columns(names.tolist(), space, lambda cell: place(int(at[cell])))
    yes, no = (
        sparse.csr_array((np.ones(kept.sum()), (at[kept], columns[kept])), shape=(rows, len(space)))
        for kept in (holds, ~holds)
    )
    for row, label in zip(*(_with_ancestors(yes, space) * no).nonzero(), strict=True):
        raise MlxError(f"{place(row)}: {space[label]!r} is given as 0, but it or a label below it is given as 1")
    return closed(yes.sign() - no.sign(), space)


def given_of(truth: np.ndarray, space: LabelSpace) -> Given:
    """Return the known cells of [rows, labels], in which NaN is unknown."""
    return closed(sparse.csr_array((truth > 0).astype(np.int8) - (truth == 0)), space)


def closed(given: Given, space: LabelSpace) -> Given:
    """A label that holds brings its ancestors, and one that does not rules out its descendants."""
    if hierarchy := Hierarchy.of(space):
        yes, no = (given > 0) @ hierarchy.ancestors, (given < 0) @ hierarchy.ancestors.T
        given = (2 * yes.sign() - no.sign()).sign()
    return given.astype(np.int8)


def _with_ancestors(cells: sparse.csr_array, space: LabelSpace) -> sparse.csr_array:
    return cells @ hierarchy.ancestors if (hierarchy := Hierarchy.of(space)) else cells


def _cells(entry: Any, place: str) -> Iterator[tuple[str, bool]]:
    """Yield the names that a row's entry states, each with whether it holds."""
    if isinstance(entry, str):
        entry = [entry] if entry.strip() else []
    if not isinstance(entry, Iterable):
        require(is_null(entry), f"{place}: must be {_FORMS}, not {entry!r}")
        return
    for name, value in entry.items() if isinstance(entry, Mapping) else ((name, 1) for name in entry):
        if not is_null(value):
            require(np.ndim(value) == 0 and value in (0, 1), f"{place}: {name!r} must be 0 or 1, not {value!r}")
            yield cell_text(name), bool(value)


def _with_present_names(cells: list[tuple[str, bool]], former: dict[str, str | None]) -> list[tuple[str, bool]]:
    """A label holds if one of its earlier names does, and does not if none of them does. Retired ones say nothing."""
    if not (earlier := {name_key(name): holds for name, holds in cells if name_key(name) in former}):
        return cells
    present = {name: holds for name, holds in cells if name_key(name) not in former}
    for label in filter(None, map(former.get, earlier)):
        values = [earlier.get(name) for name in former if former[name] == label]
        if True in values or None not in values:
            present[label] = True in values or present.get(label, False)
    return list(present.items())


def _columns(names: list[str], space: LabelSpace, place: Callable[[int], str]) -> np.ndarray:
    columns = space.positions(names)
    for cell in np.flatnonzero(columns < 0).tolist():
        raise MlxError(f"{place(cell)}: the model has no label {names[cell]!r}; {nearest(names[cell], space)}")
    return columns
