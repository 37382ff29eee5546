"""Which columns of a table are features, and whether each holds numbers, dates, categories or lists of names."""

import logging
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from mlx.base.errors import MlxError, NoFeatures, override, require
from mlx.datasets.options import ReadOptions, Request, Schema
from mlx.datasets.parsing.dates import are_date_serials, date_features, date_spelling
from mlx.datasets.parsing.identifiers import ENOUGH_ROWS, ID_NAME, is_in_order, is_numbering, is_shared_id
from mlx.datasets.parsing.name_lists import holds_real_lists, list_separator, read_names
from mlx.datasets.parsing.numbers import NumberReader, looks_numeric
from mlx.datasets.parsing.spelling import Spelling
from mlx.datasets.parsing.table import Table, as_text, is_null, objects, whole_number

log = logging.getLogger(__name__)

_ADVICE = "correct it, or blank it if it is missing"


class NameLists(NamedTuple):
    """A column of lists: `cells` is [rows] tuples of names, and `separator` splits a cell that is a text."""

    cells: np.ndarray
    separator: str


def read_feature_columns(table: Table, named: list[str], free: list[str], request: Request) -> dict[str, Any]:
    """Return the fields of `Features`.

    With a schema, its columns are read as it says. Otherwise the `named` ones are read, and those of the `free` ones
    that describe a row and do not merely identify it.
    """
    found = _Found()
    if request.schema:
        _read_as_trained(found, table, free, request.schema, request)
    else:
        _read_by_content(found, table, named, free, request.options)
        advice = "data.features= names none" if request.is_part else "name the input with data.text= or data.image="
        if not found.order:
            raise NoFeatures(f"{table.source}: has no feature columns; {advice}")
    numbers = np.hstack([np.empty((len(table.frame), 0), np.float32), *found.numbers.values()])
    names = [feature for name in found.numbers for feature in found.spellings.get(name, Spelling()).features(name)]
    spellings = {name: spelling for name, spelling in found.spellings.items() if spelling != Spelling()}
    remembered = request.schema.spellings if request.schema else spellings if request.options.infers_types else None
    return vars(found) | {"numbers": numbers, "names": names, "spellings": remembered}


@dataclass
class _Found:
    """Columns by name, in `order`. Each of `numbers` is [rows, features]."""

    order: list[str] = field(default_factory=list)
    numbers: dict[str, np.ndarray] = field(default_factory=dict)
    spellings: dict[str, Spelling] = field(default_factory=dict)
    categories: dict[str, np.ndarray] = field(default_factory=dict)
    lists: dict[str, NameLists] = field(default_factory=dict)


def _read_as_trained(found: _Found, table: Table, free: list[str], schema: Schema, request: Request) -> None:
    options, whole = request.options, {table.columns.get(name) for name in schema.columns}
    vectors = {table.columns.get(name.rpartition("[")[0]) for name in schema.columns if name.endswith("]")} - whole
    table, _ = _with_vectors_spread(table, [name for name in free if name in vectors])
    if request.is_part and not table.has_header:
        table = _with_blank_columns(table, schema.columns)
    column_of = {key: table.columns.find(key, "a feature of the model") for key in schema.columns}
    found.order, words = list(column_of), {*schema.categorical, *schema.lists}
    reader = NumberReader(table, [name for key, name in column_of.items() if key not in words], options.decimal)
    for key, name in column_of.items():
        if key in schema.lists:
            found.lists[key] = NameLists(read_names(table, name, schema.lists[key]), schema.lists[key])
        elif key in words:
            found.categories[key] = read_categories(table.frame[name])
        else:
            spelling = (reader.spelling(name) if schema.spellings is None else schema.spellings.get(key)) or Spelling()
            if options.decimal:
                spelling = replace(spelling, decimal=options.decimal, groups_thousands=True)
            if options.day_first is not None:
                spelling = replace(spelling, day_first=options.day_first)
            found.spellings[key] = spelling
            if spelling.date_parts:
                found.numbers[key] = date_features(table, name, spelling)
            else:
                found.numbers[key] = reader.features(name, spelling, _ADVICE)


def _read_by_content(found: _Found, table: Table, named: list[str], free: list[str], options: ReadOptions) -> None:
    categorical = set(table.columns.find_all(options.categorical, "data.categorical"))
    listed = set(table.columns.find_all(options.lists, "data.lists"))
    candidates, of_objects = list(dict.fromkeys([*named, *free])), set(table.object_columns)
    if options.infers_types:
        listed |= {name for name in of_objects.intersection(candidates) if holds_real_lists(table.frame[name])}
    may_be_vectors = [name for name in candidates if name in of_objects and name not in listed]
    table, spread = _with_vectors_spread(table, may_be_vectors)
    required = {*named, *categorical, *listed}  # These stay features even if they look like ids.
    if options.infers_types:  # pandas' own categories, even if they are numbers.
        typed = table.frame.select_dtypes("category").items()
        categorical = {*categorical, *(name for name, cells in typed if cells.cat.categories.dtype.kind in "iuf")}
    columns = {column: name in required for name in candidates for column in spread.get(name, [name])}
    not_numeric = categorical | listed
    reader = NumberReader(table, [name for name in columns if name not in not_numeric], options.decimal)
    unmarked = []
    for name, is_required in columns.items():
        key, cells, may_be_numeric = name.strip(), table.frame[name], name not in not_numeric
        if options.screens_data and not is_required and is_shared_id(name, cells):
            _leave_out(table, name, "it is an id")
            continue
        is_bare = may_be_numeric and reader.are_bare_numbers(name)
        if is_bare and options.screens_data:
            is_bare = not are_date_serials(name, reader.bare_values(name), table.is_sheet)
        infers = options.infers_types and may_be_numeric and not is_bare
        units = reader.units(name) if infers else None
        if infers and not units and (dates := date_spelling(table, name, options)):
            found.spellings[key], found.numbers[key] = dates, date_features(table, name, dates)
        elif (name in listed or (infers and not units)) and (separator := list_separator(cells, name in listed)):
            found.lists[key] = NameLists(read_names(table, name, separator), separator)
        elif is_bare or units or (may_be_numeric and looks_numeric(cells)):
            if not (marks := reader.spelling(name)):
                unmarked.append(key)
            spelling = replace(marks or Spelling(), units=units or ("",))
            advice = f"{_ADVICE}; if the column holds categories, say {override('data.categorical', [key])}"
            numbers = reader.features(name, spelling, advice)
            if not (is_required or units) and (reason := _numeric_id(table, name, numbers[:, 0], options.screens_data)):
                _leave_out(table, name, reason)
                continue
            found.spellings[key], found.numbers[key] = spelling, numbers
        elif not is_required and (reason := _unique_words(table, name)):
            _leave_out(table, name, reason)
            continue
        else:
            found.categories[key] = read_categories(cells)
        found.order.append(key)
    if any(spelling.decimal == "," for spelling in found.spellings.values()):
        for key in found.spellings.keys() & unmarked:  # Whole numbers go with the other columns' mark.
            found.spellings[key] = replace(found.spellings[key], decimal=",")


def read_categories(column: pd.Series) -> np.ndarray:
    codes, words = pd.factorize(as_text(column).str.strip().replace("?", ""))
    return objects(map(whole_number, words))[codes]


def _with_blank_columns(table: Table, names: list[str]) -> Table:
    """Add the columns that no row of a table without a header mentions."""
    absent = [name for name in names if not table.columns.find_optional(name, "a feature of the model", names)]
    return replace(table, frame=table.frame.reindex(columns=[*table.frame.columns, *absent]))


def _numeric_id(table: Table, name: str, values: np.ndarray, finds_serials: bool) -> str | None:
    """Why a column of numbers is taken for an id, if it is."""
    filled = values[~np.isnan(values)]
    if not len(filled) or (filled % 1).any():
        return None
    is_named = bool(ID_NAME.fullmatch(name.strip())) or (finds_serials and is_numbering(name, len(filled)))
    steps = np.diff(filled)
    may_count = abs(np.ptp(filled) + 1 - len(filled)) <= 2 * np.spacing(filled.max())
    may_be_in_order = np.ptp(filled) > len(filled) and min((steps > 0).mean(), (steps < 0).mean()) < 0.1
    if not (is_named or may_count or may_be_in_order):
        return None
    cells = as_text(table.frame[name]).str.strip()  # As written, since float32 cannot tell large ids apart.
    if not ((cells := cells[cells != ""]).is_unique and cells.str.fullmatch(r"\d{1,18}").all()):
        return None
    numbers = cells.astype("int64").to_numpy()
    if is_named or (len(cells) >= ENOUGH_ROWS and np.ptp(numbers) == len(cells) - 1):
        return "it looks like an id"
    return "it is a serial number, which only tells the rows' order" if finds_serials and is_in_order(numbers) else None


def _unique_words(table: Table, name: str) -> str | None:
    """Why a column of words is not taken for categories, if it is not. It warns of one that has very many."""
    cells = as_text(table.frame[name]).str.strip()
    distinct = (filled := cells[cells != ""]).nunique()
    if distinct > 0.9 * len(filled) and (ID_NAME.fullmatch(name.strip()) or len(filled) >= ENOUGH_ROWS):
        return (
            f"nearly every row has its own value (say {override('data.text', name)} or {override('data.image', name)})"
        )
    look_like_amounts = distinct > 10 and filled.str.match(r"\W?\d[\d.,]* ?\D*$").mean() > 0.8
    if look_like_amounts or distinct > max(30, 0.3 * len(filled)):
        example = f"{distinct:,} categories, such as {filled.iloc[0][:30]!r}"
        log.warning(f"{table.source}: column {name!r} is read as {example}; see {override('data.ignore', [name])}")
    return None


def _leave_out(table: Table, name: str, reason: str) -> None:
    log.warning(f"{table.source}: column {name!r} is not a feature, since {reason}; data.features= overrules this")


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
        advice = f"for an image, say {override('data.image', name)}"
        require(getattr(first, "ndim", 1) == 1, f"{table.source}: column {name!r} holds arrays, not vectors; {advice}")
        for position, cell in enumerate(cells):
            if not isinstance(cell, list | np.ndarray) or len(cell) != len(first):
                reason = f"a feature that is a list needs {len(first)} values in every row"
                raise MlxError(f"{table.place(position, name)}: {reason}; see {override('data.ignore', [name])}")
        names[name] = [f"{name}[{index}]" for index in range(len(first))]
        spread.append(pd.DataFrame(cells, table.frame.index, names[name]))
    return replace(table, frame=pd.concat([table.frame, *spread], axis=1)) if spread else table, names
