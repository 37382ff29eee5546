"""A hierarchy as its file states it, and fitting it to the labels that the rows have."""

import logging
import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from difflib import get_close_matches
from typing import NamedTuple

import numpy as np
from scipy import sparse

from mlx.base.errors import MlxError, listing, nearest, require
from mlx.datasets.labels import Labels
from mlx.datasets.labels.changes import LabelChanges
from mlx.datasets.labels.hierarchy import parents_first
from mlx.datasets.labels.space import LabelSpace, loose_key, name_key

log = logging.getLogger(__name__)

Edge = tuple[str | None, str]  # A parent, or None for a root, and a child.
_CATCH_ALLS = {"other", "others", "misc", "miscellaneous", "general", "unknown", "unspecified", "various", "none"}
_MOST_SPELLINGS_COMPARED = 100


@dataclass
class Taxonomy:
    """Nodes by their keys, which are ids if there are `names`, and otherwise the names themselves.

    Attributes:
        source: Names it in messages.
        parents: Those of every node.
        is_vocabulary: It is far larger than a data set, so only the terms in use and their ancestors become labels.
    """

    source: str
    parents: dict[str, list[str]]
    names: dict[str, str] = field(default_factory=dict)
    descriptions: dict[str, str] = field(default_factory=dict)
    is_vocabulary: bool = False

    @classmethod
    def of(cls, source: str, edges: Iterable[Edge]) -> "Taxonomy":
        """Each key is spelled as where it first occurs."""
        spelling: dict[str, str] = {}
        parents: dict[str, dict[str, None]] = {}
        stated = set()
        for edge in edges:
            parent, child = (name and spelling.setdefault(name_key(name), name) for name in edge)
            if parent:
                parents.setdefault(parent, {})
            parents.setdefault(str(child), {}).update(dict.fromkeys([parent] if parent else []))
            stated.add(child)
        taxonomy = cls(source, {key: list(above) for key, above in parents.items()})
        taxonomy._refuse_misspelled([key for key in parents if key not in stated])
        return taxonomy

    def _refuse_misspelled(self, roots: list[str]) -> None:
        """A parent that is never listed itself would become a new root, though it may be a slip for a listed node."""
        listed = {loose_key(key): key for key in self.parents.keys() - roots}
        for root in roots[:_MOST_SPELLINGS_COMPARED]:
            key, digits = loose_key(root), re.findall(r"\d+", root)
            for twin in [key] if key in listed else get_close_matches(key, listed, 1, 0.88):
                if root not in self.parents[listed[twin]] and (twin == key or re.findall(r"\d+", twin) == digits):
                    advice = "spell them alike, or list the first as a root too"
                    raise MlxError(f"{self.source}: has the parent {root!r}, but the label {listed[twin]!r}; {advice}")
        undefined = [root for root in roots if root.isdecimal()]
        if undefined and not any(map(str.isdecimal, listed)):
            advice = "give the file a column or key called 'id'"
            raise MlxError(f"{self.source}: its parents are ids, such as {listing(undefined, 3)}; {advice}")

    def has_ids_of(self, labels: LabelSpace) -> bool:
        """Whether the labels go by the nodes' ids, rather than by their names."""
        ids, names = (LabelSpace(keys).positions(labels) >= 0 for keys in (self.parents, self.names.values()))
        return bool(self.names and ids.sum() >= names.sum() and ids.any())

    def texts(self, labels: LabelSpace) -> dict[str, str]:
        """Return what the file says of each node, under the id or the name that the labels go by."""
        if not self.has_ids_of(labels):
            return {self.names.get(key, key): text for key, text in self.descriptions.items() if text}
        parts = {key: filter(None, (self.names.get(key), self.descriptions.get(key))) for key in self.parents}
        return {key: text for key in parts if (text := ": ".join(parts[key])) not in ("", key)}


class Fitted(NamedTuple):
    """A hierarchy under the names that the labels go by, and the labels with their namesakes told apart."""

    edges: list[Edge]
    descriptions: dict[str, str]
    labels: Labels


def fitted_to(
    taxonomy: Taxonomy, labels: Labels, source: str, also_needed: list[str], splits: bool, changes: LabelChanges
) -> Fitted:
    """Check a hierarchy against the rows' labels. It must have all of them, and the names in `also_needed`.

    With `splits`, a name under several parents may become a label for each. The `changes` apply to its names too.
    """
    title, order = taxonomy.source, parents_first(taxonomy.parents, taxonomy.source)
    advice = "docs/structure.md shows the forms that it may have"
    require(any(taxonomy.parents.values()), f"{title}: gives no label a parent; {advice}")
    if not taxonomy.names:
        parents = _with_namesakes_split(taxonomy, order, labels) if splits else taxonomy.parents
    else:
        parents = taxonomy.parents if taxonomy.has_ids_of(labels.space) else _by_name(taxonomy, order)
    parents = changes.parents(parents)
    known = LabelSpace(parents, parents)
    labels = told_apart(labels, known, source)
    if missing := known.unknown_names([*labels.names, *also_needed]):
        advice = f"list a label without a parent as a root; {nearest(missing[0], known)}"
        raise MlxError(f"{title}: lacks the labels {listing(map(repr, missing))}; {advice}")
    leaves, roots = known.leaves(), [name for name in known if not parents[name]]
    if len(roots) > len(leaves) and len(labels.space.unknown_names(leaves)) == len(leaves):
        problem = f"no row has one of its leaves, such as {listing(map(repr, leaves), 3)}"
        raise MlxError(f"{title}: seems upside down, since {problem}; a parent comes before its children")
    kept = with_ancestors([*labels.names, *also_needed], parents, title) if taxonomy.is_vocabulary else parents
    edges: list[Edge] = [(parent, name) for name in kept for parent in parents[name] or [None]]  # type: ignore[list-item]
    return Fitted([(None, name) for name in kept] + edges, changes.descriptions(taxonomy.texts(labels.space)), labels)


def with_ancestors(names: Iterable[str], parents: dict[str, list[str]], source: str) -> list[str]:
    """Return the keys of `parents` that are among the `names` or above one."""
    wanted = set(map(name_key, names))
    for name in reversed(parents_first(parents, source)):
        if name_key(name) in wanted:
            wanted.update(map(name_key, parents.get(name, ())))
    return [name for name in parents if name_key(name) in wanted]


def _by_name(taxonomy: Taxonomy, order: list[str]) -> dict[str, list[str]]:
    """Nodes that share a name get their parent's name before it."""
    uses, names = Counter(name_key(taxonomy.names[key]) for key in order), {}  # type: ignore[var-annotated]
    for key in order:
        name, above = taxonomy.names[key], taxonomy.parents[key]
        names[key] = f"{names[above[0]]}/{name}" if above and uses[name_key(name)] > 1 else name
    parents: dict[str, list[str]] = {}
    for key, above in taxonomy.parents.items():
        parents.setdefault(names[key], []).extend(names[parent] for parent in above)
    return parents


def _with_namesakes_split(taxonomy: Taxonomy, order: list[str], labels: Labels) -> dict[str, list[str]]:
    """Split each name that stands under several parents, if the rows name one of them with it.

    Otherwise it is one label with several parents. A name that the rows spell as "Billing/Other" is split too.
    """
    if all(len(above) < 2 for above in taxonomy.parents.values()):
        return taxonomy.parents
    cells, versions, doubtful = _Cells(labels), {}, []  # type: ignore[var-annotated]
    with_parent = [cells.beside(name, above)[:, 0] for name, above in taxonomy.parents.items() if len(above) == 1]
    names_parents = not len(found := np.concatenate([[], *with_parent])) or (found > 0).mean() > 0.8
    parents: dict[str, list[str]] = {}
    for name in order:
        stated = taxonomy.parents[name]
        above = [version for parent in stated for version in versions[parent]]
        has = cells.beside(name, above) if len(above) > 1 else np.empty((0, 0))
        is_spelled_out = len(above) > 1 and any(cells.has(f"{parent}/{name}") for parent in above)
        picks_one = names_parents and 2 * ((has > 0).any(1) & (has == 0).any(1)).sum() > len(has)
        if is_spelled_out or picks_one or len(above) > len(stated):
            cells.split(name, above)
            used = [parent for parent in above if cells.has(f"{parent}/{name}")] if len(above) > len(stated) else []
            versions[name] = [f"{parent}/{name}" for parent in used or above]
            parents |= {f"{parent}/{name}": [parent] for parent in used or above}
            continue
        versions[name], parents[name] = [name], above
        if len(has) and not (has > 0).all():
            doubtful.append(name)
    if split := [name for name in order if versions[name] != [name]]:
        shown = listing((repr(version) for name in split for version in versions[name]), 4)
        log.info(f"{taxonomy.source}: a name under several parents is a label for each, by the row's parent: {shown}")
    for name in sorted(doubtful, key=lambda name: loose_key(name) not in _CATCH_ALLS)[:1]:
        problem = f"{taxonomy.source}: {name!r} stands under {listing(map(repr, parents[name]))}"
        advice = f"if these are different labels, write them in the rows as {f'{parents[name][0]}/{name}'!r}"
        require(loose_key(name) not in _CATCH_ALLS, f"{problem}, and the rows do not say which they mean; {advice}")
        log.warning(f"{problem}, so it implies them all (names like it: {len(doubtful):,}); {advice}")
    return {version: parents[version] for name in taxonomy.parents for version in versions[name]}


def told_apart(labels: Labels, space: LabelSpace, source: str) -> Labels:
    """Give a row's "Other" to the label "Billing/Other" if the row has "Billing". Refuse a row that does not say."""
    namesakes: dict[str, dict[str, str]] = {}
    for name in parents_first(space.parents, source):
        for parent in space.parents.get(name, [])[:1]:
            if name.startswith(f"{parent}/"):
                namesakes.setdefault(name_key(name[len(parent) + 1 :]), {})[parent] = name
    written = {name_key(name): name for name in labels.names if name_key(name) in namesakes}
    labelled = set(map(name_key, space))
    shared = [key for key in namesakes if key in written and (len(namesakes[key]) > 1 or key not in labelled)]
    if not shared:
        return labels
    cells, split = _Cells(labels), []
    for key in shared:
        name, above = written[key], list(namesakes[key])
        if unplaced := int((~(cells.beside(name, above) > 0).any(1)).sum()):
            if len(above) == 1 or key in labelled:
                continue
            choices = listing(map(repr, namesakes[key].values()))
            advice = "give those rows the parent too, or write the whole name"
            raise MlxError(f"{source}: in {unplaced:,} rows, {name!r} could be any of {choices}; {advice}")
        split.append(name)
        cells.split(name, above)
    return cells.labels(without=split)


class _Cells:
    """The labels' columns one by one, so that some can be split."""

    def __init__(self, labels: Labels) -> None:
        self.given, matrix = labels, labels.matrix.tocsc()
        self.names = {name_key(name): name for name in labels.names}
        spans = zip(self.names, matrix.indptr, matrix.indptr[1:], strict=False)
        self.columns = {key: (matrix.indices[start:end], matrix.data[start:end]) for key, start, end in spans}

    def has(self, name: str) -> bool:
        return bool((self.column(name) > 0).any())

    def column(self, name: str) -> np.ndarray:
        """[rows], with NaN for unknown."""
        values = np.zeros(len(self.given), np.float32)
        if (key := name_key(name)) not in self.columns:
            return values if self.given.listed else values * np.nan
        values[self.columns[key][0]] = self.columns[key][1]
        return values

    def beside(self, name: str, others: list[str]) -> np.ndarray:
        """[rows that have `name`, others]."""
        rows, values = self.columns.get(name_key(name), (np.empty(0, int), np.empty(0)))
        if not len(rows := rows[values > 0]):
            return np.empty((0, len(others)))
        return np.column_stack([self.column(other)[rows] for other in others])

    def split(self, name: str, parents: list[str]) -> None:
        """Where a row has several of the parents, it is unknown under which the name stands."""
        values, has = self.column(name), np.column_stack([self.column(parent) > 0 for parent in parents])
        values[(values > 0) & (has.sum(1) > 1)] = np.nan
        for parent, rows in zip(parents, (has | ~has.any(1, keepdims=True) & np.isnan(values)[:, None]).T, strict=True):
            key = name_key(full := f"{parent}/{name}")
            column = np.where(rows, values, 0)
            if key in self.columns:
                column = np.where(self.column(full) > 0, self.column(full), column)
            self.names.setdefault(key, full)
            self.columns[key] = np.flatnonzero(column), column[np.flatnonzero(column)]

    def labels(self, without: list[str]) -> Labels:
        gone, given = set(map(name_key, without)), set(map(name_key, self.given.names))
        keys = [key for key, (_, values) in self.columns.items() if key not in gone and (key in given or len(values))]
        rows, values = (np.concatenate([self.columns[key][part] for key in keys]) for part in (0, 1))
        starts = np.cumsum([0, *(len(self.columns[key][0]) for key in keys)])
        matrix = sparse.csc_array((values, rows, starts), (len(self.given), len(keys)), np.float32).tocsr()
        return replace(self.given, names=LabelSpace(self.names[key] for key in keys), matrix=matrix)
