"""Labels given as one column, or one matrix column, a label."""

import logging
from collections.abc import Callable, Sequence

import numpy as np
from scipy import sparse

from mlx.base.errors import MlxError
from mlx.base.storage import from_spreadsheet_text
from mlx.datasets.labels import Labels
from mlx.datasets.options import ReadOptions
from mlx.datasets.parsing.numbers import NumberReader, trimmed
from mlx.datasets.parsing.table import Table

log = logging.getLogger(__name__)

WORDS = {"true": 1.0, "yes": 1.0, "false": 0.0, "no": 0.0, "": np.nan, "?": np.nan, "nan": np.nan}
EXPECTED = "a label column holds 0/1, -1/+1, true/false, yes/no, a weight between 0 and 1, or blank or ? for unknown"
_MEANINGS = {"positive": 1.0, "negative": 0.0, "unknown": np.nan}


def read_label_values(numbers: NumberReader, name: str) -> tuple[np.ndarray, np.ndarray]:
    """Return a column's values as written, with NaN for a blank or an unknown, and a mask of the blanks."""
    column = numbers.table.frame[name]
    values, is_blank = numbers.parse(name), np.zeros(len(column), bool)
    if (is_word := np.isnan(values)).any():
        cells = trimmed(column)
        words = cells.str.lower()
        numbers.table.refuse(cells, is_word & ~words.isin(list(WORDS)), f"is not a label value: {EXPECTED}")
        values[is_word], is_blank = words[is_word].map(WORDS).to_numpy(float), (words == "").to_numpy()
    return values, is_blank


def read_label_columns(table: Table, names: list[str], options: ReadOptions) -> Labels:
    numbers, stored, blanks = NumberReader(table, names, options.decimal), [], []
    for name in names:
        values, is_blank = read_label_values(numbers, name)
        stored.append((rows := np.flatnonzero(values), values[rows]))
        blanks.append(is_blank[rows])
    rows, cells = map(np.concatenate, zip(*stored, strict=True))
    columns = np.repeat(np.arange(len(names)), list(map(len, blanks)))
    matrix = sparse.coo_array((cells, (rows, columns)), shape=(len(table.frame), len(names)))
    shown = list(map(from_spreadsheet_text, names))
    return indicator_labels(shown, matrix, options, table.source, table.place, np.concatenate(blanks))


def indicator_labels(
    names: Sequence[str],
    values: np.ndarray | sparse.sparray,
    options: ReadOptions,
    source: str,
    place: Callable[[int, str], str] | None = None,
    is_blank: np.ndarray | None = None,
) -> Labels:
    """Return the labels of a [rows, names] matrix of numbers, in which NaN is unknown.

    Args:
        place: Words the position of the cell at a row and a name.
        is_blank: For a matrix in COO form without stored zeros, marks those of its NaN cells that were blank.
    """
    cells = sparse.coo_array(values, dtype=np.float32, copy=True)
    if is_blank is None:
        cells.eliminate_zeros()

    def refuse(bad: np.ndarray, reason: str) -> None:
        for cell in np.flatnonzero(bad)[:1]:
            row, name = cells.row[cell], names[cells.col[cell]]
            where = place(row, name) if place else f"{source}, row {row + 1}, label {name!r}"
            raise MlxError(f"{where}: {cells.data[cell]:g} {reason}")

    minus_one = cells.data == -1
    refuse(((cells.data < 0) & ~minus_one) | (cells.data > 1), f"is not a label value: {EXPECTED}")
    # A 0 in any column counts: a column of only -1 and 1 beside it may simply have no negatives.
    if options.minus_one is None and cells.nnz < cells.shape[0] * cells.shape[1]:
        advice = "data.minus_one=unknown, positive or negative; with negative, 0 is unknown unless data.zero=negative"
        refuse(minus_one, f"is ambiguous, since the labels mix -1, 0 and 1; say {advice}")
    # Where the user says that -1 is a negative, a 0 is by default the mark for unknown.
    zero = options.zero or ("unknown" if options.minus_one == "negative" and minus_one.any() else "negative")
    if zero != "negative" and not options.zero and (zeros := cells.shape[0] * cells.shape[1] - cells.nnz):
        log.warning(f"{source}: {zeros:,} cells with 0 are unknown, since -1 is negative; data.zero= says otherwise")
    cells.data[minus_one] = _MEANINGS[options.minus_one or "negative"]
    if is_blank is not None:
        cells.data[is_blank] = _MEANINGS[options.blank or "unknown"]
    if zero == "negative":
        return Labels.from_matrix(names, cells, source=source)
    dense = np.full(cells.shape, _MEANINGS[zero], np.float32)
    dense[cells.coords] = cells.data
    return Labels.from_matrix(names, dense, source=source)
