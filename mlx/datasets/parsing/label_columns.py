"""Labels given as one column, or one matrix column, a label."""

from collections.abc import Callable, Sequence

import numpy as np
from scipy import sparse

from mlx.datasets.labels import Labels
from mlx.datasets.options import ReadOptions
from mlx.datasets.parsing.numbers import NumberReader, trimmed
from mlx.datasets.parsing.table import Table
from mlx.errors import MlxError

WORDS = {"true": 1.0, "yes": 1.0, "false": 0.0, "no": 0.0, "": np.nan, "?": np.nan, "nan": np.nan}
EXPECTED = "a label column holds 0/1, -1/+1, true/false, yes/no, a weight between 0 and 1, or blank or ? for unknown"


def read_label_columns(table: Table, names: list[str], options: ReadOptions) -> Labels:
    numbers = NumberReader(table, names, options.decimal)
    meanings = WORDS | {"": 0.0} if options.blank == "negative" else WORDS
    columns = []
    for name in names:
        values = numbers.parse(table.frame[name])
        if (is_word := np.isnan(values)).any():
            cells = trimmed(table.frame[name])
            words = cells.str.lower()
            table.refuse(cells, is_word & ~words.isin(list(WORDS)), f"is not a label value: {EXPECTED}")
            values[is_word] = words[is_word].map(meanings).to_numpy(float)
        columns.append(sparse.csc_array(values[:, None]))
    return indicator_labels(names, sparse.hstack(columns), options, table.source, table.place)


def indicator_labels(
    names: Sequence[str],
    values: np.ndarray | sparse.sparray,
    options: ReadOptions,
    source: str,
    place: Callable[[int, str], str] | None = None,
) -> Labels:
    """Labels from a [rows, names] matrix of numbers, NaN being unknown. `place(row, name)` words a cell's position."""
    cells = sparse.coo_array(values, dtype=np.float32, copy=True)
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
        advice = "data.minus_one=unknown (0 is negative) or data.minus_one=negative (0 is unknown)"
        refuse(minus_one, f"is ambiguous, since the labels mix -1, 0 and 1; say {advice}")
    if options.minus_one == "negative" and minus_one.any():
        dense = cells.toarray()
        return Labels.from_matrix(names, np.where(dense == 0, np.nan, np.maximum(dense, 0)), source=source)
    cells.data[minus_one] = np.nan if options.minus_one == "unknown" else 0
    return Labels.from_matrix(names, cells, source=source)
