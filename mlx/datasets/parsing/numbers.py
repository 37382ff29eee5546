"""Numbers as people write them in tables: with either decimal mark, grouped thousands, a unit or a currency."""

import math
import re
from collections import Counter
from decimal import Decimal
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
from pyarrow import compute as pc

from mlx.base.errors import listing
from mlx.datasets.parsing.plain_numbers import AMBIGUOUS, MISSING, MISSING_AS_WRITTEN, PlainColumn, plain_columns
from mlx.datasets.parsing.spelling import DecimalMark, Spelling
from mlx.datasets.parsing.table import Table, as_text, cell_text, is_null, objects

_WORDS = {"true": 1.0, "false": 0.0}
_WORDS |= {sign + word: math.inf for sign in ("", "+", "-") for word in ("inf", "infinity")}
_PLAIN = r"[+-]?(\d+{mark}?\d*|{mark}\d+)([eE][+-]?\d+)?"
_GROUPED = "[+-]?[1-9]\\d{{0,2}}([{group}' \u00a0\u202f]\\d{{3}})+({mark}\\d*)?"
_CURRENCY = "$€£¥₹₩₽₺"
_AMOUNT = re.compile(
    rf"(?P<sign>[-+(]?)(?P<before>[A-Z]{{0,2}}[{_CURRENCY}]|USD|EUR|GBP|CHF|JPY|CNY|INR|CAD|AUD|)\s?(?P<inner>[-+]?)"
    r"(?P<digits>[.,]?\d(?:[\d.,'\s]*\d)?[.,]?(?:[eE][+-]?\d+)?)\s?"
    rf"(?P<after>[%{_CURRENCY}]|°?[^\W\d_]{{1,12}}(?:/[^\W\d_]{{1,4}})?[23]?\.?|°|)(?P<end>[-)]?)"
)
_LONGEST_CELL = 400
_MOST_UNITS = 4
_NUMBER = (int, float, Decimal, np.integer, np.floating)


def _pattern(mark: str) -> str:
    parts = {"mark": f"[{mark}]", "group": "," if mark == "." else "."}
    return f"({_PLAIN.format(**parts)})|({_GROUPED.format(**parts)})"


_VALID = {mark: re.compile(_pattern(mark), re.ASCII) for mark in ".,"}


def trimmed(column: pd.Series) -> pd.Series:
    return as_text(column).str.strip().str.replace("\u2212", "-")


def is_missing(cells: pd.Series) -> pd.Series:
    return cells.str.lower().isin(MISSING)


class _Amount(NamedTuple):
    """A cell's value if the decimal mark is a point and if it is a comma, each NaN if it cannot be read that way."""

    point: float = math.nan
    comma: float = math.nan
    unit: str = ""
    is_word: bool = False  # Neither a number nor missing.
    has_both_marks: bool = False  # Or one of them twice, which also shows that it groups thousands.


def _amount(cell: object) -> _Amount:
    if isinstance(cell, _NUMBER) and not isinstance(cell, bool):
        value = float(str(cell))  # By way of text, a huge whole number becomes infinite.
        return _Amount(value, value)
    text = cell_text(cell).strip().replace("\u2212", "-")
    if text.lower() in MISSING or text.lower() in _WORDS:
        value = _WORDS.get(text.lower(), math.nan)
        return _Amount(value, value)
    found = _AMOUNT.fullmatch(text) if len(text) <= _LONGEST_CELL else None
    if not found or (found["sign"] == "(") != (found["end"] == ")"):
        return _Amount(is_word=True)
    digits, unit = found["digits"], (found["before"] + found["after"]).casefold().rstrip(".")
    sign = -1 if {"-", "("} & {found["sign"], found["inner"], found["end"]} else 1
    point, comma = (
        sign * float(re.sub(f"[^0-9eE+{mark}-]", "", digits).replace(",", ".")) / (100 if unit == "%" else 1)
        if _VALID[mark].fullmatch(digits)
        else math.nan
        for mark in ".,"
    )
    singular = unit.removesuffix("s") if len(unit) > 3 else unit
    is_word, has_both_marks = math.isnan(point) and math.isnan(comma), digits.count(".") + digits.count(",") > 1
    return _Amount(point, comma, singular, is_word, has_both_marks)


class _Cells(NamedTuple):
    """The fields of `_Amount` for a whole column, each [rows]. `units` is None if no cell has one."""

    point: np.ndarray
    comma: np.ndarray
    units: np.ndarray | None = None
    is_word: np.ndarray | bool = False
    has_both_marks: np.ndarray | bool = False

    @classmethod
    def of(cls, column: pd.Series) -> "_Cells":
        if pd.api.types.is_numeric_dtype(column):
            return cls(*[column.to_numpy(float, copy=True, na_value=np.nan)] * 2)
        if isinstance(column.dtype, pd.StringDtype):
            if plain := cls._of_plain_text(pa.array(column.array)):
                return plain
            codes, distinct = pd.factorize(column, use_na_sentinel=False)
        else:
            codes, distinct = np.arange(len(column)), column
        amounts = [_Amount() if is_null(cell) else _amount(cell) for cell in distinct.tolist()]
        fields = np.array(amounts, object).reshape(-1, len(_Amount._fields))[codes]
        point, comma, units, is_word, has_both = fields.T
        units = units if any(units) else None
        return cls(point.astype(float), comma.astype(float), units, is_word.astype(bool), has_both.astype(bool))

    @classmethod
    def _of_plain_text(cls, cells: pa.Array) -> "_Cells | None":
        """Most columns are bare numbers, which Arrow converts at once. None for any other column."""
        cells = pc.if_else(pc.is_in(cells, MISSING_AS_WRITTEN), None, cells)
        for mark in ".,":
            try:
                values = (cells if mark == "." else pc.replace_substring(cells, ",", ".")).cast(pa.float64())
            except pa.ArrowInvalid:
                if mark == "," or pc.any(pc.match_substring(cells, ".")).as_py():
                    return None
                continue
            numbers, marked = (np.asarray(part) for part in (values, pc.match_substring(cells, mark).fill_null(False)))
            other = numbers
            if marked.any():
                is_ambiguous = np.asarray(pc.match_substring_regex(cells, AMBIGUOUS).fill_null(False))
                as_thousands = np.rint(1000 * np.where(is_ambiguous, numbers, 0))
                other = np.where(is_ambiguous, as_thousands, np.where(marked, np.nan, numbers))
            return cls(numbers, other) if mark == "." else cls(other, numbers)
        return None

    def readings(self, mark: str) -> tuple[np.ndarray, np.ndarray]:
        """Return the values under this decimal mark, and those under the other one."""
        return (self.point, self.comma) if mark == "." else (self.comma, self.point)

    @property
    def mark(self) -> DecimalMark | None:
        """The decimal mark, if some cells can be read in only one way."""
        by_point, by_comma = ~np.isnan(self.point), ~np.isnan(self.comma)
        only_point, only_comma = (by_point & ~by_comma).sum(), (by_comma & ~by_point).sum()
        return None if not only_point + only_comma else "." if only_point >= only_comma else ","

    @property
    def ambiguous(self) -> np.ndarray:
        """[rows] bool: the cells that can be read in both ways, with different values."""
        return (self.point < self.comma) | (self.point > self.comma)


def looks_numeric(column: pd.Series) -> bool:
    """Whether most cells, or nearly all distinct values, are meant as numbers. The others are then mistakes."""
    if pd.api.types.is_numeric_dtype(column):
        return True
    cells = trimmed(column)
    filled = cells[~is_missing(cells)]
    signed = f"[-+(]?[{_CURRENCY}]? ?[-+]?\\d[\\d.,' \u00a0\u202f]*([eE][+-]?\\d+)? ?[%{_CURRENCY})-]?"
    is_number = filled.str.fullmatch(f"{_pattern('.')}|{signed}|(?i:true|false|[+-]?inf(inity)?)")
    is_dotted_code = filled.str.fullmatch(r"\d+(\.\d+){2,}") & ~filled.str.fullmatch(_pattern(","))  # 1.2.10
    numbers = filled[is_number & ~is_dotted_code]
    return 2 * len(numbers) >= len(filled) or numbers.nunique() > 0.8 * filled.nunique()


class NumberReader:
    """Reads the numeric columns of one table.

    Args:
        columns: Those that may show the table's decimal mark, for a column whose own cells leave it open.
        decimal: The mark, if the user gave it.
    """

    def __init__(self, table: Table, columns: list[str], decimal: DecimalMark | None) -> None:
        self.table, self.columns, self.decimal = table, columns, decimal
        self._last: tuple[str, _Cells] | None = None

    def _cells(self, name: str) -> _Cells:
        if self._last is None or self._last[0] != name:
            self._last = name, _Cells.of(self.table.frame[name])
        return self._last[1]

    @cached_property
    def mark(self) -> DecimalMark | None:
        """The table's decimal mark: as given, or as the first column shows that has a cell with only one reading."""
        shown = (_Cells.of(self.table.frame[name]).mark for name in self.columns)
        return self.decimal or next(filter(None, shown), None)

    @cached_property
    def _plain(self) -> dict[str, PlainColumn]:
        return {} if self.decimal else plain_columns(self.table.frame, self.columns)

    def are_bare_numbers(self, name: str) -> bool:
        if name in self._plain:
            return True
        cells = self._cells(name)
        return cells.units is None and not np.any(cells.is_word)

    def bare_values(self, name: str) -> np.ndarray:
        """Return a column of bare numbers as they read with a decimal point."""
        return self._plain[name].values if name in self._plain else self._cells(name).point

    def units(self, name: str) -> tuple[str, ...] | None:
        """Return the units of a column of amounts, such as `170 kg`; None if it holds anything else."""
        cells = self._cells(name)
        if cells.units is None or np.any(cells.is_word):
            return None
        is_number = ~(np.isnan(cells.point) & np.isnan(cells.comma))
        counts = Counter(cells.units[is_number & ((cells.point != 0) | (cells.units != ""))])
        words = [unit for unit in counts if unit and unit[-1] not in f"%{_CURRENCY}"]
        if len(counts) == 2 and not words:  # A bare number among prices or percentages is one of them.
            counts.pop("", None)
        are_codes = len(words) > 1 and (
            set(words) <= {"st", "nd", "rd", "th"} or (max(map(len, words)) == 1 and not set(words) <= set("kmbg"))
        )
        is_typo = len(counts) > 1 and any(counts[unit] == 1 for unit in words)
        return None if are_codes or is_typo or len(counts) > _MOST_UNITS else tuple(sorted(counts))

    def spelling(self, name: str) -> Spelling | None:
        """Work out a column's marks from its cells. None if it has no cell that needs one."""
        if name in self._plain:
            return Spelling() if self._plain[name].has_point else None
        cells, column = self._cells(name), self.table.frame[name]
        ambiguous = cells.ambiguous
        mark = self.decimal or cells.mark or (self.mark if ambiguous.any() else None)
        if not mark:
            advice = "is ambiguous; give the decimal mark as data.decimal=, or data.decimal=."
            self.table.refuse(column, ambiguous & (np.abs(cells.point) > np.abs(cells.comma)), advice)
            return Spelling() if ambiguous.any() else None
        values, other = cells.readings(mark)
        is_foreign = np.isnan(values) & ~np.isnan(other)
        self.table.refuse(column, is_foreign, f"is not a number with the decimal mark {mark!r}")
        by_points = mark == "." and (ambiguous & (np.abs(values) > np.abs(other))).any()
        return Spelling(mark, bool(self.decimal or by_points or np.any(cells.has_both_marks)))

    def _values(self, name: str, spelling: Spelling) -> np.ndarray:
        """Each cell by the column's spelling, or by the other one if only that can read it."""
        cells, column = self._cells(name), self.table.frame[name]
        values, other = cells.readings(spelling.decimal)
        is_foreign = np.isnan(values) & ~np.isnan(other)
        doubtful = cells.ambiguous
        if not (is_foreign.any() and self.table.has_header and not self.decimal):  # Not a file in the other spelling.
            doubtful = doubtful & (np.abs(values) > np.abs(other)) & (not spelling.groups_thousands)
        advice = "give the decimal mark as data.decimal=, or data.decimal=., or leave out the marks between thousands"
        problem = f"is ambiguous in a column with the decimal mark {spelling.decimal!r}"
        self.table.refuse(column, doubtful, f"{problem}; {advice}")
        return np.where(is_foreign, other, values)

    def parse(self, name: str) -> np.ndarray:
        """Return a column as float64, with NaN for what is not a bare number."""
        values, units = self._values(name, self.spelling(name) or Spelling()), self._cells(name).units
        return values if units is None else np.where(units == "", values, np.nan)

    def read(self, name: str, advice: str) -> np.ndarray:
        """Return a column of bare numbers as float32, with NaN for a missing value, and 1 and 0 for true and false."""
        return self.features(name, self.spelling(name) or Spelling(), advice)[:, 0]

    def features(self, name: str, spelling: Spelling, advice: str) -> np.ndarray:
        """Return [rows, len(spelling.units)] float32. An amount stands under its unit, with NaN under the others."""
        if name in self._plain and (spelling.decimal, spelling.units) == (".", ("",)):
            return self._plain[name].values[:, None]
        cells, column, values = self._cells(name), self.table.frame[name], self._values(name, spelling)
        self.table.refuse(column, cells.is_word, f"is not a number; {advice}")
        self.table.refuse(column, np.abs(values) > np.finfo(np.float32).max, "is infinite or too large")
        if spelling.units == ("",):
            self.table.refuse(column, cells.units is not None and cells.units != "", f"is not a number; {advice}")
            return values.astype(np.float32)[:, None]
        units = np.full(len(values), "", object) if cells.units is None else cells.units
        if len(spelling.units) == 1:
            doubt = "could be a share or a percentage; write it with % as the column's other cells are"
            self.table.refuse(column, (units == "") & (np.abs(values) > 1) & (spelling.units == ("%",)), doubt)
            units = np.where(units == "", spelling.units[0], units)
        under = units[:, None] == objects(spelling.units)
        known = listing(repr(unit) for unit in spelling.units if unit)
        has_other_unit = ~under.any(axis=1) & ~np.isnan(values) & (values != 0)
        self.table.refuse(column, has_other_unit, f"is not in one of the column's units, which are {known}")
        return np.where(under, values[:, None], np.nan).astype(np.float32)
