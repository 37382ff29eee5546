"""Giving a table's columns their meaning: id, input, labels, group."""

import logging
import re
from dataclasses import replace
from itertools import chain
from pathlib import Path

import numpy as np
import pandas as pd

from mlx.base.errors import listing, require
from mlx.datasets.dataset import Dataset
from mlx.datasets.labels import Labels
from mlx.datasets.labels.given import as_given
from mlx.datasets.modalities import Inputs, item_columns, modalities, modality
from mlx.datasets.modalities.combined import Combined
from mlx.datasets.modalities.features import Features
from mlx.datasets.options import COLUMN_SETTINGS, ReadOptions, Request, Schema
from mlx.datasets.parsing.label_lists import label_sets
from mlx.datasets.parsing.nested import with_nested_columns
from mlx.datasets.parsing.table import Table, as_text, first_lines, objects, read_ids
from mlx.datasets.readers.bag_tables import gathered_rows, lines_of, shared_cells
from mlx.datasets.readers.implied_columns import candidate_columns, days_in, with_group_and_date
from mlx.datasets.readers.table_labels import find_label_columns, is_long, merge_lines, read_labels

log = logging.getLogger(__name__)

# What pandas and Arrow call an index that was saved with the data.
_SAVED_INDEX = re.compile(r"Unnamed: \d+(\.\d+)?|__index_level_\d+__")


def input_requests(request: Request) -> dict[str, tuple[type[Inputs], Request]]:
    """Return each input to read, by name, with its modality and a request for it alone.

    A model's schema decides which inputs there are. Without one the settings do, and by default a table is features.
    """
    found: dict[str, tuple[type[Inputs], Request]] = {}
    if schema := request.schema:
        for name, part in (schema.parts or {schema.kind: schema}).items():
            options = _options_for(name, schema, request.options)
            found[name] = modality(part.kind), Request(options, request.role, part, is_part=bool(schema.parts))
        return found
    # Texts come first, and features last, since they can take the columns that are left.
    readers = reversed(modalities().values())
    asked = [(reader, *named) for reader in readers for named in reader.requested(request.options).items()]
    for reader, name, options in asked:
        unique_name = f"{name} ({reader.kind})" if name in found else name
        found[unique_name] = reader, Request(options, request.role, is_part=len(asked) > 1)
    return found or {Features.kind: (Features, request)}


def _options_for(name: str, schema: Schema, options: ReadOptions) -> ReadOptions:
    """The options that read one input of a model. Columns with new names stand for its inputs in order."""
    parts = schema.parts or {name: schema}
    kind = parts[name].kind
    known = [part_name for part_name, part in parts.items() if part.kind == kind]
    given = modality(kind).requested(options)
    if not given:
        return options.with_column(kind, parts[name].columns[0]) if schema.parts else options
    require(len(given) == len(known), f"the model takes {len(known)} {kind} inputs, but data.{kind} names {len(given)}")
    return given[name] if given.keys() == set(known) else list(given.values())[known.index(name)]


def _named_columns(options: ReadOptions) -> list[str]:
    return [*item_columns(options), *options.named(*COLUMN_SETTINGS, "by", "known_group", "given")]


def with_implied_settings(table: Table, request: Request) -> tuple[Table, Request]:
    """Return the table with the nested fields that are asked for, and the request with the format's own defaults."""
    options, schema = request.options, request.schema
    for setting, column in table.defaults.items():
        if not (options.named(setting) and request.needs(setting)):
            options = options.with_column(setting, column)
    wanted = _named_columns(options)
    if schema:
        wanted += schema.columns or [schema.kind]
    if not request.options.labels:
        wanted.append("labels")
    flatten = options.infers_types and (not schema or any("*" in name for name in request.options.named("labels")))
    return with_nested_columns(table, wanted, flatten), replace(request, options=options)


def check_named_columns(table: Table, request: Request) -> None:
    """Look up the columns that the settings name in a training table, in the order that reading does. Read no cell."""
    options, columns = request.options, table.columns
    if any("." in name and not columns.get(name) for name in _named_columns(options)):
        return  # It may be a field within the cells of a later row.
    if options.split:
        columns.find(options.split, "data.split")
    readers = input_requests(request).values()
    for reader, part_request in readers:
        reader.claimed_columns(table, part_request)
    _special_columns(table, request)
    find_label_columns(table, options.labels, request, set())
    if any(reader is Features for reader, _ in readers):
        columns.find_all(options.categorical, "data.categorical")
        columns.find_all(options.lists, "data.lists")
    if options.screens_data and (date := options.column("date")):
        columns.find(date, "data.date")


def dataset_from_table(table: Table, folder: Path, request: Request, first_row: int = 0) -> Dataset:
    """Read a table as the request says. Paths start from `folder`; rows without an id count from `first_row`."""
    if lines := lines_of(table, request, first_row):
        dataset, table = _row_for_each_line(lines.table, folder, lines.request, first_row)
        dataset = gathered_rows(dataset, lines, request)
    else:
        dataset, table = _row_for_each_line(table, folder, request, first_row)
    if request.role != "train":
        return dataset
    if lines:
        table = shared_cells(table, lines, candidate_columns(table, request.options))
    named = [*item_columns(request.options), *dataset.roles["labels"], *dataset.roles["split"]]
    taken = set(map(table.columns.get, named))
    return with_group_and_date(dataset, table, request, [name for name in table.columns.names if name not in taken])


def _row_for_each_line(table: Table, folder: Path, request: Request, first_row: int) -> tuple[Dataset, Table]:
    """Also returns the table with a line for each of the data set's rows."""
    table, request = with_implied_settings(table, request)
    readers = input_requests(request)
    claimed = {name: reader.claimed_columns(table, part_request) for name, (reader, part_request) in readers.items()}
    special = _special_columns(table, request)
    taken: set[str | None] = {*chain(*special.values()), *chain(*claimed.values())}
    labels, label_columns = read_labels(table, request, taken) if request.labelled else (None, [])
    if request.labels_elsewhere:  # Any copy of the labels that is still here must not become a feature.
        named = [name for name in request.options.named("labels") or ["labels"] if name != "*"]
        taken.update(table.columns.matching(*named))
    used = set(label_columns)
    free = [name for name in table.columns.names if name not in taken and name not in used]
    if labels is not None and is_long(table, request):
        inputs_in = [name for name in chain(*claimed.values()) if name not in used] or free
        table, labels = _one_row_an_item(table, labels, special, inputs_in, request)

    if request.schema and request.schema.parts and not any(map(table.columns.get, request.schema.columns)):
        require(any(claimed.values()), f"{table.source}: has none of the columns {listing(request.schema.columns)}")
    parts = {}
    for name, (reader, part_request) in readers.items():
        # A wildcard may also match the labels, or a column that an earlier input has.
        left, columns = [column for column in claimed[name] if column not in used], listing(map(repr, claimed[name]))
        require(left or not claimed[name], f"{table.source}: column {columns} is both input and labels, or two inputs")
        parts[name] = reader.from_table(table, left, free, part_request, folder)
        used.update(left)
    inputs, first_column = Combined.of(parts), "".join(next(iter(claimed.values()))[:1])

    if special["id"]:
        ids: np.ndarray | None = read_ids(table, special["id"][0])
    else:  # A frame's index names its rows better than their inputs do.
        ids = None if table.unit == "index" else inputs.row_ids(table, first_column)
    ids = table.numbered(first_row) if ids is None else ids
    roles = {}
    if request.role == "train":
        roles = inputs.column_roles(first_column) | {"labels": label_columns} | special
        known = inputs.schema([]).columns
        with_role = {*chain(*special.values()), *known, *(name.rpartition("[")[0] for name in known)}
        used |= with_role.difference(special["ignored"])
        roles["ignored"] = [name for name in table.columns.names if name not in used and name.strip() not in used]
    dataset = Dataset(table.source, ids, inputs, labels, _groups(table, special["group"], request), roles)
    return replace(dataset, segments=_segments(table, request), files=table.files, given=_given(table, request)), table


def _special_columns(table: Table, request: Request) -> dict[str, list[str]]:
    """The columns that are neither inputs nor labels, by their role. New data may lack any of them."""
    options, columns = request.options, table.columns

    def column(setting: str, name: str | None, is_needed: bool) -> list[str]:
        found = columns.find(name, f"data.{setting}") if name and is_needed else columns.get(name or "")
        return [found] if found else []

    asks_for_group = request.role == "test" and "group" in options.explicit_keys
    found = {
        "id": column("id", options.id or "id", bool(options.id) and request.needs("id")),
        "group": column("group", options.column("group"), request.role == "train" or asks_for_group),
        "split": column("split", options.split, False),
        "label_value": column("label_value", options.label_value, request.labelled and request.needs("label_value")),
    }
    indexes = [name for name in columns.names if _SAVED_INDEX.fullmatch(name)]
    if indexes and not request.schema:
        log.warning(f"{table.source}: left out the saved index or unnamed column {listing(map(repr, indexes))}")
    return found | {"ignored": indexes + ([] if request.schema else columns.find_all(options.ignore, "data.ignore"))}


def _one_row_an_item(
    table: Table, lines: Labels, special: dict[str, list[str]], inputs: list[str], request: Request
) -> tuple[Table, Labels]:
    """Items are told apart by their id, unless each line has its own; then by their inputs."""
    by_id = special["id"] and (request.options.id or not table.frame[special["id"][0]].is_unique)
    row_of_line, labels = merge_lines(table, lines, special["id"] if by_id else inputs, request)
    firsts = first_lines(row_of_line)
    if len(firsts) < len(row_of_line) and not (request.options.long or request.options.label_value):
        advice = "data.long=false keeps each line as a row"
        log.info(f"{table.source}: gathered {len(row_of_line):,} lines into {len(firsts):,} rows; {advice}")
    for name in inputs if by_id else []:
        cells = as_text(table.frame[name]).str.strip().str.normalize("NFC")
        differs = cells.to_numpy() != cells.to_numpy()[firsts][row_of_line]
        table.refuse(cells, differs, "differs from an earlier line with the same id; see data.id= and data.ignore=")
    return table.take(firsts), labels


def _groups(table: Table, column: list[str], request: Request) -> np.ndarray | None:
    if not request.options.group and request.role in ("val", "test"):
        column = table.columns.matching(*request.options.named("known_group"))
    if not column or request.role == "input":
        return None
    cells = as_text(table.frame[column[0]]).str.strip()
    if request.role == "train":
        table.refuse(cells, cells == "", "is blank, but data.group needs a group for every row")
    return objects(cell or f"row {row}" for row, cell in enumerate(cells))


def _segments(table: Table, request: Request) -> np.ndarray | None:
    if not request.options.by:
        return None
    name = table.columns.find(request.options.by, "by")
    if (days := days_in(table, name, request.options)) is None:
        return objects(as_text(table.frame[name]).str.strip())
    return objects(pd.to_datetime(np.floor(days), unit="D").strftime("%Y-%m-%d").fillna(""))


def _given(table: Table, request: Request) -> np.ndarray | None:
    if not (request.options.given and request.schema and request.role in ("input", "partial")):
        return None
    column = table.columns.find(request.options.given, "data.given")
    sets, _ = label_sets(table, column, request)
    as_given(sets, request.schema.label_space, len(sets), lambda row: table.place(row, column))  # To name the place.
    return objects(sets)
