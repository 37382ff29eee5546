"""Giving a table's columns their meaning: id, input, labels, group."""

import logging
import re
from pathlib import Path

import numpy as np

from mlx.datasets.dataset import Dataset, Images, Inputs, Texts, objects
from mlx.datasets.feature_columns import read_features
from mlx.datasets.images import find_images
from mlx.datasets.label_columns import read_label_columns
from mlx.datasets.label_lists import read_label_lists
from mlx.datasets.labels import Labels
from mlx.datasets.options import Request
from mlx.datasets.table import Table, as_text
from mlx.errors import listing, require

log = logging.getLogger(__name__)

# What pandas and Arrow call an index that was saved with the data.
_SAVED_INDEX = re.compile(r"Unnamed: \d+(\.\d+)?|__index_level_\d+__")


def dataset_from_table(table: Table, folder: Path, request: Request, first_row: int = 0) -> Dataset:
    """Image paths start from `folder`. Rows without an id are numbered from `first_row`."""
    options, columns = request.options, table.columns
    require(not (options.text and options.image), "give data.text= or data.image=, not both")
    kind = request.schema.kind if request.schema else "text" if options.text else "image" if options.image else None
    input_column = None
    if kind in ("text", "image"):
        input_column = _column(table, getattr(options, kind), kind, request)
    # New data may well come without ids.
    id_column = columns.find(options.id, "data.id") if options.id and request.needs("id") else None
    id_column = id_column or columns.get(options.id or "id")
    group_column = columns.find(options.group, "data.group") if options.group and request.role == "train" else None
    ignored = [] if request.schema else columns.find_all(options.ignore, "data.ignore")
    features = [] if request.schema else columns.find_all(options.features, "data.features")
    indexes = [name for name in columns.names if _SAVED_INDEX.fullmatch(name)]
    taken = {input_column, id_column, group_column, *ignored, *indexes}

    labels, label_columns = _labels(table, request, taken | set(features)) if request.labelled else (None, [])
    require(input_column not in label_columns, f"{table.source}: column {input_column!r} is both input and labels")
    inputs: Inputs
    if input_column is None:
        if indexes and not request.schema:
            log.warning(f"{table.source}: left out the saved index or unnamed column {listing(map(repr, indexes))}")
        candidates = features or [name for name in columns.names if name not in taken]
        candidates = [name for name in candidates if name not in label_columns]
        inputs = read_features(table, candidates, request)
        if request.schema and request.role == "train":
            known = {columns.get(name.partition("[")[0]) or columns.get(name) for name in request.schema.columns}
            if unused := [name for name in candidates if name not in known]:
                log.warning(f"{table.source}: left out columns that the model has no weights for: {listing(unused)}")
    elif kind == "text":
        inputs = _texts(table, input_column)
    else:
        inputs = _images(table, input_column, Path(options.root).expanduser() if options.root else None, folder)
        id_column = id_column or input_column

    ids = np.arange(len(inputs)) + first_row if id_column is None else _ids(table, id_column)
    groups = None
    if group_column:
        cells = as_text(table.frame[group_column]).str.strip()
        table.refuse(cells, cells == "", "is blank, but data.group needs a group for every row")
        groups = objects(cells)
    return Dataset(table.source, ids, inputs, labels, groups)


def _column(table: Table, name: str | None, role: str, request: Request) -> str:
    """The column for a role. New data that lacks the one of the training file may call it after the role."""
    usual = None if request.needs(role) and request.options.header else table.columns.get(role)
    return table.columns.get(name or role) or usual or table.columns.find(name or role, f"data.{role}")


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
            name = _column(table, wanted, "labels", request)
            return read_label_lists(table, name, request), [name]
        wanted = [wanted]
    if not request.needs("labels"):  # A label without a column here is unknown, which the caller reports.
        wanted = [name for name in wanted if "*" in name or columns.get(name)] or wanted
    if request.schema:
        taken = taken | {columns.get(name) for name in [*request.schema.columns, *(request.options.ignore or [])]}
    names = columns.find_all(wanted, "data.labels", taken)
    require(names, "data.labels=[] names no column")
    return read_label_columns(table, names, request.options), names


def _texts(table: Table, name: str) -> Texts:
    column = table.frame[name]
    if column.dtype == object:
        table.refuse(column, [isinstance(cell, list | dict | np.ndarray) for cell in column], "is not a text")
    texts = as_text(column).str.replace("\r\n", "\n")
    if len(blank := np.flatnonzero(texts.str.strip() == "")):
        log.warning(f"{table.place(blank[0], name)}: the text is empty; rows kept with an empty text: {len(blank):,}")
    return Texts(objects(texts))


def _images(table: Table, name: str, root: Path | None, folder: Path) -> Images:
    cells = as_text(table.frame[name]).str.strip()
    table.refuse(cells, cells == "", "names no image")
    return find_images(list(cells), [root, folder] if root else [folder], table.source)


def _ids(table: Table, name: str) -> np.ndarray:
    """Ids as written: whole numbers stay numbers where the format has them, and all else is text."""
    cells = table.frame[name].tolist()
    return objects(cells if all(type(cell) is int for cell in cells) else as_text(table.frame[name]).str.strip())
