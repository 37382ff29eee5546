"""Labels given as a list for each row."""

import logging
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import replace
from functools import cache

import numpy as np

from mlx.base.errors import MlxError, listing, nearest, override
from mlx.datasets.labels import Labels, cell_matrix
from mlx.datasets.labels.space import name_key
from mlx.datasets.options import ReadOptions, Request
from mlx.datasets.parsing.annotators import settled_answers
from mlx.datasets.parsing.joined_names import NameSplitter, stray_marks, warn_of_fragments
from mlx.datasets.parsing.label_cells import LabelSet, NoName, Weights, read_vectors, unpacked
from mlx.datasets.parsing.label_columns import indicator_labels
from mlx.datasets.parsing.label_names import names_by_id, read_label_names
from mlx.datasets.parsing.table import Table, cell_text, whole_number

log = logging.getLogger(__name__)


def read_label_lists(table: Table, column: str, request: Request) -> Labels:
    """Read a column in which each cell has all of a row's labels: as a list, an object, a vector or joined names."""
    options, schema = request.options, request.schema
    options = replace(options, label_names=names_by_id(options) or table.label_names.get(column))
    names, request = read_label_names(options), replace(request, options=options)
    if (vectors := read_vectors(table, column, names)) is not None:
        return indicator_labels(names or [], vectors, options, table.source, lambda row, _: table.place(row, column))
    sets, separator = label_sets(table, column, request)
    # Objects that state their negatives, as spaCy's do, say nothing of a label that they leave out.
    states_negatives = any(weight == 0 for found in sets for weight in (found or {}).values())
    is_open = options.blank == "unknown" or (states_negatives and options.blank is None)
    open_rows = [row for row, found in enumerate(sets) if is_open and isinstance(found, Weights)]
    labels = labels_of_sets(sets, request, table.source, lambda row: table.place(row, column), open_rows)
    if open_rows and labels.unknown.nnz and options.blank is None:
        advice = "data.blank=negative makes it a no"
        log.info(f"{table.source}: a label that a row's object leaves out is unknown; {advice}")
    if not names and not (schema and schema.labels):
        warn_of_fragments(table.source, column, labels, sets, separator)
    return labels


def label_sets(
    table: Table, column: str, request: Request, needs_proof: bool = False
) -> tuple[list[LabelSet], str | None]:
    """Return the set of each cell, and the separator that joined its names. `needs_proof` is as for `NameSplitter`."""
    options, schema = request.options, request.schema
    if (settled := settled_answers(table, column)) is not None:
        return settled, None
    cells, unpacked_text = [], cache(unpacked)  # Most cells of a large table repeat.
    for position, cell in enumerate(table.frame[column].tolist()):
        try:
            unpack = unpacked_text if isinstance(cell, str) else unpacked
            cells.append(None if column in table.label_names and cell_text(cell) == "-1" else unpack(cell))
        except NoName as error:
            advice = f"name the field that has it, as in {override('data.labels', f'{column}.{error.field}')}"
            raise MlxError(f"{table.place(position, column)}: {error}; {advice}") from None
        except MlxError as error:
            raise MlxError(f"{table.place(position, column)}: {error}") from None
    # Among real lists, a null is no list at all; among strings it is how a blank cell was stored.
    has_lists = any(isinstance(cell, list | dict | np.ndarray) for cell in table.frame[column])
    null_is_unknown = (has_lists or column in table.label_names) and options.blank != "negative"
    known = read_label_names(options) or (schema.labels if schema else [])
    splitter = NameSplitter(table, column, cells, options, known, needs_proof)
    split = cache(lambda cell: dict.fromkeys(splitter.split(cell), 1.0))

    def label_set(cell: str | LabelSet) -> LabelSet:
        if cell is None or (isinstance(cell, str) and not cell.strip()):
            return None if options.blank == "unknown" or (cell is None and null_is_unknown) else {}
        if isinstance(cell, str):
            return None if cell.strip() == "?" else split(cell)
        return cell

    return list(map(label_set, cells)), splitter.separator


def labels_of_sets(
    sets: list[LabelSet], request: Request, source: str, place: Callable[[int], str], open_rows: Collection[int] = ()
) -> Labels:
    """Like `listed_labels`, for names that people typed: stray separators and the `.0` of ids are taken off first."""
    names, schema = names_by_id(request.options) or {}, request.schema
    known = [*names, *names.values(), *(schema.labels if schema else [])]
    if request.options.screens_data:
        sets = _renamed(sets, stray_marks(dict.fromkeys(name for row in sets for name in row or ()), known, source))
    sets = _renamed(sets, _float_ids(sets, source, set(known), bool(names)))
    # Where no row names a label, only the model's names can carry the rows that are unknown.
    declared = schema.labels if schema and not any(sets) else None
    return listed_labels(sets, replace(request.options, label_names=names or None), source, place, declared, open_rows)


def _renamed(sets: list[LabelSet], changes: dict[str, str]) -> list[LabelSet]:
    if not changes:
        return sets
    return [row and {changes.get(name, name): weight for name, weight in row.items()} for row in sets]


def _float_ids(sets: list[LabelSet], source: str, known: set[str], has_ids: bool) -> dict[str, str]:
    """pandas writes `2.0` for 2 in a column with gaps. A name changes only if it can mean nothing but such a number."""
    written = {name for label_set in sets for name in label_set or ()}
    found = {name.strip() for name in written}
    if {whole_number(name) for name in found} == {"0", "1"}:
        known = known | {"0", "1"}
    elif not has_ids and any(whole_number(name) in found for name in found - known if whole_number(name) != name):
        return {}  # The file has both 250 and 250.0, so they are two names.
    changes = {name: whole for name in found - known if (whole := whole_number(name)) in known}
    if changes and not has_ids and known != {"0", "1"}:
        log.info(f"{source}: read {listing(f'{old} as the label {new}' for old, new in changes.items())}")
    return {name: changes[name.strip()] for name in written if name.strip() in changes}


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
    if (given := names_by_id(options)) is not None:
        names = list(given.values())
        by_name, by_id = ({name_key(key): column for column, key in enumerate(keys)} for keys in (names, given))
        keys = set(map(name_key, spellings))
        are_ids = all(map(str.isdecimal, keys)) or len(keys & by_id.keys()) > len(keys & by_name.keys())
        lookup = by_id if are_ids and keys - by_name.keys() else by_name
        for name in (name for name in uses if name_key(name) not in lookup):
            row = next(row for row, found in enumerate(sets) if name in (found or ()))
            hint = f"its ids are {next(iter(given))} to {next(reversed(given))}" if are_ids else nearest(name, names)
            raise MlxError(f"{place(row)}: {name.strip()!r} is not in data.label_names; {hint}")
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
