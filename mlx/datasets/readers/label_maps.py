"""`data.label_map`: each changed label's old name with its new one."""

import re
from collections.abc import Mapping
from typing import Any

from mlx.base.errors import MlxError, require
from mlx.base.storage import existing
from mlx.datasets.labels.space import loose_key, name_key
from mlx.datasets.options import ReadOptions, Request
from mlx.datasets.parsing.documents import NESTED_SUFFIXES, read_nested, read_rows, suffix_of
from mlx.datasets.parsing.table import cell_text
from mlx.datasets.readers import read_table

_RETIRED = ("", "null", "~")
_FORM = "must map each old name to its new one, or to null for a label that is retired"
_HEADINGS = [("old", "new"), ("from", "to"), ("source", "target"), ("before", "after"), ("current", "new"), ("", "new")]
_HEADER_ADVICE = "name the two columns 'old' and 'new'"
_MOST_ROWS_ABOVE_HEADER = 30


def read_label_map(setting: Any, encoding: str) -> dict[str, str | None]:
    """Take a mapping, or a file: JSON, YAML, or a table of old and new names."""
    title, pairs = (setting, _pairs_in(setting, encoding)) if isinstance(setting, str) else ("data.label_map", setting)
    require(isinstance(pairs, Mapping | list), f"{title}: {_FORM}")
    found: dict[str, tuple[str, str | None]] = {}
    for pair in pairs.items() if isinstance(pairs, Mapping) else pairs:
        require(isinstance(pair, tuple) and not isinstance(pair[1], list | dict), f"{title}: {_FORM}")
        old, new = (cell_text(name).strip() for name in pair)
        entry = old, None if new in _RETIRED else new
        require(old, f"{title}: has a blank old name")
        require(found.setdefault(name_key(old), entry)[1] == entry[1], f"{title}: gives {old!r} two new names")
    for old, successor in found.values():
        if successor and name_key((further := found.get(name_key(successor), (successor,) * 2))[1] or "") != name_key(
            successor
        ):
            raise MlxError(
                f"{title}: changes {old!r} to {further[0]!r}, which it changes too; give each its final name"
            )
    return dict(found.values())


def _pairs_in(file: str, encoding: str) -> Any:
    if suffix_of(path := existing(file)) in NESTED_SUFFIXES:
        return read_nested(path, encoding)
    if suffix_of(path) in (".xlsx", ".xlsm", ".parquet", ".pq"):
        frame = read_table(path, Request(ReadOptions(), "input")).frame
        rows = list(enumerate([list(frame), *frame.to_numpy(object).tolist()], 1))
    else:
        rows = read_rows(path, encoding)
    start, places = _header([cells for _, cells in rows[:_MOST_ROWS_ABOVE_HEADER]])
    old, new = places or (0, 1)
    for number, cells in rows[start:]:
        place = f"{file}, line {number}"
        require(places or not any(map(cell_text, cells[2:])), f"{place}: has over two cells; {_HEADER_ADVICE}")
        require(len(cells) > max(old, new), f"{place}: needs a new name, or an empty cell to retire the label")
        require(cell_text(cells[old]).strip(), f"{place}: the old name is blank")
    require(rows[start:], f"{file}: has no rows")
    return [(cells[old], cells[new]) for _, cells in rows[start:]]


def _header(rows: list[list[Any]]) -> tuple[int, tuple[int, int] | None]:
    """Return the first row under the header, and the columns of the old and the new names if it gives them."""
    for index, cells in enumerate(rows):
        titles = [re.sub(r"(name|label|tag)s?", "", loose_key(cell_text(cell) or "blank")) for cell in cells]
        # Only the first row may be a header of such plain words as labels have too.
        for old, new in _HEADINGS if index == 0 else _HEADINGS[:1]:
            if old in titles and new in titles:
                return index + 1, (titles.index(old), titles.index(new))
    return 0, None
