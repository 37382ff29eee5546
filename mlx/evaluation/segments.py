"""The segments of `by=`: a column's values, or periods where it holds dates."""

import re
from collections.abc import Collection, Iterable

import numpy as np
import pandas as pd

BLANK, OTHERS = "(blank)", "(others)"
MOST_SEGMENTS, _MOST_PERIODS = 50, 16
_DAY, _LENGTHS_OF_PERIODS = re.compile(r"\d{4}(-\d\d){0,2}"), (10, 7, 4)


def segment_names(values: Collection[str]) -> dict[str, str]:
    """Return the segment of each value. Dates go by day, month or year, and past 50 values the last share one."""
    filled = [value for value in values if value not in ("", BLANK)]
    if all(map(_DAY.fullmatch, filled)):
        longest = min(map(len, filled), default=0)
        fitting = (n for n in _LENGTHS_OF_PERIODS if n <= longest and len({day[:n] for day in filled}) <= _MOST_PERIODS)
        length = next(fitting, _LENGTHS_OF_PERIODS[-1])
        names = {value: value[:length] for value in filled}
    else:
        names = {value: value for value in filled}
    kept = set(list(dict.fromkeys(name for name in names.values() if name != OTHERS))[:MOST_SEGMENTS])
    return {
        value: BLANK if value not in names else names[value] if names[value] in kept else OTHERS for value in values
    }


def rows_by_segment(cells: np.ndarray, rows: Iterable[int]) -> dict[str, np.ndarray]:
    """Return those of `rows` that fall in each segment, in the order of the names."""
    own = pd.Series(cells).iloc[list(rows)]
    segments = own.map(segment_names(own.value_counts().index.tolist()))
    return {str(name): found.to_numpy() for name, found in own.groupby(segments).groups.items()}
