"""Labels that were renamed, merged or retired, and labels that earlier files could not have."""

import logging
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import sparse

from mlx.base.errors import MlxError, listing, nearest
from mlx.datasets.labels import Labels, cell_matrix
from mlx.datasets.labels.space import LabelSpace, name_key

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class LabelChanges:
    """`successors` has each changed label's present name, or None if it is retired. Those with one name merge."""

    successors: Mapping[str, str | None]

    @cached_property
    def _by_key(self) -> dict[str, str | None]:
        return {name_key(old): new for old, new in self.successors.items()}

    def __call__(self, name: str) -> str | None:
        return self._by_key.get(name_key(name), name)

    def affected(self, names: Iterable[str]) -> list[str]:
        return [name for name in names if self(name) != name]

    def then(self, later: Mapping[str, str | None] | None) -> "LabelChanges":
        """Return these changes followed by `later` ones. A name that those give to a label is no former name."""
        after = LabelChanges(later or {})
        taken = {*after._by_key, *(name_key(new) for new in after.successors.values() if new)}
        earlier = {old: new and after(new) for old, new in self.successors.items() if name_key(old) not in taken}
        return LabelChanges(earlier | dict(after.successors))

    def former_names(self, space: LabelSpace) -> dict[str, str | None]:
        """Return the changes for labels to remember: those of names that are no label now."""
        return {old: self(old) for old in space.unknown_names(list(self.successors))}

    def space(self, old: LabelSpace) -> tuple[LabelSpace, np.ndarray]:
        """Return the changed labels, and each old label's column among them, or -1."""
        spelling: dict[str, str] = {}
        unchanged = {name_key(name): name for name in old if self(name) == name}
        for name in filter(None, map(self, old)):
            spelling.setdefault(name_key(name), unchanged.get(name_key(name), name))
        new = {name: spelling.get(name_key(self(name) or "")) for name in old}

        def parents(name: str) -> list[str]:
            """A retired parent hands its children on to its own parents."""
            found = []
            for parent in old.parents.get(name, ()):
                found += [own] if (own := new[parent]) else parents(parent)
            return found

        space = LabelSpace(spelling.values())
        space.former = LabelChanges(old.former).then(self.successors).former_names(space)
        for name, own in new.items():
            if own and (above := [parent for parent in parents(name) if parent != own]):
                space.parents[own] = list(dict.fromkeys(above))
            if own and name in old.descriptions:
                space.descriptions[own] = "; ".join(filter(None, [space.descriptions.get(own), old.descriptions[name]]))
        space.parents = {name: above for name, above in (space.parents | _merged_parents(old, new)).items() if above}
        listed = {new[name] for name in set(old) - set(old.unlisted)}
        space.unlisted = [name for name in space if name not in listed]
        return space, space.positions(name or "" for name in new.values())

    def descriptions(self, old: Mapping[str, str]) -> dict[str, str]:
        """A merged label has those of all its parts."""
        return self.space(LabelSpace(old, descriptions=old))[0].descriptions if self.affected(old) else dict(old)

    def parents(self, old: dict[str, list[str]]) -> dict[str, list[str]]:
        """Return every label's parents, from those of every label before."""
        if not self.affected(old):
            return old
        space, _ = self.space(LabelSpace(old, old))
        return {name: space.parents.get(name, []) for name in space}

    def labels(self, old: Labels, files: np.ndarray | None = None) -> Labels:
        """A merged cell is positive if one of its parts is, and otherwise unknown if one is.

        Args:
            files: [rows] the file of each. A part that one has no column for says nothing there.
        """
        if not self.affected(old.names):
            return old
        (space, columns), cells = self.space(old.space), old.matrix.tocoo()
        is_kept = columns[cells.col] >= 0
        for rows in rows_by_file(files).values() if not old.listed else ():
            has_column = old[rows].known_counts > 0
            is_covered = ~has_column & np.isin(columns, columns[has_column])
            is_kept &= ~(np.isin(cells.row, rows) & is_covered[cells.col])
        parts = (cells.row[is_kept], columns[cells.col[is_kept]], cells.data[is_kept])
        return Labels(space, cell_matrix(*parts, (len(old), len(space))), old.listed)


def _merged_parents(old: LabelSpace, new: Mapping[str, str | None]) -> dict[str, list[str]]:
    """A merged label holds wherever one of its parts does, so it implies only what all of them imply."""
    parts: dict[str | None, list[str]] = {}
    for name, own in new.items():
        parts.setdefault(own, []).append(name)

    def implied_by(name: str) -> set[str | None]:
        found, waiting = set(), [name]
        while waiting:
            found.add(next_name := waiting.pop())
            waiting += [parent for parent in old.parents.get(next_name, ()) if parent not in found]
        return {new[each] for each in found}

    def ancestors(own: str) -> set[str]:
        return {name for name in set.intersection(*map(implied_by, parts[own])) if name and name != own}

    merged = {own: ancestors(own) for own, names in parts.items() if own and len(names) > 1 and old.parents}
    return {own: sorted(above.difference(*map(ancestors, above))) for own, above in merged.items()}


def rows_by_file(files: np.ndarray | None) -> dict[str, np.ndarray]:
    return {} if files is None else {name: np.flatnonzero(files == name) for name in dict.fromkeys(files)}


def unknown_before(labels: Labels, new: Sequence[str], files: np.ndarray | None) -> Labels:
    """Make each of the `new` labels unknown in the files that have no positive of it."""
    columns = np.setdiff1d(labels.space.positions(new), [-1])
    for rows in list(rows_by_file(files).values()) or [np.arange(len(labels))] if len(columns) else ():
        lacking = columns[labels[rows].positive_counts[columns] == 0]
        cells = (np.repeat(rows, len(lacking)), np.tile(lacking, len(rows)))
        unknown = sparse.csr_array((np.full(len(cells[0]), np.nan, np.float32), cells), labels.matrix.shape)
        labels = replace(labels, matrix=labels.matrix + unknown)
    return labels


def check_names(label_map: Iterable[str], new_labels: Sequence[str], names: Iterable[str]) -> None:
    """A map may outlive the labels that it changes, so a name that matches none is only a warning there."""
    known = LabelSpace(names)
    for name in known.unknown_names(new_labels):
        raise MlxError(f"data.new_labels: no file or model has the label {name!r}; {nearest(name, known)}")
    if idle := known.unknown_names(list(label_map)):
        advice = nearest(idle[0], known)
        log.warning(f"data.label_map has no effect on {listing(map(repr, idle))}, which no file or model has; {advice}")
