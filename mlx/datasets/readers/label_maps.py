"""`data.label_map`: each changed label's old name with its new one."""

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
_HEADINGS = {"old": "new", "from": "to", "source": "target", "before": "after"}


def read_label_map(setting: Any, encoding: str) -> dict[str, str | None]:
    """Take a mapping, or a file: JSON, YAML, or a table of two columns."""
    title, pairs = (setting, _pairs_in(setting, encoding)) if isinstance(setting, str) else ("data.label_map", setting)
    require(isinstance(pairs, Mapping | list), f"{title}: {_FORM}")
    found: dict[str, tuple[str, str | None]] = {}
    for pair in pairs.items() if isinstance(pairs, Mapping) else pairs:
        require(isinstance(pair, tuple) and not isinstance(pair[1], list | dict), f"{title}: {_FORM}")
        old, new = (cell_text(name).strip() for name in pair)
        entry = old, None if new in _RETIRED else new
        require(old and found.setdefault(name_key(old), entry)[1] == entry[1], f"{title}: gives {old!r} two new names")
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
    for number, cells in rows:
        require(not any(map(cell_text, cells[2:])), f"{file}, line {number}: needs just an old name and a new one")
        require(len(cells) > 1, f"{file}, line {number}: needs a new name, or an empty cell to retire the label")
    first = [loose_key(str(cell)).removesuffix("name").removesuffix("label") for cell in (rows[0][1] if rows else ())]
    has_header = bool(first) and (_HEADINGS.get(first[0]) == first[1] or first[:2] == ["", "new"])
    return [tuple(cells[:2]) for _, cells in rows[has_header:]]
