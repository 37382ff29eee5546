"""Labels given as a list for each row."""

import ast
import json
import logging
import re
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from mlx.datasets.files import existing, read_lines
from mlx.datasets.label_space import name_key
from mlx.datasets.labels import Labels, cell_matrix
from mlx.datasets.options import ReadOptions, Request
from mlx.datasets.parsing.table import Table, cell_text, is_null, whole_number
from mlx.errors import MlxError, listing, require

log = logging.getLogger(__name__)

# A row's labels with their weights, NaN being unknown; None where all of the row is unknown.
LabelSet = Mapping[str, float] | None

_SEPARATORS = ",;|"
_BRACKETED = re.compile(r"^[\[{]([^\[\]{}]*)[\]}]$")
_FLAG_PAIRS = [{"0", "1"}, {"-1", "1"}, {"true", "false"}, {"yes", "no"}]
_VECTOR = "looks like a 0/1 vector; list the names or ids, or give each label a column"
_QUOTED = r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*\""""
_COLLECTION = re.compile(rf"[\[({{]\s*(?:(?:{_QUOTED})\s*(?:,\s*)?)*[\])}}]|set\(\)", re.DOTALL)


def read_label_names(options: ReadOptions) -> list[str] | None:
    """The names behind integer label ids: id 0 is the first line of `data.label_names`."""
    if not isinstance(options.label_names, str):
        return options.label_names
    path = existing(options.label_names)
    names = [line.strip() for line in read_lines(path, options.encoding)]
    while names and not names[-1]:
        names.pop()
    require(names, f"{path}: holds no label names")
    if "" in names:
        raise MlxError(f"{path}, line {names.index('') + 1}: is blank, which would shift the ids of the names below it")
    return names


def read_label_lists(table: Table, column: str, request: Request) -> Labels:
    _refuse_vectors(table, column)
    cells = []
    for position, cell in enumerate(table.frame[column].tolist()):
        try:
            cells.append(_unpacked(cell))
        except MlxError as error:
            raise MlxError(f"{table.place(position, column)}: {error}") from None
    texts = [cell.strip() for cell in cells if isinstance(cell, str) and cell.strip() not in ("", "?")]
    if all(_BRACKETED.fullmatch(text) for text in texts):  # Lists without quotes, as PostgreSQL writes them.
        cells = [_BRACKETED.sub(r"\1", cell.strip()) if isinstance(cell, str) else cell for cell in cells]
    # Among real lists, a null is no list at all; among strings it is how a blank cell was stored.
    null_is_unknown = any(isinstance(cell, list | dict | np.ndarray) for cell in table.frame[column])
    whole = {name_key(name) for name in request.schema.labels} if request.schema else set()
    plain = {cell for cell in cells if isinstance(cell, str) and name_key(cell) not in whole}
    separator = request.options.label_separator or _separator(table, column, cells, plain)

    def label_set(cell: Any) -> LabelSet:
        if cell is None:
            return None if null_is_unknown else {}
        if isinstance(cell, str):
            names = cell.split(separator) if separator and cell in plain else [cell]
            return None if cell.strip() == "?" else dict.fromkeys(names, 1.0)
        return cell

    sets = list(map(label_set, cells))
    # Where no row names a label, only the model's names can carry the rows that are unknown.
    declared = request.schema.labels if request.schema and not any(sets) else None
    labels = listed_labels(sets, request.options, table.source, lambda row: table.place(row, column), declared)
    if not separator:
        _warn_of_spaces(table.source, labels.names)
        if not request.schema and {name_key(name) for name in labels.names} in _FLAG_PAIRS:
            found = listing(map(repr, labels.names))
            log.warning(f"{table.source}: read {found} as two labels; if it is one label, say data.labels=[{column}]")
    return labels


def listed_labels(
    rows: Iterable[LabelSet],
    options: ReadOptions,
    source: str,
    place: Callable[[int], str],
    declared: Sequence[str] | None = None,
) -> Labels:
    """Labels from each row's set. Their order is that of `data.label_names` or `declared`, else sorted."""
    sets = list(rows)
    uses = Counter(name for row in sets for name in row or () if name.strip())
    # A space after a separator is layout, not another spelling. The commonest spelling of a name comes first.
    spellings = list(dict.fromkeys(name.strip() for name, _ in uses.most_common()))
    if (names := read_label_names(options)) is not None:
        by_name = {name_key(name): column for column, name in enumerate(names)}
        by_id = {str(column): column for column in range(len(names))}
        lookup = by_id if all(name.isdecimal() for name in spellings) and set(spellings) - set(by_name) else by_name
        for name in (name for name in uses if name_key(name) not in lookup):
            row = next(row for row, found in enumerate(sets) if name in (found or ()))
            raise MlxError(f"{place(row)}: {name!r} is not in data.label_names, whose ids are 0 to {len(names) - 1}")
        column_of = {name: lookup[name_key(name)] for name in uses}
    else:
        names = list(declared or sorted(spellings, key=lambda name: (name.isdecimal() and len(name), name_key(name))))
        index = {name.strip(): column for column, name in enumerate(names)}
        column_of = {name: index[name.strip()] for name in uses}

    unknown_row = dict.fromkeys(range(len(names)), np.nan)
    cells = np.fromiter(
        (
            (row, column, weight)
            for row, found in enumerate(sets)
            for column, weight in (
                unknown_row.items() if found is None else ((column_of[n], w) for n, w in found.items() if n in uses)
            )
        ),
        dtype=[("row", np.int64), ("column", np.int64), ("weight", np.float32)],
    )
    matrix = cell_matrix(cells["row"], cells["column"], cells["weight"], (len(sets), len(names)))
    return Labels.from_matrix(names, matrix, listed=True, source=source)


def _refuse_vectors(table: Table, column: str) -> None:
    """A 0/1 vector in each cell would be read as the labels "0" and "1". It shows by a value that repeats."""
    cells = table.frame[column]
    texts = [re.sub(r"\.0*\b|\.(?=[ \]])", "", cell_text(cell)) for cell in cells.iloc[:1000].tolist()]
    vectors = [re.findall("[01]", text) for text in texts if re.fullmatch(r"[\[(]?[01]([\s,;|]+[01])+[\])]?", text)]
    if len(vectors) == len(texts) and len(set(map(len, vectors))) == 1:
        table.refuse(cells, [len(set(vector)) < len(vector) for vector in vectors], _VECTOR)


def _unpacked(cell: Any) -> str | dict[str, float] | None:
    """A cell as names with weights if it is a collection or spells one; otherwise as text, or None for a null."""
    if isinstance(cell, str):
        cell = parse_list(cell)
    if isinstance(cell, dict):
        weights = {str(name): np.nan if weight is None else weight for name, weight in cell.items()}
        valid = all(isinstance(weight, int | float) and not (weight < 0 or weight > 1) for weight in weights.values())
        require(valid, "an object of labels must map each name to a number in [0, 1], or to null for unknown")
        return weights
    if isinstance(cell, list | tuple | set | frozenset | np.ndarray):
        items = cell.tolist() if isinstance(cell, np.ndarray) else list(cell)
        valid = all(isinstance(item, str | int | float) and not is_null(item) for item in items)
        require(valid, "a list of labels must hold only names or ids")
        flags = len(items) > 2 and all(not isinstance(item, str) and item in (0, 1) for item in items)
        require(not flags, f"this {_VECTOR}")
        return dict.fromkeys(map(cell_text, items), 1.0)
    return None if is_null(cell) else cell_text(cell)


def parse_list(cell: str) -> Any:
    """Return the list or object that a text spells as JSON, Python or NumPy print them, or else the text."""
    text = cell.strip()
    if "np." in text:  # How NumPy 2 prints the items of a list.
        text = re.sub(rf"np\.\w+\(({_QUOTED}|\d+)\)", r"\1", text)
    if text[:1] in ("[", "{"):
        with suppress(ValueError, RecursionError):
            return json.loads(text)
    # Item by item, since Python would join the names of NumPy's ['a' 'b'] into one.
    if _COLLECTION.fullmatch(text):
        with suppress(ValueError, SyntaxError):
            return [ast.literal_eval(item) for item in re.findall(_QUOTED, text)]
    if re.fullmatch(r"\[[\d\s]*\]|[({]\d+,[\d\s,]*[)}]", text):
        return [int(item) for item in re.findall(r"\d+", text)]
    require(not re.match(r"""[\[({]\s*['"]|\[\[""", text), f"{text[:80]!r} is not a well-formed list")
    return text[1:-1].split(",") if re.fullmatch(r"\[[^\[\]]*,[^\[\]]*\]", text) else whole_number(cell)


def _separator(table: Table, column: str, cells: list[Any], plain: set[str]) -> str | None:
    used = [mark for mark in _SEPARATORS if any(mark in cell for cell in plain)]
    if len(used) > 1:
        rows = {
            mark: [row for row, cell in enumerate(cells) if isinstance(cell, str) and mark in cell] for mark in used
        }
        row = min(rows.values(), key=len)[0]
        raise MlxError(
            f"{table.place(row, column)}: {cells[row][:80]!r} is ambiguous, since the column uses "
            f"{' and '.join(map(repr, used))}; say which one separates labels with data.label_separator="
        )
    return used[0] if used else None


def _warn_of_spaces(source: str, names: list[str]) -> None:
    known = set(names)
    joined = [name for name in names if " " in name and known.intersection(name.split())]
    if len(joined) > len(names) / 2:
        examples = listing(map(repr, joined), most=2)
        log.warning(f"{source}: read {examples} as whole names; if spaces separate them, say data.label_separator=' '")
