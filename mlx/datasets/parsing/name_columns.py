"""Label names spread over several columns, such as genre1 to genre3, or the levels of a taxonomy."""

import logging
import re
from collections import Counter
from dataclasses import replace
from itertools import pairwise

import numpy as np
import pandas as pd

from mlx.base.errors import listing
from mlx.datasets.labels import Labels
from mlx.datasets.labels.space import LabelSpace, name_key
from mlx.datasets.options import Request
from mlx.datasets.parsing.joined_names import warn_of_fragments
from mlx.datasets.parsing.label_cells import LabelSet
from mlx.datasets.parsing.label_columns import WORDS, read_label_columns
from mlx.datasets.parsing.label_lists import label_sets, labels_of_sets
from mlx.datasets.parsing.label_names import names_by_id
from mlx.datasets.parsing.table import Table, as_text, objects, whole_number

log = logging.getLogger(__name__)

LEVEL_HEADING = re.compile(r".*(level|lvl|tier|depth)[\W_]*\d+.*|l\d", re.IGNORECASE)
_FILLERS = {"none", "n/a", "na", "nan", "null", "-", "0", "-1"}
_ROWS_SAMPLED = 500
_MOST_COLUMNS = 200


def columns_of_names(table: Table, columns: list[str], request: Request) -> list[str]:
    """Return those of the label columns whose cells are names, and not a yes or a no.

    Marks such as "x" and ratings repeat within a row, where names do not. Numbers are names only in a numbered run
    of columns, or if `data.label_names` says what they stand for.
    """
    if len(columns) > _MOST_COLUMNS:
        return []
    sample = table.frame[columns].iloc[:: len(table.frame) // _ROWS_SAMPLED + 1]
    if not len(sample):
        return []
    cells = pd.DataFrame({name: as_text(sample[name]).str.strip().str.lower().to_numpy() for name in columns})
    numbers = cells.apply(lambda column: pd.to_numeric(column.str.replace(",", "."), errors="coerce"))
    is_filled, is_run = ~cells.isin([*_FILLERS, "", "?"]), _is_run(columns)
    is_value = cells.isin(list(WORDS)) | (numbers.abs() <= 1)
    is_name = ~is_value & is_filled & (numbers.isna() | bool(is_run or request.options.label_names))
    is_wordy = is_name.sum() > (is_filled | cells.isin(["0", "-1"]) & (not is_run)).sum() / 2
    found = columns if is_run and is_wordy.any() else [name for name in columns if is_wordy[name]]
    if not found:
        return []
    rows = [
        row[filled].tolist() for row, filled in zip(cells[found].to_numpy(), is_filled[found].to_numpy(), strict=True)
    ]
    repeats = [len(set(row)) < len(row) for row in rows if len(row) > 1]
    distinct, labels = {cell for row in rows for cell in row}, request.schema.labels if request.schema else []
    is_varied = len(distinct) > (1 if is_run else 2) or not distinct.isdisjoint(map(name_key, labels))
    if not is_varied or sum(repeats) > (0.5 if is_run and numbers.isna().all(axis=None) else 0.25) * len(repeats):
        return []
    return [name for name in columns if name in found or (found and not (cells[name] != "").any())]


def _is_run(columns: list[str]) -> bool:
    return len(columns) > 1 and len({re.sub(r"[\W\d_]+", "", name_key(name)) for name in columns}) == 1


def read_name_columns(table: Table, columns: list[str], flags: list[str], request: Request) -> Labels:
    """Return the names in `columns`, together with the labels that have a column of their own among the `flags`."""
    options = replace(request.options, label_names=names_by_id(request.options))
    request = replace(request, options=options)
    by_column = _sets_by_column(table, columns, request)
    rows, parents = list(zip(*by_column, strict=True)), {}
    if paths := _level_paths(rows, columns, request):
        names = _names_of_levels(paths, request)
        rows = [({names[path[: depth + 1]]: 1.0 for depth in range(len(path))},) for path in paths]
        parents = {name: [names[path[:-1]]] for path, name in names.items() if len(path) > 1}
    sets: list[LabelSet] = [
        None
        if all(cell is None for cell in row)
        else {name: weight for cell in row for name, weight in (cell or {}).items()}
        for row in rows
    ]
    if flags:
        flagged = read_label_columns(table, flags, options)
        stated = ({flagged.names[j]: row[j] for j in np.flatnonzero(row)} for row in flagged.dense())
        sets = [found if found is None else {**found, **more} for found, more in zip(sets, stated, strict=True)]
    labels = labels_of_sets(sets, request, table.source, lambda row: table.place(row, columns[0]))
    if request.schema and request.schema.labels:
        return labels
    warn_of_fragments(table.source, columns[0], labels, sets, None)
    if not parents or labels.space.unknown_names(list(parents)):
        return labels
    log.info(f"{table.source}: read the columns {listing(map(repr, columns))} as the levels of a hierarchy")
    spelled = {name_key(name): name for name in labels.names}
    parents = {spelled[name_key(name)]: [spelled[name_key(above[0])]] for name, above in parents.items()}
    return replace(labels, names=LabelSpace(labels.names, parents))


def _sets_by_column(table: Table, columns: list[str], request: Request) -> list[list[LabelSet]]:
    """The columns are read as one, so that they share a separator. A filler is a word that the first never has."""
    cells = objects(cell for name in columns for cell in table.frame[name].tolist())
    texts, rows = as_text(pd.Series(cells)).str.strip(), len(table.frame)
    is_filler = texts.str.lower().isin(_FILLERS - set(texts[:rows].str.lower()))
    if request.options.label_names:
        is_filler &= texts != "0"
    if fillers := sorted(set(texts[is_filler])):
        log.info(f"{table.source}: read {listing(map(repr, fillers))} as a blank, since {columns[0]!r} never has it")
    is_gapped_number = texts.str.fullmatch(r"\d+\.0") & texts[texts != ""].str.fullmatch(r"\d+(\.0)?").all()
    cells[is_gapped_number], cells[is_filler | (texts == "")] = texts[is_gapped_number].map(whole_number), ""
    frame = pd.DataFrame({columns[0]: cells}, np.tile(table.frame.index, len(columns)))
    sets = label_sets(replace(table, frame=frame), columns[0], request, needs_proof=True)[0]
    return [sets[start : start + rows] for start in range(0, len(sets), rows)]


def _level_paths(rows: list[tuple[LabelSet, ...]], columns: list[str], request: Request) -> list[tuple[str, ...]]:
    """Each row's path from the root, if the headings or the names show that the columns are levels."""
    if (
        len(columns) < 2
        or request.options.label_names
        or any(cell is None or len(cell) > 1 for row in rows for cell in row)
    ):
        return []
    if any(below and not above for row in rows for above, below in pairwise(row)):
        return []
    paths = [tuple(name.strip() for cell in row for name in cell or ()) for row in rows]
    if request.schema and request.schema.labels:
        return paths if request.schema.label_space.parents else []
    steps = Counter((depth, *pair) for path in paths for depth, pair in enumerate(pairwise(map(name_key, path))))
    parents_of = Counter((depth, child) for depth, _, child in steps)
    depths_of = Counter(
        name for name, _ in {(name_key(name), depth) for path in paths for depth, name in enumerate(path)}
    )
    is_headed = all(map(LEVEL_HEADING.fullmatch, columns)) or name_key(columns[1]).startswith("sub")
    is_nested = [
        parents_of[depth, child] == 1 == depths_of[child] for (depth, _, child), uses in steps.items() if uses > 1
    ]
    return paths if steps and (is_headed or (len(is_nested) > 3 and np.mean(is_nested) >= 0.75)) else []


def _names_of_levels(paths: list[tuple[str, ...]], request: Request) -> dict[tuple[str, ...], str]:
    """A name that stands under several parents is a label for each, called as in "Billing/Other"."""
    nodes = dict.fromkeys(path[: depth + 1] for path in dict.fromkeys(paths) for depth in range(len(path)))
    uses = Counter(path[-1] for path in {tuple(map(name_key, path)) for path in nodes})
    known = set(map(name_key, request.schema.labels if request.schema else []))
    names: dict[tuple[str, ...], str] = {}
    for path in nodes:
        full = "/".join([names[path[:-1]], path[-1]]) if len(path) > 1 else path[0]
        is_plain = name_key(path[-1]) in known if known else uses[name_key(path[-1])] == 1
        names[path] = path[-1] if is_plain and name_key(full) not in known else full
    return names
