"""What `data.hierarchy`, `data.descriptions` and `keep_labels` add to the training file's labels."""

import logging
from collections.abc import Mapping
from itertools import compress
from pathlib import Path
from typing import Any

import numpy as np

from mlx.base.errors import listing, require
from mlx.datasets.labels import Labels
from mlx.datasets.labels.changes import LabelChanges
from mlx.datasets.labels.hierarchy import Hierarchy, conformed_labels, parents_first
from mlx.datasets.labels.space import LabelSpace, name_key
from mlx.datasets.labels.taxonomy import Edge, fitted_to, with_ancestors
from mlx.datasets.options import ReadOptions
from mlx.datasets.readers.descriptions import read_descriptions, refuse_misspelled
from mlx.datasets.readers.taxonomies import path_edges, read_taxonomy

log = logging.getLogger(__name__)

_MOST_LABELS = 10_000  # Past this, whole columns of unknown cells would not fit in memory, so they are negative.


def lacks_labels(labels: Labels, earlier: LabelSpace) -> bool:
    """Whether training data has no positive of some label that an earlier model learned from rows."""
    described = set(earlier.unlisted).intersection(earlier.descriptions)
    learned = [name for name in earlier.leaves() if name not in described]
    if len(earlier) > _MOST_LABELS:  # Among so many, some have no positive in any file.
        return bool(labels.space.unknown_names(learned))
    return bool(learned) and not labels.aligned(learned).positive_counts.all()


def structured(
    labels: Labels, source: str, options: ReadOptions, inherited: LabelSpace, keeps: bool | None, has_text: bool = False
) -> Labels:
    """Return the training labels with their parents and descriptions, and with any labels that those bring.

    Args:
        inherited: The labels of the model that the run starts from, whose structure holds unless the settings give one.
        keeps: All of those stay, and come first. With None, those that go by their descriptions alone stay.
        has_text: The inputs have a text, so what a hierarchy's file says of its labels can describe them.
    """
    edges: list[Edge] = []
    from_hierarchy: dict[str, str] = {}
    changes = LabelChanges(inherited.former).then(options.label_map)
    if has_file := bool(options.hierarchy) and not _is_separator(options.hierarchy):
        taxonomy, kept = read_taxonomy(options, labels.space), list(inherited) if keeps else []
        edges, from_hierarchy, labels = fitted_to(taxonomy, labels, source, kept, options.screens_data, changes)
    given, in_file = labels.space, LabelSpace(child for _, child in edges)
    names = LabelSpace([*inherited, *inherited.unknown_names(given)] if keeps else given)
    descriptions = _descriptions(options, LabelSpace([*names, *names.unknown_names(in_file)]), changes, bool(inherited))
    if keeps is None:
        descriptions = {
            name: text for name, text in inherited.descriptions.items() if name in inherited.unlisted
        } | descriptions
    with_described = LabelSpace([*names, *names.unknown_names(list(descriptions))])
    if has_file:
        lacking_names = listing(map(repr, in_file.unknown_names(with_described)))
        require(
            not lacking_names, f"{_title(options.hierarchy, 'hierarchy')}: lacks the described labels {lacking_names}"
        )
    elif options.hierarchy:
        edges = [edge for name in with_described for edge in path_edges(name, str(options.hierarchy))]
        problem = f"data.hierarchy={options.hierarchy}: no label's name has that separator"
        require(any(parent for parent, _ in edges), f"{problem}; they are {listing(map(repr, given), 3)}")
    else:
        parents = inherited.parents | given.parents
        edges = [
            (parent, child) for child in with_ancestors(with_described, parents, source) for parent in parents[child]
        ]
    if not (edges or descriptions or keeps or inherited.descriptions):
        return labels
    space = _label_space([*names, *descriptions], edges, inherited.descriptions | descriptions)
    parents_first(space.parents, _title(options.hierarchy, "hierarchy"))
    if inherited.parents and not options.hierarchy and not given.parents and (roots := inherited.unknown_names(names)):
        advice = "to give them parents, say data.hierarchy="
        log.warning(f"{source}: the init model's hierarchy lacks {listing(roots)}; {advice}")
    unseen = [
        name for name in inherited.unknown_names(given.unknown_names(space.leaves())) if name in space.descriptions
    ]
    if unseen and len(labels):
        log.info(f"{source}: has no row of these labels, which go by their descriptions alone: {listing(unseen)}")
    if len(space) <= _MOST_LABELS:
        carried = given.unknown_names(inherited) if keeps else list(space.descriptions.keys() & inherited.unlisted)
        lacking = np.isin(space, carried)
        if keeps and (hierarchy := Hierarchy.of(space)):
            lacking |= hierarchy.implied(lacking[None])[0]
        space.unlisted = given.unknown_names([*unseen, *compress(space, lacking)])
    if has_text:
        space.descriptions = _label_space(space, [], from_hierarchy).descriptions | space.descriptions
    return conformed_labels(labels, space, source)


def _descriptions(
    options: ReadOptions, labels: LabelSpace, changes: LabelChanges, adds_to_a_model: bool
) -> dict[str, str]:
    if not options.descriptions:
        return {}
    with_former = LabelSpace([*labels, *labels.unknown_names(list(changes.successors))] if labels else [])
    descriptions = changes.descriptions(read_descriptions(options, with_former))
    require(descriptions, f"{_title(options.descriptions, 'descriptions')}: has no description")
    refuse_misspelled(list(descriptions), labels, _title(options.descriptions, "descriptions"), adds_to_a_model)
    return descriptions


def _label_space(names: list[str], edges: list[Edge], descriptions: dict[str, str]) -> LabelSpace:
    """The `names`, then those that only the edges mention. Each is spelled as where it first occurs."""
    spelling: dict[str, str] = {}
    for name in [*names, *(name for edge in edges for name in edge if name)]:
        spelling.setdefault(name_key(name), name)
    space = LabelSpace(spelling.values())
    pairs = ((spelling[name_key(parent)], spelling[name_key(child)]) for parent, child in edges if parent)
    for parent, child in dict.fromkeys(pairs):
        space.parents.setdefault(child, []).append(parent)
    space.descriptions = {
        spelling[name_key(name)]: text for name, text in descriptions.items() if name_key(name) in spelling
    }
    return space


def _is_separator(hierarchy: object) -> bool:
    return isinstance(hierarchy, str) and not any(map(str.isalnum, hierarchy))


def _title(setting: object, name: str) -> str:
    return setting if isinstance(setting, str) else f"data.{name}"


def structure_files(options: Mapping[str, Any]) -> list[Path]:
    """Return the files that `data.hierarchy` and `data.descriptions` name."""
    named = (options.get(key) for key in ("hierarchy", "descriptions"))
    return [Path(setting) for setting in named if isinstance(setting, str) and not _is_separator(setting)]
