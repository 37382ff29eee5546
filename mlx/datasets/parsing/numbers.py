"""Numbers as people write them in tables."""

from decimal import Decimal
from functools import cached_property

import numpy as np
import pandas as pd

from mlx.datasets.parsing.table import Table, as_text, is_null

_MISSING = ["", "?", "na", "n/a", "#n/a", "<na>", "nan", "null", "none"]
_PLAIN = r"[+-]?(\d+{mark}?\d*|{mark}\d+)([eE][+-]?\d+)?"
_GROUPED = "[+-]?[1-9]\\d{{0,2}}([{group}' \u00a0\u202f]\\d{{3}})+({mark}\\d*)?"
_EITHER = r"[+-]?[1-9]\d{0,2}[.,]\d{3}"  # 1,234 is a fraction in Berlin and a thousand in Boston.
_WITH_UNIT = "[-+(]?[$€£¥]? ?[-+]?\\d[\\d.,' \u00a0\u202f]*([eE][+-]?\\d+)? ?[%$€£¥)-]?|[+-]?inf(inity)?"
_NUMBER = (int, float, Decimal, np.integer, np.floating)


def _pattern(mark: str) -> str:
    parts = {"mark": f"[{mark}]", "group": "," if mark == "." else "."}
    return f"({_PLAIN.format(**parts)})|({_GROUPED.format(**parts)})"


def trimmed(column: pd.Series) -> pd.Series:
    return as_text(column).str.strip().str.replace("\u2212", "-")


def is_missing(cells: pd.Series) -> pd.Series:
    return cells.str.lower().isin(_MISSING)


def looks_numeric(column: pd.Series) -> bool:
    """Whether most cells, or nearly all distinct values, are meant as numbers. The others are then mistakes."""
    if pd.api.types.is_numeric_dtype(column):
        return True
    cells = trimmed(column)
    filled = cells[~is_missing(cells)]
    numbers = filled[filled.str.fullmatch(f"{_pattern('.')}|{_WITH_UNIT}|(?i:true|false)")]
    return 2 * len(numbers) >= len(filled) or numbers.nunique() > 0.8 * filled.nunique()


def _stored(column: pd.Series) -> tuple[np.ndarray, np.ndarray]:
    """The cells that are numbers already, as in JSON (NaN elsewhere), and a mask of those to parse."""
    if pd.api.types.is_numeric_dtype(column):
        return column.to_numpy(float, copy=True, na_value=np.nan), np.zeros(len(column), bool)
    if column.dtype != object:
        return np.full(len(column), np.nan), np.ones(len(column), bool)
    cells = column.tolist()
    # By way of text, a huge whole number becomes infinite instead of raising.
    values = np.array(
        [float(str(cell)) if isinstance(cell, _NUMBER) and not isinstance(cell, bool) else np.nan for cell in cells]
    )
    return values, np.isnan(values) & np.array([not is_null(cell) for cell in cells], bool)


class NumberReader:
    """Reads the numeric columns of one table, whose text cells share a decimal mark."""

    def __init__(self, table: Table, columns: list[str], decimal: str | None) -> None:
        self.table, self.columns, self.decimal = table, columns, decimal

    @cached_property
    def mark(self) -> str:
        """The decimal mark: as given, or as the cells show that can be read in only one way."""
        if self.decimal:
            return self.decimal
        doubtful = None
        for name in self.columns:
            _, written = _stored(column := self.table.frame[name])
            if not written.any():
                continue
            cells = trimmed(column).where(written, "")
            point, comma = (cells.str.fullmatch(_pattern(mark)) for mark in ".,")
            if (point != comma).any():
                return "." if (point & ~comma).sum() >= (comma & ~point).sum() else ","
            if doubtful is None and (either := cells.str.fullmatch(_EITHER) & cells.str.contains(",")).any():
                doubtful = (cells, either)
        if doubtful:
            self.table.refuse(*doubtful, "is ambiguous; give the decimal mark as data.decimal=, or data.decimal=.")
        return "."

    def parse(self, column: pd.Series) -> np.ndarray:
        """A column as float64, with NaN for what is not a number."""
        values, written = _stored(column)
        if not written.any():
            return values
        cells = trimmed(column).where(written, "")
        valid = cells.str.fullmatch(_pattern(self.mark))
        if self.mark == "," and not self.decimal:
            reason = "is ambiguous among decimal commas; if the point groups thousands, say data.decimal=,"
            self.table.refuse(cells, cells.str.fullmatch(_EITHER) & cells.str.contains(".", regex=False), reason)
        digits = cells.where(valid).str.replace(f"[^0-9eE+{self.mark}-]", "", regex=True).str.replace(",", ".")
        return np.where(written, digits.astype("float64[pyarrow]").to_numpy(float, na_value=np.nan), values)

    def read(self, name: str, advice: str) -> np.ndarray:
        """A feature column as float32, with NaN for missing values, and 1 and 0 for true and false."""
        column = self.table.frame[name]
        values = self.parse(column)
        if np.isnan(values).any() and not pd.api.types.is_numeric_dtype(column):
            cells = trimmed(column)
            words = cells.str.lower()
            values[(words == "true").to_numpy()], values[(words == "false").to_numpy()] = 1, 0
            values[words.str.fullmatch("[+-]?inf(inity)?").to_numpy()] = np.inf
            self.table.refuse(column, np.isnan(values) & ~is_missing(cells), f"is not a number; {advice}")
        self.table.refuse(column, np.abs(values) > np.finfo(np.float32).max, "is infinite or too large")
        return values.astype(np.float32)
