"""Giving a table's columns their meaning: id, input, labels, group."""

import logging
import re
from itertools import chain
from pathlib import Path

import numpy as np

from mlx.datasets.dataset import Dataset
from mlx.datasets.labels import Labels
from mlx.datasets.modalities import Inputs, modalities, modality
from mlx.datasets.modalities.base import request_column
from mlx.datasets.modalities.combined import Combined
from mlx.datasets.modalities.features import Features
from mlx.datasets.options import ReadOptions, Request, Schema
from mlx.datasets.parsing.label_columns import read_label_columns
from mlx.datasets.parsing.label_lists import read_label_lists
from mlx.datasets.parsing.table import Table, as_text, objects
from mlx.errors import listing, require

log = logging.getLogger(__name__)

# What pandas and Arrow call an index that was saved with the data.
_SAVED_INDEX = re.compile(r"Unnamed: \d+(\.\d+)?|__index_level_\d+__")


def input_requests(request: Request) -> dict[str, tuple[type[Inputs], Request]]:
    """Return each input to read, by name, with its modality and a request for it alone.

    A model's schema decides which inputs there are. Without one the settings do, and by default a table is features.
    """
    if schema := request.schema:
        return {
            name: (
                modality(part.kind),
                Request(_options_for(name, schema, request.options), request.role, part, bool(schema.parts)),
            )
            for name, part in (schema.parts or {schema.kind: schema}).items()
        }
    # Texts come first, and features last, since they can take the columns that are left.
    asked = [(own, *one) for own in reversed(modalities().values()) for one in own.requested(request.options).items()]
    found: dict[str, tuple[type[Inputs], Request]] = {}
    for own, name, options in asked:
        found[f"{name} ({own.kind})" if name in found else name] = (
            own,
            Request(options, request.role, None, len(asked) > 1),
        )
    return found or {Features.kind: (Features, request)}


def _options_for(name: str, schema: Schema, options: ReadOptions) -> ReadOptions:
    """The options that read one input of a model. Columns with new names stand for its inputs in order."""
    parts = schema.parts or {name: schema}
    kind = parts[name].kind
    known, given = [own for own, part in parts.items() if part.kind == kind], modality(kind).requested(options)
    if not given:
        return options.with_column(kind, parts[name].columns[0]) if schema.parts else options
    require(len(given) == len(known), f"the model takes {len(known)} {kind} inputs, but data.{kind} names {len(given)}")
    return given[name] if given.keys() == set(known) else list(given.values())[known.index(name)]


def dataset_from_table(table: Table, folder: Path, request: Request, first_row: int = 0) -> Dataset:
    """Read a table as the request says. Paths start from `folder`; rows without an id count from `first_row`."""
    options, columns, readers = request.options, table.columns, input_requests(request)
    claimed = {name: reader.claimed_columns(table, own) for name, (reader, own) in readers.items()}
    # New data may well come without ids.
    id_column = columns.find(options.id, "data.id") if options.id and request.needs("id") else None
    id_column = id_column or columns.get(options.id or "id")
    group_column = columns.find(options.group, "data.group") if options.group and request.role == "train" else None
    ignored = [] if request.schema else columns.find_all(options.ignore, "data.ignore")
    indexes = [name for name in columns.names if _SAVED_INDEX.fullmatch(name)]
    taken = {id_column, group_column, *ignored, *indexes, *chain(*claimed.values())}

    labels, label_columns = _labels(table, request, taken) if request.labelled else (None, [])
    if request.schema and request.schema.parts and not any(columns.get(name) for name in request.schema.columns):
        require(any(claimed.values()), f"{table.source}: has none of the columns {listing(request.schema.columns)}")
    if indexes and not request.schema:
        log.warning(f"{table.source}: left out the saved index or unnamed column {listing(map(repr, indexes))}")
    used, parts = set(label_columns), {}
    free = [name for name in columns.names if name not in taken and name not in used]
    for name, (reader, own) in readers.items():
        # A wildcard may also match the labels, or a column that an earlier input has.
        left = [column for column in claimed[name] if column not in used]
        require(
            left or not claimed[name],
            f"{table.source}: column {listing(map(repr, claimed[name]))} is both input and labels, or two inputs",
        )
        parts[name] = reader.from_table(table, left, free, own, folder)
        used.update(left)
    inputs = Combined.of(parts)

    first = next(iter(claimed.values()))[:1]
    naming_column = id_column or (first[0] if inputs.names_rows else None)
    ids = np.arange(len(inputs)) + first_row if naming_column is None else _ids(table, naming_column)
    groups = None
    if group_column:
        cells = as_text(table.frame[group_column]).str.strip()
        table.refuse(cells, cells == "", "is blank, but data.group needs a group for every row")
        groups = objects(cells)
    roles = {}
    if request.role == "train":
        roles = inputs.column_roles("".join(first)) | {"labels": label_columns}
        roles |= {role: [name] for role, name in (("id", id_column), ("group", group_column)) if name}
        known = inputs.schema([]).columns
        used |= {id_column or "", group_column or "", *known, *(name.rpartition("[")[0] for name in known)}
        roles["ignored"] = [name for name in columns.names if name not in used and name.strip() not in used]
    return Dataset(table.source, ids, inputs, labels, groups, roles)


def _labels(table: Table, request: Request, taken: set[str | None]) -> tuple[Labels, list[str]]:
    wanted, columns = request.options.labels, table.columns
    if request.role == "partial" and not request.needs("labels"):
        named = [wanted or "labels"] if not isinstance(wanted, list) else wanted
        if not any(columns.matching(name) for name in [*named, "labels"]):
            log.warning(f"{table.source}: has no column {listing(map(repr, named), 3)}, so every label is unknown")
            return Labels.from_matrix([], np.empty((len(table.frame), 0))), []
    if wanted is None:
        advice = f"name it, or one column a label, with data.labels=; the columns are {listing(columns.names, 20)}"
        require(columns.get("labels"), f"{table.source}: has no column of labels called 'labels'; {advice}")
        wanted = "labels"
    if isinstance(wanted, str):
        if "*" not in wanted or columns.get(wanted):
            name = request_column(table, "labels", request)
            return read_label_lists(table, name, request), [name]
        wanted = [wanted]
    if not request.needs("labels"):  # A label without a column here is unknown, which the caller reports.
        wanted = [name for name in wanted if "*" in name or columns.get(name)] or wanted
    if request.schema:
        taken = taken | {columns.get(name) for name in [*request.schema.columns, *(request.options.ignore or [])]}
    names = columns.find_all(wanted, "data.labels", taken)
    require(names, "data.labels=[] names no column")
    return read_label_columns(table, names, request.options), names


def _ids(table: Table, name: str) -> np.ndarray:
    """Ids as written: whole numbers stay numbers where the format has them, and all else is text."""
    cells = table.frame[name].tolist()
    return objects(cells if all(type(cell) is int for cell in cells) else as_text(table.frame[name]).str.strip())
