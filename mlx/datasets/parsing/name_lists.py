"""Feature columns whose cells list names, such as a film's cast or its countries."""

import json
import re
from collections import Counter
from collections.abc import Iterable

import numpy as np
import pandas as pd

from mlx.base.errors import MlxError
from mlx.datasets.labels.space import name_key
from mlx.datasets.parsing.label_cells import parse_list
from mlx.datasets.parsing.numbers import looks_numeric
from mlx.datasets.parsing.table import ListCell, Table, cell_text, is_null, objects

_SEPARATORS = "|;,"
_SAMPLE_ROWS = 20_000
_LEAST_SHARE_OF_LISTS = 0.02
_LEAST_SHARE_RECURRING = 0.2
_MOST_WORDS_IN_A_NAME = 4


def holds_real_lists(column: pd.Series) -> bool:
    """Whether cells are lists of strings, as JSON and Parquet can have them."""
    lists = (cell for cell in column.iloc[:_SAMPLE_ROWS] if isinstance(cell, ListCell))
    return any(isinstance(item, str) for cell in lists for item in cell[:1])


def list_separator(column: pd.Series, is_declared: bool = False) -> str | None:
    """Return the separator if the column holds lists of names, and otherwise None. `data.lists` may declare it.

    Cells of text count as lists if some of them have a separator, and the pieces are short and recur in other
    combinations. That sets them apart from prose, and from a category that has a comma in its name.
    """
    if pd.api.types.is_numeric_dtype(column):
        return "," if is_declared else None
    cells = [cell for cell in column.iloc[:_SAMPLE_ROWS].tolist() if not is_null(cell)]
    texts = [cell for cell in cells if isinstance(cell, str) and cell.strip()]
    joined = "\n".join(texts)
    separator = next((mark for mark in _SEPARATORS if joined.count(mark) > _LEAST_SHARE_OF_LISTS * len(texts)), None)
    if is_declared:
        return separator or max(_SEPARATORS[::-1], key=joined.count)
    if texts and all(re.match(r"""\s*\[\s*(['"]|\]\s*$)""", text) for text in texts):
        return ","
    if not separator or looks_numeric(column):
        return None
    sets = {_names(text.split(separator)) for text in texts}
    sets_with = Counter(name for names in sets for name in names)
    pieces = [name for names in sets if len(names) > 1 for name in names]
    is_short = bool(pieces) and np.median([len(name.split()) for name in pieces]) <= _MOST_WORDS_IN_A_NAME
    # "Surname, Name" always has two pieces, so lists of many lengths need less proof.
    least = _LEAST_SHARE_RECURRING / (2 if len({len(names) for names in sets}) > 3 else 1)
    recurs = is_short and np.mean([sets_with[name] > 1 for name in pieces]) > least
    return separator if recurs else None


def read_names(table: Table, column: str, separator: str) -> np.ndarray:
    """Return [rows] tuples of the distinct names in each cell, sorted, and in the form of `name_key`."""

    def names(position: int, cell: object) -> tuple[str, ...]:
        try:
            cell = parse_list(cell) if isinstance(cell, str) and cell.lstrip().startswith("[") else cell
        except MlxError as error:
            raise MlxError(f"{table.place(position, column)}: {error}") from None
        items = cell if isinstance(cell, ListCell) else [cell]
        if any(isinstance(item, dict | list) for item in items):
            shown = json.dumps(cell, default=str, ensure_ascii=False)[:80]
            raise MlxError(f"{table.place(position, column)}: {shown} is not a list of names")
        return _names(cell.split(separator) if isinstance(cell, str) else items)

    return objects(names(*cell) for cell in enumerate(table.frame[column].tolist()))


def _names(items: Iterable[object]) -> tuple[str, ...]:
    return tuple(sorted({name_key(cell_text(item)) for item in items} - {"", "?"}))
