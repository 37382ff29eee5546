"""Finding a table's labels: in one column, in a column each, or on a line for each item and label."""

import logging
from dataclasses import replace

import numpy as np
import pandas as pd
from scipy import sparse

from mlx.base.errors import MlxError, listing, require
from mlx.datasets.checks.blanks import refuse_ticks, refuse_untagged_block
from mlx.datasets.labels import Labels
from mlx.datasets.modalities.base import request_column
from mlx.datasets.options import Request
from mlx.datasets.parsing.label_columns import indicator_labels, read_label_columns, read_label_values
from mlx.datasets.parsing.label_lists import read_label_lists
from mlx.datasets.parsing.numbers import NumberReader
from mlx.datasets.parsing.table import Table, as_text

log = logging.getLogger(__name__)


def read_labels(table: Table, request: Request, taken: set[str | None]) -> tuple[Labels, list[str]]:
    """Return the labels of each line, and the columns that they came from. A wildcard leaves `taken` columns alone."""
    options, columns, wanted = request.options, table.columns, request.options.labels
    if not request.needs("labels") and not columns.matching(*options.named("labels") or ["labels"]):
        of_model = [
            name
            for name in (request.schema.labels if request.schema else [])
            if columns.get(name) not in (None, *taken)
        ]
        if columns.get("labels"):  # A model that has gained labels may have been given them in either form.
            wanted = None
        elif of_model:  # A column for each label, as `mlx complete` writes.
            wanted = of_model
        elif request.role == "partial":
            named = listing(map(repr, options.named("labels") or ["labels"]), 3)
            log.warning(f"{table.source}: has no column {named}, so every label is unknown")
            return Labels.from_matrix([], np.empty((len(table.frame), 0))), []
    found = find_label_columns(table, wanted, request, taken)
    checks_blanks = options.screens_data and options.blank is None and request.role != "partial"
    if isinstance(found, list):
        _warn_if_given(table, request, ["label_separator", "label_names"], "each label has a column of its own")
        labels = read_label_columns(table, found, options)
        if checks_blanks:
            refuse_ticks(table, found, labels)
        return labels, found
    if options.blank == "positive" and not options.long:
        raise MlxError(f"{table.source}: data.blank=positive needs a column for each label")
    labels = read_label_lists(table, found, request)
    if labels.listed and not options.long:
        _warn_if_given(table, request, ["minus_one", "zero"], "its labels are lists of names")
    if checks_blanks:
        refuse_untagged_block(table, found, labels)
    return labels, [found]


def find_label_columns(
    table: Table, wanted: str | list[str] | None, request: Request, taken: set[str | None]
) -> str | list[str]:
    """Return the one column that lists each row's labels, or else a list with a column for each label."""
    columns = table.columns
    if wanted is None:
        advice = f"name it, or one column a label, with data.labels=; the columns are {listing(columns.names, 20)}"
        require(columns.get("labels"), f"{table.source}: has no column of labels called 'labels'; {advice}")
        wanted = "labels"
    if isinstance(wanted, str):
        if "*" not in wanted or columns.get(wanted):
            return request_column(table, "labels", request)
        wanted = [wanted]
    if not request.needs("labels"):  # A label without a column here is unknown, which the caller reports.
        wanted = [name for name in wanted if "*" in name or columns.get(name)] or wanted
    if request.schema:
        taken = taken | {columns.get(name) for name in [*request.schema.columns, *request.options.named("ignore")]}
    names = columns.find_all(wanted, "data.labels", taken)
    require(names, "data.labels=[] names no column")
    return names


def _warn_if_given(table: Table, request: Request, settings: list[str], reason: str) -> None:
    for setting in settings:
        if getattr(request.options, setting) and request.needs(setting):
            log.warning(f"data.{setting} has no effect on {table.source}, since {reason}")


def is_long(table: Table, request: Request) -> bool:
    """Whether the table has a line for each item and label. A model's new files may differ from its training file."""
    options = request.options
    if options.label_value and not request.needs("label_value") and not table.columns.get(options.label_value):
        return False
    return request.labelled and bool(options.long or options.label_value)


def merge_lines(table: Table, lines: Labels, keys: list[str], request: Request) -> tuple[np.ndarray, Labels]:
    """Merge the lines that agree in the `keys` columns into one row each.

    Returns:
        Each line's row, and the rows' labels. With `data.label_value`, a pair without a line is unknown.
    """
    options = request.options
    cells = pd.DataFrame({name: as_text(table.frame[name]).str.strip().to_numpy() for name in keys})
    row_of_line = cells.groupby(keys, sort=False).ngroup().to_numpy()
    members = sparse.csr_array((np.ones(len(cells), np.float32), (row_of_line, np.arange(len(cells)))))
    if not options.label_value:
        matrix = (members @ lines.positive).astype(bool).astype(np.float32)
        if lines.unknown.nnz:
            is_unknown = (members @ lines.unknown > 0) > matrix
            matrix = matrix + is_unknown.astype(np.float32) * np.float32("nan")
        return row_of_line, replace(lines, matrix=matrix)
    name = table.columns.find(options.label_value, "data.label_value")
    written, is_blank = read_label_values(NumberReader(table, [name], options.decimal), name)
    column = sparse.coo_array(written[:, None])
    values = indicator_labels([name], column, options, table.source, table.place, is_blank[column.row]).dense()[:, 0]
    line, label = lines.positive.nonzero()
    highest, lowest = (np.full((members.shape[0], len(lines.names)), np.nan, np.float32) for _ in range(2))
    np.fmax.at(highest, (row_of_line[line], label), values[line])
    np.fmin.at(lowest, (row_of_line[line], label), values[line])
    if options.blank == "negative":
        highest[(members @ lines.positive).toarray() == 0] = 0
    if (conflicts := (highest > 0) & (lowest == 0)).any():
        place = table.place(line[conflicts[row_of_line[line], label]][0], name)
        log.warning(f"{place}: {conflicts.sum():,} pairs are both positive and negative, so they count as unknown")
        highest[conflicts] = np.nan
    return row_of_line, Labels(lines.names, sparse.csr_array(highest))
