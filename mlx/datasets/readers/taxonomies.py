"""The forms in which `data.hierarchy` may come: nested names, records with ids, tables, lines, OBO and SKOS."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import islice
from pathlib import Path
from typing import Any

from mlx.base.errors import MlxError, listing, nearest, require
from mlx.base.storage import existing
from mlx.datasets.labels.space import LabelSpace, loose_key, name_key
from mlx.datasets.labels.taxonomy import Edge, Taxonomy
from mlx.datasets.options import ReadOptions, Request
from mlx.datasets.parsing.documents import NESTED_SUFFIXES, read_nested, read_rows, suffix_of
from mlx.datasets.parsing.label_names import ID_KEYS, NAME_KEYS
from mlx.datasets.parsing.name_columns import LEVEL_HEADING
from mlx.datasets.parsing.table import ListCell, Table, cell_text, whole_number
from mlx.datasets.readers import ontologies, read_table

# Headings and keys, as `loose_key` spells them.
_PARENT_ID_KEYS = ("parentid", "parentids", "parentcode", "parenturi", "parent", "parents")
_PARENT_KEYS = (*_PARENT_ID_KEYS, "parentname", "parentlabel", "parentcategory", "broader", "isa")
_CHILDREN_KEYS = ("children", "childids", "childrenids", "subcategories", "subcategory", "narrower")
DESCRIPTION_KEYS = ("description", "definition", "text", "longtitle", "desc")
_NULLS = {"", "null", "~"}
_MARKS_OF_NO_PARENT = {"0", "-1", "none", "null", "nan", "-", "root"}
_PATH_SEPARATOR = " > "

Record = dict[str, Any]  # A node's fields, under their `loose_key`.


def read_taxonomy(options: ReadOptions, labels: LabelSpace) -> Taxonomy:
    """Read a file, a table or a dict. The rows' `labels` help to tell a heading or a wrapper from a node."""
    content, title = options.hierarchy, "data.hierarchy"
    if isinstance(content, str):
        title, path = content, existing(content)
        if suffix_of(path) in ontologies.SUFFIXES:
            return ontologies.read(path, options.encoding)
        if suffix_of(path) in NESTED_SUFFIXES:
            content = read_nested(path, options.encoding)
        elif suffix_of(path) in (".xlsx", ".xlsm", ".parquet", ".pq"):
            content = read_table(path, Request(ReadOptions(text=["parent", "child", "name"]), "input"))
        else:
            return _of_rows(title, _rows_of_text(path, options.encoding), labels, "line")
    if isinstance(content, Table):
        rows = zip(content.frame.index, content.frame.to_numpy(object).tolist(), strict=True)
        return _of_rows(content.source, [(1, content.columns.names), *rows], labels, content.unit)
    if isinstance(content, Mapping) and len(content) == 1 and labels.unknown_names(list(map(str, content))):
        (inner,) = content.values()  # As in {"categories": [...]}.
        content = inner if _are_records(inner) and _field(_record(inner[0]), ID_KEYS) is not None else content
    if isinstance(content, Mapping) and not _is_record(content) and _are_records(list(content.values())):
        content = [{"id": key, **fields} for key, fields in content.items()]
    if _is_record(content) or _are_records(content):
        return _of_records(title, list(_flattened(content, title)), labels)
    if isinstance(content, Mapping) and _maps_children_to_parents(content):
        return Taxonomy.of(title, ((_text(parent) or None, _text(child)) for child, parent in content.items()))
    return Taxonomy.of(title, _nested_edges(content))


def path_edges(name: str, separator: str) -> Iterator[Edge]:
    """Yield the edges from the root down to a name such as "grain/wheat", whose parent is "grain"."""
    parts = name.split(separator)
    path = [separator.join(parts[: depth + 1]).strip() for depth in range(len(parts)) if parts[depth].strip()]
    return zip([None, *path], [*path[:-1], name], strict=False)


def _text(value: object) -> str:
    text = whole_number(cell_text(value).strip())
    return "" if text in _NULLS else text


def _texts(value: object) -> list[str]:
    return list(filter(None, map(_text, value if isinstance(value, ListCell) else [value])))


def _record(fields: Mapping[Any, Any]) -> Record:
    return {loose_key(str(key)): value for key, value in fields.items()}


def _field(record: Record, keys: Iterable[str]) -> Any:
    return next((record[key] for key in keys if key in record), None)


def _is_record(node: object) -> bool:
    """Whether it is one node's fields, and not names with their children."""
    if not isinstance(node, Mapping):
        return False
    record = _record(node)
    has_links = not record.keys().isdisjoint([*_PARENT_KEYS, *_CHILDREN_KEYS])
    own = _field(record, ("name", "labelname", "id", *((*NAME_KEYS, *ID_KEYS) if has_links else ())))
    return (isinstance(own, str | int) and own != "") or not record.keys().isdisjoint(_PARENT_ID_KEYS)


def _are_records(nodes: object) -> bool:
    return isinstance(nodes, list) and bool(nodes) and all(map(_is_record, nodes))


def _maps_children_to_parents(names: Mapping[Any, Any]) -> bool:
    """As in {"wheat": "grain", "rice": "grain"}, where the values repeat."""
    parents = [_text(value) for value in names.values() if not isinstance(value, Mapping | list | tuple | set)]
    return len(parents) == len(names) and len(set(parents) - {""}) < len(list(filter(None, parents)))


def _nested_edges(top: object) -> Iterator[Edge]:
    """A node is a name, a list of nodes, a mapping from names to their children, or `{"name", "children"}`."""
    waiting: list[tuple[str | None, Any]] = [(None, top)]
    while waiting:
        parent, node = waiting.pop()
        if isinstance(node, list | tuple | set):
            waiting += reversed([(parent, child) for child in (sorted(node) if isinstance(node, set) else node)])
        elif not isinstance(node, Mapping):
            yield from [(parent, name) for name in _texts(node)]
        elif isinstance(node.get("name"), str) and node["name"]:
            waiting.append((parent, {(node["name"],): node.get("children")}))
        elif len(node) > 1:
            waiting += reversed([(parent, {(name,): below}) for name, below in node.items()])
        else:
            for key, below in node.items():
                yield parent, (name := str(key[0] if isinstance(key, tuple) else key).strip())
                waiting.append((name, below))


def _flattened(top: Any, title: str) -> Iterator[tuple[str, Record]]:
    """Yield each record with its place. One that stands within another gets that one as its parent."""
    waiting = [(None, node) for node in reversed(top if isinstance(top, list) else [top])]
    while waiting:
        parent, node = waiting.pop()
        record = _record(node)
        key, below = _field(record, (*ID_KEYS, *NAME_KEYS)), _field(record, _CHILDREN_KEYS)
        children = below if isinstance(below, ListCell) else [below]
        if parent is not None:
            record["parentid"] = parent
        record["children"] = [child for child in children if not isinstance(child, Mapping)]
        yield f"{title}, {key!r}", record
        inner = [child for child in children if isinstance(child, Mapping)]
        named = (
            {"name": name, "children": rest} for child in inner if not _is_record(child) for name, rest in child.items()
        )
        waiting += [(key, child) for child in reversed([*filter(_is_record, inner), *named])]


def _of_records(title: str, records: list[tuple[str, Record]], labels: LabelSpace) -> Taxonomy:
    """Parents and children go by id if the records have ids and use them, and otherwise by name."""
    nodes = []
    for place, record in records:
        node_id, name = (_text(_field(record, keys)) for keys in (ID_KEYS, NAME_KEYS))
        require(node_id or name, f"{place}: the child is blank; a root has a blank parent, and not a blank child")
        parents, children = (_texts(_field(record, keys)) for keys in (_PARENT_KEYS, _CHILDREN_KEYS))
        text = _text(_field(record, DESCRIPTION_KEYS))
        nodes.append((place, node_id or name, name or node_id, parents, children, text))
    names = {node_id: name for _, node_id, name, *_ in nodes}
    by_name = {name_key(name): node_id for node_id, name in names.items()}
    linked = {link for *_, parents, children, _ in nodes for link in (*parents, *children)}
    has_ids = any(node_id != name for node_id, name in names.items())
    goes_by_id = has_ids and len(linked & names.keys()) >= len(set(map(name_key, linked)) & by_name.keys())
    goes_by_id &= bool(linked & names.keys()) or all(map(str.isdecimal, linked))
    # A table's own row numbers are no ids if a name has several lines.
    has_ids = goes_by_id or (has_ids and len(by_name) == len(names) and set(map(name_key, linked)) <= by_name.keys())

    def key(link: str, place: str) -> str | None:
        found = link if link in names and goes_by_id else by_name.get(name_key(link))
        is_blank = link.lower() in _MARKS_OF_NO_PARENT - (set() if has_ids else {"root", "0"})
        if found is None and is_blank and labels.unknown_names([link]):
            return None
        if has_ids and found is None:
            raise MlxError(f"{place}: no node has the id {link!r}; {nearest(link, names)}")
        return found if has_ids else link

    edges: list[Edge] = []
    for place, node_id, name, parents, children, _ in nodes:
        own = node_id if has_ids else name
        require(
            not has_ids or names[node_id] == name, f"{place}: the id {node_id!r} is also that of {names[node_id]!r}"
        )
        above = [key(parent, place) for parent in parents]
        edges += [(None if has_ids and parent == own else parent, own) for parent in above or [None]]
        edges += [(own, below) for child in children if (below := key(child, place))]
    taxonomy = Taxonomy.of(title, edges)
    taxonomy.names = {node_id: names[node_id] for node_id in taxonomy.parents} if has_ids else {}
    taxonomy.descriptions = {node_id if has_ids else name: text for _, node_id, name, *_, text in nodes}
    return taxonomy


def _rows_of_text(path: Path, encoding: str) -> list[tuple[int, list[str]]]:
    rows = [row for row in read_rows(path, encoding, "\t") if not row[1][0].startswith("# ")]
    if any(len(cells) > 1 or _PATH_SEPARATOR in cells[0] for _, cells in rows) and suffix_of(path) != ".csv":
        return rows
    rows = read_rows(path, encoding, "\t,;")
    return rows if any(len(cells) > 1 for _, cells in rows) else read_rows(path, encoding, " ")


def _of_rows(title: str, rows: Sequence[tuple[int, list[Any]]], labels: LabelSpace, unit: str) -> Taxonomy:
    """A table under a header, a path on each line, or else a parent and then its children on each line."""
    require(rows, f"{title}: is empty")
    for index, (_, cells) in enumerate(islice(rows, 30)):  # There may be a title above the header.
        headings, body = [loose_key(cell_text(cell)) for cell in cells], rows[index + 1 :]
        if set(headings) & {*_PARENT_KEYS, *_CHILDREN_KEYS[:3]} and set(headings) & {*ID_KEYS, *NAME_KEYS}:
            records = [(f"{title}, {unit} {number}", dict(zip(headings, row, strict=False))) for number, row in body]
            return _of_records(title, records, labels)
        levels = [place for place, cell in enumerate(cells) if LEVEL_HEADING.fullmatch(cell_text(cell))]
        levels = [0, 1] if headings[:2] == ["category", "subcategory"] else levels
        if len(levels) > 1:
            return _of_paths(
                title, _filled_down([[row[place] if place < len(row) else "" for place in levels] for _, row in body])
            )
    lines = [_texts(cells) for _, cells in rows]
    if any(_PATH_SEPARATOR in cell for line in lines for cell in line[-1:]):
        return _of_paths(title, [line[-1].split(_PATH_SEPARATOR) for line in lines if line])
    later = LabelSpace([*labels, *(name for line in lines[1:] for name in line)])
    if len(later.unknown_names(lines[0])) == len(lines[0]):
        raise MlxError(f"{title}: needs a header with the columns 'parent' and 'child', but has {listing(lines[0])}")
    # The formats that list children need a line for the top, which they call Root.
    top = {line[0] for line in lines if name_key(line[0]) == "root" and labels.unknown_names(line[:1])}
    edges: list[Edge] = [(None if line[0] in top else line[0], child) for line in lines for child in line[1:]]
    return Taxonomy.of(title, edges + [(None, line[0]) for line in lines if len(line) == 1 and line[0] not in top])


def _filled_down(rows: list[list[Any]]) -> list[list[str]]:
    """A sheet often names a parent only on the first of its lines."""
    paths: list[list[str]] = [[]]
    for row in rows:
        cells = list(map(_text, row))
        depth = next((depth for depth, cell in enumerate(cells) if cell), 0)
        paths.append([*paths[-1][:depth], *filter(None, cells)])
    return paths


def _of_paths(title: str, paths: Iterable[list[str]]) -> Taxonomy:
    """The rows may go by the whole paths, which serve as ids, or by their last names."""
    joined = (_PATH_SEPARATOR.join(name.strip() for name in path) for path in paths if path)
    taxonomy = Taxonomy.of(title, (edge for path in joined for edge in path_edges(path, _PATH_SEPARATOR)))
    taxonomy.names = {path: path.rpartition(_PATH_SEPARATOR)[2] for path in taxonomy.parents}
    return taxonomy
