"""Labels given as a list for each row."""

import logging
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import replace
from functools import cache

import numpy as np

from mlx.base.errors import MlxError, listing, require
from mlx.base.storage import existing
from mlx.datasets.labels import Labels, cell_matrix
from mlx.datasets.labels.space import name_key
from mlx.datasets.options import ReadOptions, Request, Schema
from mlx.datasets.parsing.files import read_lines
from mlx.datasets.parsing.joined_names import NameSplitter, warn_of_fragments
from mlx.datasets.parsing.label_cells import LabelSet, Weights, read_vectors, unpacked
from mlx.datasets.parsing.label_columns import indicator_labels
from mlx.datasets.parsing.table import Table, cell_text, whole_number

log = logging.getLogger(__name__)


def read_label_names(options: ReadOptions) -> list[str] | None:
    """The names behind integer label ids: id 0 is the first line of `data.label_names`."""
    if not isinstance(options.label_names, str):
        return options.label_names
    path = existing(options.label_names)
    names = [line.strip() for line in read_lines(path, options.encoding)]
    while names and not names[-1]:
        names.pop()
    require(names, f"{path}: holds no label names")
    if "" in names:
        raise MlxError(f"{path}, line {names.index('') + 1}: is blank, which would shift the ids of the names below it")
    return names


def read_label_lists(table: Table, column: str, request: Request) -> Labels:
    """Read a column in which each cell has all of a row's labels: as a list, an object, a vector or joined names."""
    options, schema = request.options, request.schema
    if options.label_names is None and column in table.label_names:
        options = replace(options, label_names=table.label_names[column])
    names = read_label_names(options)
    if (vectors := read_vectors(table, column, names)) is not None:
        return indicator_labels(names or [], vectors, options, table.source, lambda row, _: table.place(row, column))
    cells, unpacked_text = [], cache(unpacked)  # Most cells of a large table repeat.
    for position, cell in enumerate(table.frame[column].tolist()):
        try:
            unpack = unpacked_text if isinstance(cell, str) else unpacked
            cells.append(None if column in table.label_names and cell_text(cell) == "-1" else unpack(cell))
        except MlxError as error:
            raise MlxError(f"{table.place(position, column)}: {error}") from None
    # Among real lists, a null is no list at all; among strings it is how a blank cell was stored.
    has_lists = any(isinstance(cell, list | dict | np.ndarray) for cell in table.frame[column])
    null_is_unknown = (has_lists or column in table.label_names) and options.blank != "negative"
    splitter = NameSplitter(table, column, cells, options.label_separator, names or (schema.labels if schema else []))
    split = cache(lambda cell: dict.fromkeys(splitter.split(cell), 1.0))

    def label_set(cell: str | LabelSet) -> LabelSet:
        if cell is None or (isinstance(cell, str) and not cell.strip()):
            return None if options.blank == "unknown" or (cell is None and null_is_unknown) else {}
        if isinstance(cell, str):
            return None if cell.strip() == "?" else split(cell)
        return cell

    sets = _with_float_ids_mended(list(map(label_set, cells)), table.source, names, schema)
    # Where no row names a label, only the model's names can carry the rows that are unknown.
    declared = schema.labels if schema and not any(sets) else None
    # Objects that state their negatives, as spaCy's do, say nothing of a label that they leave out.
    states_negatives = any(weight == 0 for found in sets for weight in (found or {}).values())
    is_open = options.blank == "unknown" or (states_negatives and options.blank is None)
    open_rows = [row for row, cell in enumerate(cells) if is_open and isinstance(cell, Weights)]
    labels = listed_labels(sets, options, table.source, lambda row: table.place(row, column), declared, open_rows)
    if open_rows and labels.unknown.nnz and options.blank is None:
        advice = "data.blank=negative makes it a no"
        log.info(f"{table.source}: a label that a row's object leaves out is unknown; {advice}")
    if not names and not (schema and schema.labels):
        warn_of_fragments(table.source, column, labels, sets, splitter.separator)
    return labels


def _with_float_ids_mended(
    sets: list[LabelSet], source: str, names: list[str] | None, schema: Schema | None
) -> list[LabelSet]:
    """pandas writes `2.0` for 2 in a column with gaps. A name changes only if it can mean nothing but such a number."""
    found = {name.strip() for label_set in sets for name in label_set or ()}
    known = {*(names or []), *map(str, range(len(names or []))), *(schema.labels if schema else [])}
    if {whole_number(name) for name in found} == {"0", "1"}:
        known |= {"0", "1"}
    elif not names and any(whole_number(name) in found for name in found - known if whole_number(name) != name):
        return sets  # The file has both 250 and 250.0, so they are two names.
    changes = {name: whole for name in found - known if (whole := whole_number(name)) in known}
    if not changes:
        return sets
    if schema and not names:
        log.info(f"{source}: read {listing(f'{old} as the label {new}' for old, new in changes.items())}")
    return [row and {changes.get(name.strip(), name): weight for name, weight in row.items()} for row in sets]


def listed_labels(
    rows: Iterable[LabelSet],
    options: ReadOptions,
    source: str,
    place: Callable[[int], str],
    declared: Sequence[str] | None = None,
    open_rows: Collection[int] = (),
) -> Labels:
    """Return the labels of each row's set, in the order of `data.label_names` or `declared`, or else sorted.

    A label that a set leaves out is negative, or unknown in the `open_rows`.
    """
    sets = list(rows)
    uses = Counter(name for row in sets for name in row or () if name.strip())
    # A space after a separator is layout, not another spelling. The commonest spelling of a name comes first.
    spellings = list(dict.fromkeys(name.strip() for name, _ in uses.most_common()))
    if (names := read_label_names(options)) is not None:
        by_name = {name_key(name): column for column, name in enumerate(names)}
        by_id = {str(column): column for column in range(len(names))}
        lookup = by_id if all(name.isdecimal() for name in spellings) and set(spellings) - set(by_name) else by_name
        for name in (name for name in uses if name_key(name) not in lookup):
            row = next(row for row, found in enumerate(sets) if name in (found or ()))
            raise MlxError(f"{place(row)}: {name!r} is not in data.label_names, whose ids are 0 to {len(names) - 1}")
        column_of = {name: lookup[name_key(name)] for name in uses}
    else:
        names = list(declared or sorted(spellings, key=lambda name: (name.isdecimal() and len(name), name_key(name))))
        index = {name.strip(): column for column, name in enumerate(names)}
        column_of = {name: index[name.strip()] for name in uses}

    everything, is_open = dict.fromkeys(range(len(names)), np.nan), set(open_rows)

    def weights(row: int, found: LabelSet) -> dict[int, float]:
        stated = {column_of[name]: weight for name, weight in (found or {}).items() if name in uses}
        return everything | stated if found is None or row in is_open else stated

    cells = np.fromiter(
        ((row, *cell) for row, found in enumerate(sets) for cell in weights(row, found).items()),
        dtype=[("row", np.int64), ("column", np.int64), ("weight", np.float32)],
    )
    matrix = cell_matrix(cells["row"], cells["column"], cells["weight"], (len(sets), len(names)))
    return Labels.from_matrix(names, matrix, listed=not open_rows, source=source)
