"""Converting all the columns of plain numbers in one go, since a wide table would be slow column by column."""

from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
from pyarrow import compute as pc

MISSING = ["", "?", "na", "n/a", "#n/a", "<na>", "nan", "null", "none"]
MISSING_AS_WRITTEN = pa.array([form for word in MISSING for form in (word, word.upper(), word.title())] + ["NaN"])
AMBIGUOUS = r"^[+-]?[1-9]\d{0,2}[.,]\d{3}$"  # 1,234 could be a fraction or over a thousand.
_PLAIN = r"^-?\d+(\.\d+)?([eE][+-]?\d+)?$"


class PlainColumn(NamedTuple):
    """`values` is [rows] float32, with NaN for a missing value."""

    values: np.ndarray
    has_point: bool


def plain_columns(frame: pd.DataFrame, names: list[str]) -> dict[str, PlainColumn]:
    """Return those of the named columns of text that hold only numbers such as -1.5, in an unambiguous spelling."""
    wanted = set(names)
    arrays = {
        str(name): pa.array(column.array)
        for name, column in frame.items()
        if name in wanted and isinstance(column.dtype, pd.StringDtype)
    }
    if not arrays or not len(frame):
        return {}
    chunks = [chunk for array in arrays.values() for chunk in getattr(array, "chunks", [array])]
    cells = pa.chunked_array(chunks, pa.large_string()).combine_chunks()

    def by_column(flags: pa.Array) -> np.ndarray:
        return np.asarray(flags.fill_null(False)).reshape(len(arrays), -1)

    is_number = pc.match_substring_regex(cells, _PLAIN)
    values = np.asarray(pc.if_else(is_number, cells, None).cast(pa.float64())).reshape(len(arrays), -1)
    is_readable = np.abs(values) <= np.finfo(np.float32).max
    is_plain = (is_readable | by_column(pc.is_in(cells, MISSING_AS_WRITTEN))).all(axis=1)
    points = by_column(pc.match_substring(cells, ".")).sum(axis=1)
    is_plain &= (points == 0) | (points > by_column(pc.match_substring_regex(cells, AMBIGUOUS)).sum(axis=1))
    return {
        name: PlainColumn(values[index].astype(np.float32), bool(points[index]))
        for index, name in enumerate(arrays)
        if is_plain[index]
    }
