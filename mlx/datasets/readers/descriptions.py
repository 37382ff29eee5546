"""`data.descriptions`: a text for each label."""

import re
from collections.abc import Mapping
from difflib import get_close_matches
from typing import Any

from mlx.base.errors import MlxError, listing, require
from mlx.base.storage import existing
from mlx.datasets.labels.space import LabelSpace, loose_key, name_key
from mlx.datasets.options import ReadOptions, Request
from mlx.datasets.parsing.documents import NESTED_SUFFIXES, read_nested, read_rows, suffix_of
from mlx.datasets.parsing.label_names import ID_KEYS, NAME_KEYS
from mlx.datasets.parsing.table import Table, cell_text
from mlx.datasets.readers import ontologies, read_table
from mlx.datasets.readers.taxonomies import DESCRIPTION_KEYS

_MOST_SPELLINGS_COMPARED = 100

Rows = list[tuple[Any, list[str]]]  # Each with its place in the file.


def read_descriptions(options: ReadOptions, labels: LabelSpace) -> dict[str, str]:
    """Return each described label's text. The `labels` tell which column names them, and whether there is a header."""
    content, title = options.descriptions, "data.descriptions"
    if isinstance(content, str):
        title, path = content, existing(content)
        if suffix_of(path) in ontologies.SUFFIXES:
            texts = ontologies.read(path, options.encoding).texts(labels)
            return {name: texts[name] for name in texts.keys() - labels.unknown_names(list(texts))} or texts
        if suffix_of(path) in NESTED_SUFFIXES:
            content = read_nested(path, options.encoding)
        elif suffix_of(path) in (".xlsx", ".xlsm", ".parquet", ".pq"):
            content = read_table(path, Request(ReadOptions(text=["label", "description"]), "input"))
        else:
            return _of_rows(title, read_rows(path, options.encoding, "\t;,"), labels, "line")
    if isinstance(content, Table):
        cells = ([cell_text(cell).strip() for cell in row] for row in content.frame.to_numpy(object))
        rows = [(1, content.columns.names), *zip(content.frame.index, cells, strict=True)]
        return _of_rows(content.source, rows, labels, content.unit)
    if isinstance(content, list) and content and all(isinstance(item, Mapping) for item in content):
        keys = list(dict.fromkeys(key for item in content for key in item))
        rows = [(number, [cell_text(item.get(key)).strip() for key in keys]) for number, item in enumerate(content, 1)]
        return _of_rows(title, [(0, list(map(str, keys))), *rows], labels, "item")
    if isinstance(content, list) and all(isinstance(name, str) for name in content):
        content = dict.fromkeys(content)
    if not (isinstance(content, Mapping) and content):
        raise MlxError(f"{title}: must map each label's name to its description")
    for name, text in content.items():
        require(isinstance(text, str | None), f"{title}: the description of {name!r} is not a text")
    return _filled({str(name).strip(): (text or "").strip() for name, text in content.items()}, labels)


def _of_rows(title: str, rows: Rows, labels: LabelSpace, unit: str) -> dict[str, str]:
    require(rows, f"{title}: is empty")
    known, heading_keys = set(map(loose_key, labels)), {*NAME_KEYS, *ID_KEYS, *DESCRIPTION_KEYS}
    start = next(
        (
            index
            for index, row in enumerate(rows[:30])
            if heading_keys.issuperset(map(loose_key, row[1][:2])) and len(row[1]) > 1
        ),
        0,
    )
    first = list(map(loose_key, rows[start][1]))
    is_bare = len(first) == 2 and first[1] not in heading_keys and (first[0] in known or first[0] not in heading_keys)
    headings, body = (["label", "description"], rows) if is_bare else (first, rows[start + 1 :])
    for number, cells in body:
        problem = (
            f"has {len(cells)} cells, but the table has {len(headings)}; a cell that holds the separator needs quotes"
        )
        require(not "".join(cells[len(headings) :]), f"{title}, {unit} {number}: {problem}")
    columns = [[cells[place] if place < len(cells) else "" for _, cells in body] for place in range(len(headings))]
    matches = [len(known.intersection(map(loose_key, column))) for column in columns]
    usual = [headings.index(key) for key in ("label", *NAME_KEYS, *ID_KEYS) if key in headings]
    named = max([*usual, *range(len(headings))], key=matches.__getitem__)
    others = [place for place in range(len(headings)) if place != named]
    stated = [headings.index(key) for key in DESCRIPTION_KEYS if key in headings and headings.index(key) != named]
    if not others or not (matches[named] or (named in usual and stated and not (is_bare and labels))):
        found = f"has {listing(rows[start][1])}; the labels are {listing(map(repr, labels), 3)}"
        raise MlxError(f"{title}: needs a header with the columns 'label' and 'description', but {found}")
    texts = columns[next(iter(stated), max(others, key=lambda place: sum(map(str.isalpha, "".join(columns[place])))))]
    exact = set(map(name_key, labels))
    described: dict[str, tuple[str, str]] = {}
    for (number, _), name, text in zip(body, columns[named], texts, strict=True):
        name = name[1:-1] if re.fullmatch(r"<.*>", name) and name_key(name) not in exact else name
        require(name, f"{title}, {unit} {number}: the label is blank")
        require(name_key(name) not in described, f"{title}, {unit} {number}: {name!r} is described twice")
        described[name_key(name)] = name, text
    return _filled(dict(described.values()), labels)


def _filled(texts: dict[str, str], labels: LabelSpace) -> dict[str, str]:
    """Where the file is all that says which labels there are, one without a text is described by its name."""
    return {name: text or name for name, text in texts.items() if text or not labels}


def refuse_misspelled(described: list[str], labels: LabelSpace, title: str, may_all_be_new: bool) -> None:
    """A described label needs no row, so a name that is spelled otherwise would silently become a second label."""
    new, bare = labels.unknown_names(described), LabelSpace(described).unknown_names(labels)
    undescribed = {loose_key(name): name for name in bare}
    twins = [(name, undescribed[loose_key(name)]) for name in new if loose_key(name) in undescribed]
    for name in new[:_MOST_SPELLINGS_COMPARED] if not twins and len(new) < len(described) else []:
        close = get_close_matches(loose_key(name), undescribed, 1, 0.8) if sum(map(str.isalpha, name)) > 3 else []
        twins += [(name, undescribed[key]) for key in close if re.findall(r"\d", key) == re.findall(r"\d", name)]
    if twins:
        pairs = listing((f"{name!r} for the label {label!r}" for name, label in twins), 3)
        raise MlxError(f"{title}: has {pairs}; spell them alike, or describe both if they differ")
    if labels and len(new) == len(described) > 1 and not may_all_be_new:
        spellings = f"it has {listing(map(repr, new), 3)}, and the rows have {listing(map(repr, labels), 3)}"
        raise MlxError(f"{title}: describes none of the rows' labels: {spellings}")
