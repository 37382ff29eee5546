"""Which columns of a table are features, and whether each holds numbers, categories or lists of names."""

import logging
import re
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from mlx.datasets.options import Request
from mlx.datasets.parsing.name_lists import list_separator, read_names
from mlx.datasets.parsing.numbers import NumberReader, looks_numeric
from mlx.datasets.parsing.table import Table, as_text, is_null, objects, whole_number
from mlx.errors import MlxError, require

log = logging.getLogger(__name__)

ID_NAME = re.compile(r"(?i:(.*[\W_])?(id|uuid|guid)|id[\W_].*|idx|index|key|row|no\.?|#)|.*[a-z]I[dD]")
_ENOUGH_ROWS = 10  # In fewer, any column may be all different by chance.


class NameLists(NamedTuple):
    """A column of lists: `cells` is [rows] tuples of names, and `separator` splits a cell that is a text."""

    cells: np.ndarray
    separator: str


def read_feature_columns(table: Table, named: list[str], free: list[str], request: Request) -> dict[str, Any]:
    """Return the fields of `Features`.

    With a schema, its columns are read. Otherwise the `named` ones are, and those `free` ones that describe a row.
    """
    schema, options = request.schema, request.options
    if schema:
        whole = {table.columns.get(name) for name in schema.lists}
        table, _ = _with_vectors_spread(table, [name for name in free if name not in whole])
        if request.is_part and not table.has_header:
            table = _with_blank_columns(table, schema.columns)
        found = {name: table.columns.find(name, "a feature of the model") for name in schema.columns}
        categorical, separators = set(schema.categorical), schema.lists
    else:
        categories = table.columns.find_all(options.categorical, "data.categorical")
        listed = table.columns.find_all(options.lists, "data.lists")
        candidates = list(dict.fromkeys([*named, *free]))
        marks = {
            name: list_separator(table.frame[name], name in listed) for name in candidates if name not in categories
        }
        separators = {name.strip(): mark for name, mark in marks.items() if mark}
        table, spread = _with_vectors_spread(table, [name for name in candidates if not marks.get(name)])
        insisted = {*named, *categories, *filter(marks.get, marks)}
        found = {
            column.strip(): column
            for name in candidates
            for column in spread.get(name, [name])
            if name in insisted or _is_feature(table, column)
        }
        advice = "data.features= names none" if request.is_part else "name the input with data.text= or data.image="
        require(found, f"{table.source}: has no feature columns; {advice}")
        others = {key: name for key, name in found.items() if key not in separators}
        categorical = {
            key for key, name in others.items() if name in categories or not looks_numeric(table.frame[name])
        }

    numeric = {key: name for key, name in found.items() if key not in categorical and key not in separators}
    reader = NumberReader(table, list(numeric.values()), options.decimal)
    numbers = np.empty((len(table.frame), len(numeric)), np.float32)
    for position, (key, name) in enumerate(numeric.items()):
        advice = "correct it, or blank it if it is missing"
        if not schema:
            advice += f"; if the column holds categories, say data.categorical=[{key}]"
        numbers[:, position] = reader.read(name, advice)
    return {
        "numbers": numbers,
        "names": list(numeric),
        "categories": {key: read_categories(table.frame[name]) for key, name in found.items() if key in categorical},
        "lists": {key: NameLists(read_names(table, found[key], mark), mark) for key, mark in separators.items()},
        "order": list(found),
    }


def read_categories(column: pd.Series) -> np.ndarray:
    codes, words = pd.factorize(as_text(column).str.strip().replace("?", ""))
    return objects(map(whole_number, words))[codes]


def _with_blank_columns(table: Table, names: list[str]) -> Table:
    """Add the columns that no row of a table without a header mentions."""
    absent = [name for name in names if not table.columns.find_optional(name, "a feature of the model", names)]
    return replace(table, frame=table.frame.reindex(columns=[*table.frame.columns, *absent]))


def _is_feature(table: Table, name: str) -> bool:
    """False, with a warning, for a column that identifies rows instead of describing them."""
    cells = as_text(table.frame[name]).str.strip()
    filled = cells[cells != ""]
    named_as_id = ID_NAME.fullmatch(name.strip())
    reason = None
    if not looks_numeric(cells):
        if filled.nunique() > 0.9 * len(filled) and (named_as_id or len(filled) >= _ENOUGH_ROWS):
            reason = f"nearly every row has its own value (for a text or an image, say data.text= or data.image={name})"
    elif len(filled) and filled.str.fullmatch(r"\d{1,18}").all() and filled.is_unique:
        whole = filled.astype("int64")
        counts_up = len(whole) >= _ENOUGH_ROWS and whole.max() - whole.min() == len(whole) - 1
        reason = "it looks like an id" if named_as_id or counts_up else None
    if not reason and not looks_numeric(cells) and filled.nunique() > max(30, 0.3 * len(filled)):
        example = f"{filled.nunique():,} categories, such as {filled.iloc[0][:30]!r}"
        log.warning(f"{table.source}: column {name!r} is read as {example}; see data.ignore=[{name}]")
    if reason:
        log.warning(f"{table.source}: column {name!r} is not a feature, since {reason}; data.features= overrules this")
    elif named_as_id:
        log.warning(f"{table.source}: column {name!r} is a feature, though named like an id; see data.ignore=[{name}]")
    return reason is None


def _with_vectors_spread(table: Table, candidates: list[str]) -> tuple[Table, dict[str, list[str]]]:
    """Turn each column of equally long lists, such as an embedding, into the columns name[0], name[1], ...

    Returns:
        The table with these columns added, and their names for each column that was spread.
    """
    names, spread = {}, []
    for name in candidates:
        cells = table.frame[name].tolist() if table.frame[name].dtype == object else []
        first = next((cell for cell in cells if not is_null(cell)), None)
        if not isinstance(first, list | np.ndarray):
            continue
        for position, cell in enumerate(cells):
            if not isinstance(cell, list | np.ndarray) or len(cell) != len(first):
                reason = f"a feature that is a list needs {len(first)} values in every row; see data.ignore=[{name}]"
                raise MlxError(f"{table.place(position, name)}: {reason}")
        names[name] = [f"{name}[{index}]" for index in range(len(first))]
        spread.append(pd.DataFrame(cells, table.frame.index, names[name]))
    return replace(table, frame=pd.concat([table.frame, *spread], axis=1)) if spread else table, names
