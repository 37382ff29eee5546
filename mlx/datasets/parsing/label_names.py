"""`data.label_names`: the names behind label ids."""

import re
from collections import Counter
from collections.abc import Mapping
from pathlib import Path

from mlx.base.errors import MlxError, listing, require
from mlx.base.storage import existing
from mlx.datasets.labels.space import loose_key
from mlx.datasets.options import ReadOptions
from mlx.datasets.parsing.documents import NESTED_SUFFIXES, read_nested, read_rows, suffix_of
from mlx.datasets.parsing.files import read_lines
from mlx.datasets.parsing.table import cell_text

# Headings and keys, as `loose_key` spells them. The earlier one wins where a file has several.
NAME_KEYS: tuple[str, ...] = ("name", "displayname", "labelname", "classname", "categoryname", "label", "child")
NAME_KEYS += ("title", "class", "category", "tag", "topic", "names", "labels", "classes", "tags")
ID_KEYS = ("id", "uniqueid", "labelid", "classid", "categoryid", "childid", "nodeid", "code", "uri", "mid", "index")


def read_label_names(options: ReadOptions) -> list[str] | None:
    return None if (names := names_by_id(options)) is None else list(names.values())


def names_by_id(options: ReadOptions) -> dict[str, str] | None:
    """Return each id's name. Where the file states no ids, they count its names from 0."""
    given = options.label_names
    if isinstance(given, str):
        given = _read(existing(given), options.encoding)
    return {str(number): name for number, name in enumerate(given)} if isinstance(given, list) else given


def _read(path: Path, encoding: str) -> list[str] | dict[str, str]:
    if suffix_of(path) in NESTED_SUFFIXES:
        return of_nested(read_nested(path, encoding), path)
    lines = [line.strip() for line in read_lines(path, encoding)]
    while lines and not lines[-1]:
        lines.pop()
    require(lines, f"{path}: holds no label names")
    if suffix_of(path) in (".csv", ".tsv") or all("\t" in line for line in lines):
        rows = [cells for _, cells in read_rows(path, encoding)]
        heading = list(map(loose_key, rows[0]))
        if set(heading) <= {*NAME_KEYS, *ID_KEYS} or (set(heading) & {*NAME_KEYS} and len(heading) > 1):
            return of_nested([dict(zip(heading, cells, strict=False)) for cells in rows[1:]], path)
        if {len(cells) for cells in rows} == {2}:
            is_id_last = all(cells[1].isdecimal() for cells in rows) and not rows[0][0].isdecimal()
            return _checked([(cells[is_id_last], cells[not is_id_last]) for cells in rows], path)
        lines = [cells[0] for cells in rows] if sum(map(len, rows)) == len(lines) else lines  # Without their quotes.
    if "" in lines:
        raise MlxError(f"{path}, line {lines.index('') + 1}: is blank, which would shift the ids of the names below it")
    numbered = [(match[1], match[2]) for line in lines if (match := re.fullmatch(r"(\d+)[\s,:;]+(\S.*)", line))]
    counts = [[str(number + first) for number in range(len(lines))] for first in (0, 1)]
    return dict(numbered) if [number for number, _ in numbered] in counts else lines


def of_nested(values: object, path: Path) -> dict[str, str]:
    """Take a list of names or of objects, or a mapping from ids to names or from names to ids."""
    if isinstance(values, Mapping):
        values = next((values[key] for key in ("id2label", "names", "labels", "categories") if key in values), values)
    if isinstance(values, Mapping):
        pairs = [(cell_text(key), cell_text(value)) for key, value in values.items()]
        require(not any(isinstance(value, list | dict) for value in values.values()), f"{path}: must map ids to names")
        is_id_last = all(value.isdecimal() for _, value in pairs) and not all(key.isdecimal() for key, _ in pairs)
        return _checked([(value, key) for key, value in pairs] if is_id_last else pairs, path)
    if not isinstance(values, list):
        raise MlxError(f"{path}: must list the labels' names")
    pairs = []
    for number, item in enumerate(values):
        fields = {loose_key(str(key)): value for key, value in item.items()} if isinstance(item, dict) else {}
        name = next((fields[key] for key in NAME_KEYS if key in fields), item)
        require(not isinstance(name, list | dict), f"{path}, item {number + 1}: has no name; call it 'name'")
        label_id = next((fields[key] for key in ("index", *ID_KEYS) if key in fields), number)
        pairs.append((cell_text(label_id), cell_text(name)))
    return _checked(pairs, path)


def _checked(pairs: list[tuple[str, str]], path: Path) -> dict[str, str]:
    """Whole numbers are put in order, since a vector's places follow them."""
    require(pairs, f"{path}: holds no label names")
    repeated = [label_id for label_id, count in Counter(label_id for label_id, _ in pairs).items() if count > 1]
    require(not repeated, f"{path}: repeats the ids {listing(repeated)}")
    blank = [label_id for label_id, name in pairs if not name.strip()]
    require(not blank, f"{path}: has no name for the ids {listing(blank)}")
    if all(label_id.isdecimal() for label_id, _ in pairs):
        pairs = sorted(pairs, key=lambda pair: int(pair[0]))
    return {label_id.strip("<>"): name.strip() for label_id, name in pairs}
