"""Telling a column that names its rows, or whose they are, from one that describes them."""

import re

import numpy as np
import pandas as pd

from mlx.datasets.parsing.numbers import is_missing
from mlx.datasets.parsing.table import as_text, whole_number

_ID = r"(?i:(.*[\W_])?(id|uuid|guid)|id[\W_].*)|.*[a-z]I[dD]"
_OWNERS = "patient|participant|customer|client|user|account|member|employee|student|session|device"
_RECORDS = "subject|order|ticket|case|invoice|record|serial"
# These are ids if each row has its own value.
ID_NAME = re.compile(rf"{_ID}|(?i:idx|index|key|row|no\.?|#)")
_NUMBER_NAME = re.compile(r"(?i:(.*[\W_])?(number|num|nr|no\.?|serial|#))|.*[a-z](Number|Num|Nr|No)")
# These are ids even if their values repeat: the first always, and the second if it has many.
_SHARED_ID_NAME = re.compile(rf"{_ID}|(?i:({_OWNERS}|{_RECORDS})[\W_]?(id|number|num|nr|no\.?|key|ref))")
_OWNER_NAME = re.compile(rf"(?i:({_OWNERS})([\W_]?(name|code))?|mrn)")

ENOUGH_ROWS = 10  # In fewer, any column may be all different, or in order, by chance.
MANY_VALUES = 20
_LEAST_RISING_SHARE = 0.95


def id_cells(column: pd.Series) -> pd.Series:
    """Return the ids as text, with "" for a missing one."""
    cells = as_text(column).str.strip()
    return cells.mask(is_missing(cells), "").map(whole_number)


def may_be_shared_id(name: str) -> bool:
    return bool(_SHARED_ID_NAME.fullmatch(name.strip()) or _OWNER_NAME.fullmatch(name.strip()))


def is_shared_id(name: str, column: pd.Series) -> bool:
    """Whether a column holds ids that several rows may share. Flags such as `has_id`, and fractions, are not ids."""
    if not may_be_shared_id(name):
        return False
    values = pd.Series(id_cells(column).unique()).loc[lambda ids: ids != ""]
    fewest = 3 if _SHARED_ID_NAME.fullmatch(name.strip()) else MANY_VALUES
    return len(values) >= fewest and not values.str.fullmatch(r"-?\d*[.,]\d+").any()


def is_in_order(values: np.ndarray) -> bool:
    """Whether numbers rise, or fall, from nearly every row to the next."""
    steps = np.diff(values)
    return len(values) >= ENOUGH_ROWS and max((steps > 0).mean(), (steps < 0).mean()) >= _LEAST_RISING_SHARE


def is_numbering(name: str, rows: int) -> bool:
    """Whether a column of whole numbers, all different, is named like a serial number."""
    return rows >= MANY_VALUES and bool(_NUMBER_NAME.fullmatch(name.strip()))
