"""Finding a table's labels: in one column, in a column each, or on a line for each item and label."""

import logging
import re
from dataclasses import replace

import numpy as np
import pandas as pd
from scipy import sparse

from mlx.base.errors import MlxError, listing, override, require
from mlx.datasets.checks.blanks import refuse_ticks, refuse_untagged_block
from mlx.datasets.labels import Labels
from mlx.datasets.labels.space import loose_key
from mlx.datasets.modalities.base import request_column
from mlx.datasets.options import Request
from mlx.datasets.parsing.annotators import PERSON_KEYS, report_settling
from mlx.datasets.parsing.label_columns import indicator_labels, read_label_columns, read_label_values
from mlx.datasets.parsing.label_lists import read_label_lists
from mlx.datasets.parsing.name_columns import columns_of_names, read_name_columns
from mlx.datasets.parsing.numbers import NumberReader
from mlx.datasets.parsing.table import Table, as_text, first_lines

log = logging.getLogger(__name__)

_EVENTS = [{"onset", "offset"}, {"start", "end"}, {"begin", "end"}, {"tmin", "tmax"}, {"xmin", "ymin"}, {"x1", "y1"}]
_MOST_COLUMNS_SEARCHED, _ROWS_SEARCHED = 100, 200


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
            if not options.given:
                log.warning(f"{table.source}: has no column {named}, so every label is unknown")
            return _without_labels(table)
    found = find_label_columns(table, wanted, request, taken)
    if request.role == "partial" and options.given and found == columns.get(options.given):
        return _without_labels(table)
    checks_blanks = options.screens_data and options.blank is None and request.role != "partial"
    if isinstance(found, list) and (of_names := columns_of_names(table, found, request)):
        labels = read_name_columns(table, of_names, [name for name in found if name not in of_names], request)
        _warn_of_further_columns(table, found, labels, request, taken)
        return labels, found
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
    _warn_of_further_columns(table, [found], labels, request, taken)
    return labels, [found]


def _without_labels(table: Table) -> tuple[Labels, list[str]]:
    return Labels.from_matrix([], np.empty((len(table.frame), 0))), []


def _warn_of_further_columns(
    table: Table, found: list[str], labels: Labels, request: Request, taken: set[str | None]
) -> None:
    """Warn of other columns that hold the same names, where the rows' own labels lack them."""
    if request.role != "train" or len(table.columns.names) > _MOST_COLUMNS_SEARCHED or is_long(table, request):
        return
    further, positive = [], labels[:_ROWS_SEARCHED].positive
    is_word = np.append([not name.isdecimal() for name in labels.names], False)
    for name in (name for name in table.columns.names if name not in taken and name not in found):
        cells = as_text(table.frame[name].iloc[:_ROWS_SEARCHED]).str.strip().to_numpy()
        rows = np.flatnonzero(cells != "")
        columns = labels.space.positions(cells[rows])
        if (
            len(rows)
            and (known := is_word[columns]).mean() > 0.6
            and positive[rows[known], columns[known]].mean() < 0.2
        ):
            further.append(name)
    if further:
        advice = f"if they are labels too, say {override('data.labels', [*found, *further])}"
        log.warning(f"{table.source}: further names of labels are in {listing(map(repr, further))}; {advice}")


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
            name = columns.get(wanted) or request_column(table, "labels", request)
            # pandas numbers the repeats of a heading.
            repeats = [other for other in columns.names if re.fullmatch(rf"{re.escape(name)}\.\d+", other)]
            return [name, *repeats] if repeats else name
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
    """Whether the table has a line for each item and label. A model's new files may differ from its training file.

    A table of the events in a recording, the boxes in an image or Label Studio's annotations has, without a setting.
    """
    options = request.options
    if options.label_value and not request.needs("label_value") and not table.columns.get(options.label_value):
        return False
    if not request.labelled or options.long is not None or options.label_value or not options.screens_data:
        return request.labelled and bool(options.long or options.label_value)
    headings = {re.sub("(time|seconds|secs?|m?s)$", "", loose_key(name)) for name in table.columns.names}
    has_events = options.named("series", "image") and not options.bag and any(pair <= headings for pair in _EVENTS)
    return bool(has_events or {"annotationid", "annotator"} <= headings)


def merge_lines(table: Table, lines: Labels, keys: list[str], request: Request) -> tuple[np.ndarray, Labels]:
    """Merge the lines that agree in the `keys` columns into one row each.

    Returns:
        Each line's row, and the rows' labels. With `data.label_value`, a pair without a line is unknown.
    """
    options = request.options
    cells = pd.DataFrame({name: as_text(table.frame[name]).str.strip().to_numpy() for name in keys})
    row_of_line = cells.groupby(keys, sort=False).ngroup().to_numpy()
    members = _members(row_of_line)
    if not options.label_value:
        matrix = (members @ lines.positive).astype(bool).astype(np.float32)
        if person := next((name for name in table.columns.names if loose_key(name) in PERSON_KEYS), None):
            matrix = _agreed(table, lines, row_of_line, person)
        if lines.unknown.nnz:
            is_unknown = (members @ lines.unknown > 0) > matrix.astype(bool)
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


def _agreed(table: Table, lines: Labels, row_of_line: np.ndarray, person: str) -> sparse.csr_array:
    """[rows, labels]: 1 where all who answered for a row chose the label, and NaN where only some did."""
    answer_of_line = pd.MultiIndex.from_arrays([row_of_line, as_text(table.frame[person])]).factorize()[0]
    row_of_answer = row_of_line[first_lines(answer_of_line)]
    chosen = (_members(answer_of_line) @ lines.positive).astype(bool)
    votes = (_members(row_of_answer) @ chosen).tocoo()
    is_agreed = votes.data == np.bincount(row_of_answer)[votes.row]
    report_settling(table.source, int((~is_agreed).sum()), 0)
    return sparse.csr_array((np.where(is_agreed, 1, np.nan), votes.coords), votes.shape, np.float32)


def _members(whole_of_part: np.ndarray) -> sparse.csr_array:
    return sparse.csr_array((np.ones(len(whole_of_part), np.float32), (whole_of_part, np.arange(len(whole_of_part)))))
