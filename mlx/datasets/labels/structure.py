"""What `data.hierarchy`, `data.descriptions` and `keep_labels` add to the training file's labels."""

import logging
from collections.abc import Iterator, Mapping
from difflib import get_close_matches
from itertools import compress
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import yaml

from mlx.base.errors import MlxError, listing, nearest, require
from mlx.base.storage import existing
from mlx.datasets.labels import Labels
from mlx.datasets.labels.hierarchy import Hierarchy, conformed_labels, parents_first
from mlx.datasets.labels.space import LabelSpace, name_key
from mlx.datasets.options import ReadOptions, Request
from mlx.datasets.parsing.files import parse_json, read_text, uncompressed_name
from mlx.datasets.parsing.table import Table, as_text
from mlx.datasets.readers import read_table

log = logging.getLogger(__name__)

Edge = tuple[str | None, str]  # A parent, or None for a root, and a child.
_NESTED_SUFFIXES = (".json", ".yaml", ".yml")
_MOST_LABELS = 10_000  # Past this, whole columns of unknown cells would not fit in memory, so they are negative.


def lacks_labels(labels: Labels, earlier: LabelSpace) -> bool:
    """Whether training data has no positive of some label that an earlier model learned from rows."""
    described = set(earlier.unlisted).intersection(earlier.descriptions)
    learned = [name for name in earlier.leaves() if name not in described]
    if len(earlier) > _MOST_LABELS:  # Among so many, some have no positive in any file.
        return bool(labels.space.unknown_names(learned))
    return bool(learned) and not labels.aligned(learned).positive_counts.all()


def structured(labels: Labels, source: str, options: ReadOptions, inherited: LabelSpace, keeps: bool | None) -> Labels:
    """Return the training labels with their parents and descriptions, and with any labels that those bring.

    Args:
        inherited: The labels of the model that the run starts from, whose structure holds unless the settings give one.
        keeps: All of those stay, and come first. With None, those that go by their descriptions alone stay.
    """
    given = labels.space
    names = LabelSpace([*inherited, *inherited.unknown_names(given)] if keeps else given)
    descriptions = read_descriptions(options, names) if options.descriptions else {}
    if keeps is None:
        descriptions = {
            name: text for name, text in inherited.descriptions.items() if name in inherited.unlisted
        } | descriptions
    with_described = LabelSpace([*names, *names.unknown_names(list(descriptions))])
    if options.hierarchy:
        edges = _given_edges(with_described, options)
    else:
        edges = _inherited_edges(with_described, inherited.parents | given.parents, source)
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
    if unseen:
        _report_unseen(unseen, given, source)
    if len(space) <= _MOST_LABELS:
        carried = given.unknown_names(inherited) if keeps else list(space.descriptions.keys() & inherited.unlisted)
        lacking = np.isin(space, carried)
        if keeps and (hierarchy := Hierarchy.of(space)):
            lacking |= hierarchy.implied(lacking[None])[0]
        space.unlisted = given.unknown_names([*unseen, *compress(space, lacking)])
    return conformed_labels(labels, space, source)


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


def _report_unseen(unseen: list[str], given: LabelSpace, source: str) -> None:
    """Name the described labels that no row has, with a warning if one looks like a misspelling."""
    words = [name for name in unseen[:99] if sum(map(str.isalpha, name)) > 1]  # Codes all look alike.
    typos = [f"{name!r} is much like {close!r}" for name in words for close in get_close_matches(name, given, 1, 0.85)]
    message = f"{source}: has no row of these labels, which go by their descriptions alone: {listing(unseen)}"
    log.log(logging.WARNING if typos else logging.INFO, "; ".join([message, *typos[:3]]))


def _inherited_edges(names: LabelSpace, parents: dict[str, list[str]], source: str) -> list[Edge]:
    """The edges of a model's or a file's hierarchy that lie above one of the `names`."""
    wanted = set(map(name_key, names))
    for name in reversed(parents_first(parents, source)):
        if name_key(name) in wanted:
            wanted.update(map(name_key, parents.get(name, ())))
    return [(parent, child) for child in parents if name_key(child) in wanted for parent in parents[child]]


def _given_edges(names: LabelSpace, options: ReadOptions) -> list[Edge]:
    """The edges of `data.hierarchy`, which must have all the `names`."""
    hierarchy = options.hierarchy
    if _is_separator(hierarchy):
        edges = [edge for name in names for edge in _path_edges(name, str(hierarchy))]
        require(any(parent for parent, _ in edges), f"data.hierarchy={hierarchy}: no label's name has that separator")
        return edges
    title, content = _title(hierarchy, "hierarchy"), _content(hierarchy, options, ("parent", "child"))
    edges = list(_table_edges(content) if isinstance(content, Table) else _nested_edges(content, None, title))
    known = LabelSpace(name for edge in edges for name in edge if name)
    if missing := known.unknown_names(names):
        advice = f"list a label without a parent as a root; {nearest(missing[0], dict.fromkeys(known))}"
        raise MlxError(f"{title}: lacks the labels {listing(map(repr, missing))}; {advice}")
    return edges


def _is_separator(hierarchy: object) -> bool:
    return isinstance(hierarchy, str) and not any(map(str.isalnum, hierarchy))


def _path_edges(name: str, separator: str) -> Iterator[Edge]:
    """Yield the edges from the root down to a name such as "grain/wheat", whose parent is "grain"."""
    parts = name.split(separator)
    path = [separator.join(parts[: depth + 1]).strip() for depth in range(len(parts)) if parts[depth].strip()]
    return zip([None, *path], [*path[:-1], name], strict=False)


class _Loader(yaml.BaseLoader):
    """Leaves every name a text, where YAML would make "no" false and "01" a number, and refuses a repeated key."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict:
        seen = set()
        for key, _ in node.value:
            if str(key.value) in seen:
                raise yaml.MarkedYAMLError(problem=f"{key.value!r} is there twice", problem_mark=key.start_mark)
            seen.add(str(key.value))
        return super().construct_mapping(node, deep)


def _title(setting: object, name: str) -> str:
    return setting if isinstance(setting, str) else f"data.{name}"


def _content(setting: object, options: ReadOptions, columns: tuple[str, str]) -> Any:
    """A mapping as it is, nested JSON or YAML, or a table."""
    if not isinstance(setting, str):
        return setting
    path = existing(setting)
    if (suffix := uncompressed_name(path).suffix.lower()) not in _NESTED_SUFFIXES:
        reading = ReadOptions(text=list(columns), encoding=options.encoding)
        return read_table(path, Request(reading, "input"))
    text = read_text(path, options.encoding)
    try:
        return parse_json(text, path) if suffix == ".json" else yaml.load(text, _Loader)
    except yaml.YAMLError as error:
        raise MlxError(f"{path}: is not valid YAML: {' '.join(str(error).split())[:200]}") from error


def _cells(table: Table, *wanted: tuple[str, ...]) -> list[pd.Series]:
    """The texts of one column for each tuple of names that it may have."""
    found = [next(filter(None, map(table.columns.get, names)), None) for names in wanted]
    if not all(found):
        expected = " and ".join(repr(names[0]) for names in wanted)
        problem = f"needs a header with the columns {expected}, but has {listing(table.columns.names)}"
        raise MlxError(f"{table.source}: {problem}")
    return [as_text(table.frame[name]).str.strip() for name in found]


def _table_edges(table: Table) -> Iterator[Edge]:
    parents, children = _cells(table, ("parent",), ("child", "label", "name"))
    table.refuse(children, children == "", "is blank; a root has a blank parent, and not a blank child")
    return zip((parent or None for parent in parents), children, strict=True)


def _nested_edges(node: object, parent: str | None, title: str) -> Iterator[Edge]:
    """A node is a name, a list of nodes, a mapping from names to their children, or `{"name", "children"}`."""
    if isinstance(node, Mapping):
        require("parent" not in node or "child" not in node, f"{title}: write parent and child pairs as a CSV table")
        is_record = isinstance(node.get("name"), str) and bool(node["name"])
        if is_record and (unused := node.keys() - {"name", "children"}):
            log.warning(f"{title}: only name and children are read, and not {listing(sorted(map(str, unused)))}")
        for name, children in [(node["name"], node.get("children"))] if is_record else node.items():
            yield parent, str(name).strip()
            yield from _nested_edges(children, str(name).strip(), title)
    elif isinstance(node, list | tuple | set):
        for child in sorted(node) if isinstance(node, set) else node:
            yield from _nested_edges(child, parent, title)
    elif node not in (None, "", "null", "~"):
        yield parent, str(node).strip()


def read_descriptions(options: ReadOptions, labels: LabelSpace) -> dict[str, str]:
    """Return each described label's text, from a mapping or from a table of `label` and `description`.

    A table of two columns needs no header, if its first line is about one of the `labels`.
    """
    title = _title(options.descriptions, "descriptions")
    content = _content(options.descriptions, options, ("label", "description"))
    if isinstance(content, Table):
        first, headings = content.columns.names, [("label", "name"), ("description", "text")]
        is_a_row = len(first) == 2 and not labels.unknown_names(first[:1]) and name_key(first[1]) not in headings[1]
        names, texts = _cells(content, *([(name,) for name in first] if is_a_row else headings))
        content.refuse(names, names == "", "is blank")
        keys = names.map(name_key)
        content.refuse(names, keys.duplicated() | (is_a_row & (keys == name_key(first[0]))), "is described twice")
        content = ({first[0]: first[1]} if is_a_row else {}) | dict(zip(names, texts, strict=True))
    require(isinstance(content, Mapping) and content, f"{title}: must map each label's name to its description")
    for name, text in content.items():
        require(isinstance(text, str | None), f"{title}: the description of {name!r} is not a text")
    return {str(name).strip(): text.strip() for name, text in content.items() if text and text.strip()}


def structure_files(options: Mapping[str, Any]) -> list[Path]:
    """Return the files that `data.hierarchy` and `data.descriptions` name."""
    named = (options.get(key) for key in ("hierarchy", "descriptions"))
    return [Path(setting) for setting in named if isinstance(setting, str) and not _is_separator(setting)]
