"""Tables in which several lines make one row: the instances of a bag, or the steps of a series."""

import logging
from dataclasses import replace
from typing import NamedTuple, TypeGuard, cast

import numpy as np
import pandas as pd
from scipy import sparse

from mlx.base.errors import MlxError, listing, override, require
from mlx.datasets.dataset import Dataset
from mlx.datasets.labels import Labels
from mlx.datasets.modalities import Inputs, item_columns
from mlx.datasets.modalities.bag import EMPTY, Bags
from mlx.datasets.modalities.features import Features
from mlx.datasets.modalities.series import Series
from mlx.datasets.modalities.series_files import Recording, as_times, on_grid, own_rate, usual_rate
from mlx.datasets.modalities.text import are_tokens
from mlx.datasets.options import Request, Schema
from mlx.datasets.parsing.table import ListCell, Table, as_text, first_lines, is_null, objects, read_ids, whole_number

log = logging.getLogger(__name__)


class Lines(NamedTuple):
    """A table with a line for each instance or step.

    Attributes:
        request: Reads each line as a row of its own.
        row_of_line: [lines] the bag that each belongs to, numbered in order of appearance.
        ids: [bags].
        roles: The columns that make the bags, by their role.
    """

    table: Table
    request: Request
    row_of_line: np.ndarray
    ids: np.ndarray
    roles: dict[str, list[str]]


def bag_keys(table: Table, request: Request) -> pd.Series | None:
    """Return the bag of each line, if `data.bag` names a column of such keys."""
    key = table.columns.get(request.options.bag or "")
    return _keys(table, key) if key and not _is_list(_first_filled(table.frame[key])) else None


def _keys(table: Table, column: str) -> pd.Series:
    return as_text(table.frame[column]).str.strip().str.normalize("NFC").map(whole_number)


def lines_of(table: Table, request: Request, first_row: int) -> Lines | None:
    """Return the table's lines if its rows are bags or long series, and None if each line is a row."""
    options, schema = request.options, request.schema
    is_for_bags = schema is not None and schema.kind == Bags.kind
    if schema and not is_for_bags and not (schema.kind == Series.kind and _is_long_series(table, request)):
        return None
    key = table.columns.get(options.bag) if options.bag else None
    listed = None if key else _list_column(table, request)
    if key and _is_list(_first_filled(table.frame[key])):
        listed = key
    if not listed and not (options.bag or is_for_bags):
        require(not options.time or options.series, "data.time needs data.bag, the column that tells the series apart")
        return None
    require(not (options.long or options.label_value), "data.long cannot be used with bags, whose lines are instances")
    if options.series and not schema:
        raise MlxError("data.series gives each row a whole series, so data.bag cannot be used with it")
    if listed:
        if options.time:
            advice = f"for series, say {override('data.series', listed)} without data.time"
            raise MlxError(f"{table.source}: column {listed!r} holds lists; {advice}")
        if len(item_columns(options)) + bool(options.features) > 1:
            reason = "is a list, which makes a bag, but a bag's instances must be one kind of input"
            table.refuse(table.frame[listed], list(map(_is_list, table.frame[listed])), reason)
        table, row_of_line, ids = _exploded(table, listed, request, first_row)
        roles = {}
    else:
        key = table.columns.find(options.bag or "bag", "data.bag, which says the bag of each line")
        row_of_line, ids = _bags_by_value(table, key)
        roles = {"bag": [key]} | ({"time": [table.columns.find(options.time, "data.time")]} if options.time else {})
    ignore = [*(options.ignore or []), *(name for names in roles.values() for name in names)]
    inner = schema and (schema.instances or Schema(Features.kind, [], list(schema.channels), spellings={}))
    line_options = replace(options, bag=None, time=None, series=None, ignore=ignore)
    of_lines = replace(request, options=line_options, schema=inner and schema and replace(inner, labels=schema.labels))
    return Lines(table, of_lines, row_of_line, ids, roles)


def gathered_rows(dataset: Dataset, lines: Lines, request: Request) -> Dataset:
    """Return one row for each bag of a data set that has one for each line."""
    table, row_of_line = lines.table, lines.row_of_line
    firsts = first_lines(row_of_line)
    kinds = dataset.inputs.kinds
    require(len(kinds) == 1, f"{table.source}: a bag's instances must be one kind of input, not {listing(kinds)}")
    inputs = _series(dataset.inputs, lines, request) if "time" in lines.roles else Bags.of(dataset.inputs, row_of_line)
    groups, roles = dataset.groups, dataset.roles
    if groups is not None and request.role == "train":
        cells = table.frame[table.columns.get(request.options.group or "")]
        differs = groups != groups[firsts][row_of_line]
        table.refuse(cells, differs, "is another group than an earlier line of the same bag has")
    if roles:
        taken = {name for names in lines.roles.values() for name in names}
        roles = roles | lines.roles | {"ignored": [name for name in roles["ignored"] if name not in taken]}
        roles |= {role: names for role, names in inputs.column_roles("").items() if role not in roles}
    labels = None if dataset.labels is None else _bag_labels(dataset.labels, row_of_line, table.source)
    groups, segments, files = (
        None if each is None else each[firsts] for each in (groups, dataset.segments, dataset.files)
    )
    given = None if dataset.given is None else _given_of_bags(dataset.given, row_of_line)
    return Dataset(
        dataset.source, lines.ids, inputs, labels, groups, roles, segments=segments, files=files, given=given
    )


def _given_of_bags(by_line: np.ndarray, row_of_line: np.ndarray) -> np.ndarray:
    """As with labels, a bag has what any of its lines has."""
    bags: list[dict[str, float]] = [{} for _ in range(row_of_line.max() + 1)]
    for row, cells in zip(row_of_line, by_line, strict=True):
        bags[row] |= {name: np.fmax(value, bags[row].get(name, value)) for name, value in (cells or {}).items()}
    return objects(bags)


def shared_cells(table: Table, lines: Lines, columns: list[str]) -> Table:
    """Return a line for each bag, with those of `columns` in which all of a bag's lines agree."""
    firsts = first_lines(lines.row_of_line)
    cells = {name: pd.factorize(as_text(table.frame[name]))[0] for name in columns}
    shared = [name for name, codes in cells.items() if (codes == codes[firsts][lines.row_of_line]).all()]
    return replace(table, frame=table.frame[shared]).take(firsts)


def refuse_split_bags(table: Table, splits: np.ndarray, request: Request) -> None:
    """Refuse a bag with lines in two splits, since it would be tested on what it trained on. `splits` is [lines]."""
    key = table.columns.get(request.options.bag or "")
    if key and not _is_list(_first_filled(table.frame[key])):
        row_of_line = _bags_by_value(table, key)[0]
        differs = splits != splits[first_lines(row_of_line)][row_of_line]
        table.refuse(table.frame[key], differs, "is a bag with an earlier line in another split; see data.split")


def _is_long_series(table: Table, request: Request) -> bool:
    options = request.options
    is_named = request.needs("bag") or (not request.needs("series") and table.columns.get(options.bag or ""))
    return bool(options.bag and options.time and is_named)


def _is_list(cell: object) -> TypeGuard[ListCell]:
    return isinstance(cell, ListCell) and getattr(cell, "ndim", 1) > 0


def _is_empty(cell: object) -> bool:
    return is_null(cell) or (_is_list(cell) and not len(cell))


def _first_filled(column: pd.Series) -> object:
    """The first cell that has something in it, if the column holds objects."""
    return next((cell for cell in column if not _is_empty(cell)), None) if column.dtype == object else None


def _list_column(table: Table, request: Request) -> str | None:
    """The column whose cells are lists of texts or images, or else lists of feature rows."""
    options, columns, inner = request.options, table.columns, request.schema and request.schema.instances
    named = item_columns(replace(options, series=None))
    if not named and inner and inner.kind != Features.kind:
        named = [inner.kind]
    if named or options.series:
        for name in filter(None, map(columns.get, named)):
            cell = _first_filled(table.frame[name])
            may_be_words = name in map(columns.get, options.named("text")) and options.screens_data and not inner
            if may_be_words and are_tokens(table.frame[name].iloc[:200]):
                continue
            if _is_list(cell) and (not isinstance(cell, np.ndarray) or cell.dtype.kind in "OU"):  # Not one image.
                return name
        return None
    unused = columns.matching(*options.named("labels", "ignore"), "labels")
    of_objects = set(table.frame.select_dtypes(object, "str")).difference(unused)
    for name in columns.matching(*options.named("features")) or columns.names:
        cell = _first_filled(table.frame[name]) if name in of_objects else None
        if _is_list(cell) and _is_list(cell[0]) and np.ndim(cell[0]) == 1:
            return name
    return None


def _exploded(table: Table, name: str, request: Request, first_row: int) -> tuple[Table, np.ndarray, np.ndarray]:
    """A line for each item of the column's lists. The other cells are repeated."""
    cells = table.frame[name]
    table.refuse(cells, list(map(_is_empty, cells)), EMPTY)
    table.refuse(cells, [not _is_list(cell) for cell in cells], "is not a list of instances, as the others are")
    id_column = table.columns.get(request.options.id or "id")
    ids = read_ids(table, id_column) if id_column else table.numbered(first_row)
    row_of_line = np.repeat(np.arange(len(cells)), list(map(len, cells)))
    lines = table.take(row_of_line)
    instances = pd.Series(objects(instance for cell in cells for instance in cell), lines.frame.index, object)
    return replace(lines, frame=lines.frame.assign(**{name: instances})), row_of_line, ids


def _bags_by_value(table: Table, key: str) -> tuple[np.ndarray, np.ndarray]:
    cells = _keys(table, key)
    table.refuse(cells, cells == "", "is blank, but data.bag needs a bag for every line")
    row_of_line = pd.factorize(cells)[0]
    return row_of_line, read_ids(table, key)[first_lines(row_of_line)]


def _bag_labels(lines: Labels, row_of_line: np.ndarray, source: str) -> Labels:
    """A bag has the largest value that one of its lines has. A label is unknown only if it is so on every line."""
    cells, sizes = lines.matrix.tocoo(), np.bincount(row_of_line)
    shape = (len(sizes), len(lines.names))
    keys = row_of_line[cells.row].astype(np.int64) * shape[1] + cells.col
    found = pd.Series(cells.data).groupby(keys).agg(["max", "size"])
    rows, columns = np.divmod(found.index.to_numpy(np.int64), shape[1])
    is_on_all, largest = found["size"].to_numpy() == sizes[rows], found["max"].to_numpy(np.float32)
    if differing := len(set(rows[~is_on_all & (largest > 0)])):
        effect = "a bag gets all that its lines have"
        log.info(f"{source}: the lines of {differing:,} bags differ in their labels; {effect}")
    kept = is_on_all | (largest > 0)
    return replace(lines, matrix=sparse.csr_array((largest[kept], (rows[kept], columns[kept])), shape=shape))


def _series(steps: Inputs, lines: Lines, request: Request) -> Series:
    table, (column,), schema = lines.table, lines.roles["time"], steps.schema([])
    if words := [*schema.categorical, *schema.lists] if steps.kind == Features.kind else [steps.kind]:
        advice = f"leave them out with {override('data.ignore', [*request.options.named('ignore'), *words])}"
        raise MlxError(f"{table.source}: a series has numbers for channels, but not so {listing(words)}; {advice}")
    numbers = cast(Features, steps).numbers
    times = as_times(table.frame[column], lambda position: table.place(position, column))
    members = np.split(np.argsort(lines.row_of_line, kind="stable"), np.cumsum(np.bincount(lines.row_of_line))[:-1])
    rate = request.options.rate or usual_rate([times[member_lines] for member_lines in members])
    grid = (request.schema and request.schema.rate) or rate or 1.0
    places = [f"{table.source}, series {name!r}" for name in lines.ids.tolist()]
    recordings = []
    for member_lines, place in zip(members, places, strict=True):
        # An even series keeps its own rate and is resampled, so that it is read the same among any other rows.
        own = None if request.options.rate else own_rate(times[member_lines])
        step_rate = own if own and abs(own / grid - 1) > 0.02 else grid
        values = on_grid(numbers[member_lines].T, times[member_lines], step_rate, place)
        recordings.append(Recording(values, tuple(schema.numeric), step_rate if rate else None))
    request = replace(request, options=replace(request.options, rate=grid if rate else None))
    return replace(Series.of(recordings, places, request), lines=schema)
