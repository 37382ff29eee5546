"""Columns of dates, which become the time, the day of the week, the day of the year and perhaps the hour."""

import re

import numpy as np
import pandas as pd

from mlx.datasets.options import ReadOptions
from mlx.datasets.parsing.numbers import is_missing
from mlx.datasets.parsing.spelling import Spelling
from mlx.datasets.parsing.table import Table, as_text

_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]{0,6}\.?"
_TIME = r"(?:(?:t|,? )\d\d?:\d\d.{0,30})?"
_IN_EITHER_ORDER = r"(?:\d\d?[/-]\d\d?[/-](?:\d\d)?|\d\d?\.\d\d?\.\d\d|\d\d\.\d\d\.)\d\d"
_IN_ONE_ORDER = (
    rf"\d{{4}}[-/.]\d\d?[-/.]\d\d?|\d{{4}}-[01]\d"
    rf"|(?:[a-z]{{3,9}},? )?(?:\d\d?[ -]{_MONTH}[ -](?:\d\d)?|{_MONTH} (?:\d\d?(?:st|nd|rd|th)?,? )?\d\d)\d\d"
)
_DATE = f"(?:{_IN_EITHER_ORDER}|{_IN_ONE_ORDER}){_TIME}"
# The parser would place a year of two digits by today's date, so that a cell's meaning would change with time.
_SHORT_YEAR = re.compile(rf"^(\d\d?[-/. ](?:\d\d?|{_MONTH})[-/. ])(\d\d)(?!\d)", re.IGNORECASE)
_ZONE = r"(?i)(:\d\d(?:\.\d+)?) ?(?:z|utc|gmt|[+-]\d\d:?(?:\d\d)?)$"
_PARTS = ("days since 1970", "day of the week", "day of the year")
_NOT_A_DATE = "is not a date; correct it, or blank it if it is missing"
_ONE_DATE = re.compile(_DATE)
_SERIAL, _SERIAL_OF_1970 = r"\d{5}(?:[.,]\d+)?", 25569  # Excel's count of days.
_USUAL_SERIALS, _FEWEST_DAYS = (36526, 49310), 20  # The years 2000 to 2034.
_DATE_NAME = re.compile(r"(?i)date|datum|time|created|updated|opened|closed|[\W_](at|on)$|^day$")


def looks_like_date(name: str, cell: str) -> bool:
    """A quick test of one cell, for finding the columns that are worth reading as dates."""
    cell = cell.strip().lower()
    return bool(_ONE_DATE.fullmatch(cell) or (_DATE_NAME.search(name) and re.fullmatch(_SERIAL, cell)))


def are_date_serials(name: str, values: np.ndarray, is_sheet: bool) -> bool:
    """Whether numbers are a spreadsheet's days of this century: by the column's name, or in a sheet by their look."""
    is_named = bool(_DATE_NAME.search(name))
    if not (is_named or is_sheet) or not len(values := values[~np.isnan(values)]):
        return False
    first, last = _USUAL_SERIALS
    if not ((first <= values) & (values <= last)).all():
        return False
    return is_named or (not (values % 1).any() and (values % 5).any() and len(np.unique(values)) >= _FEWEST_DAYS)


def date_spelling(table: Table, name: str, options: ReadOptions) -> Spelling | None:
    """Return a column's spelling if it holds dates, and otherwise None. A bad or an ambiguous one is an error."""
    column = as_text(table.frame[name]).str.strip()
    cells = column[is_filled := ~is_missing(column)]
    is_written, is_serial = cells.str.lower().str.fullmatch(_DATE), cells.str.fullmatch(_SERIAL) & options.screens_data
    if not len(cells) or (is_written | is_serial).mean() < 0.8:
        return None
    if not is_written.any() and not are_date_serials(name, _serials(cells[is_serial]).to_numpy(), table.is_sheet):
        return None
    first, second = _leading_numbers(cells)
    # A number over 12 can only be the day.
    possible_orders = {order for order, numbers in ((True, first), (False, second)) if (numbers > 12).any()}
    day_first = possible_orders.pop() if options.day_first is None and len(possible_orders) == 1 else options.day_first
    is_ambiguous = ~np.isnan(first) & (first != second) & (day_first is None)
    times = _times(cells, bool(day_first))
    if not options.screens_data and (is_ambiguous.any() or times.isna().any() or not is_written.all()):
        return None
    filled = table.take(np.flatnonzero(is_filled))
    filled.refuse(cells, is_ambiguous, "could have its day or its month first; say data.day_first=true or false")
    filled.refuse(cells, times.isna(), _NOT_A_DATE)
    has_hours = (times != times.dt.normalize()).any()
    return Spelling(date_parts=(*_PARTS, "hour") if has_hours else _PARTS, day_first=day_first)


def date_features(table: Table, name: str, spelling: Spelling) -> np.ndarray:
    """Return [rows, len(spelling.date_parts)] float32, with NaN for a missing date."""
    cells = as_text(table.frame[name]).str.strip()
    first, second = _leading_numbers(cells)
    either = (first <= 12) & (second <= 12) & (first != second)
    other_order = (second if spelling.day_first else first) > 12
    if spelling.day_first is None or (other_order.any() and table.has_header):  # A file in the other order.
        table.refuse(cells, either, "could have its day or its month first; say data.day_first=, or write 2024-12-31")
    times = _times(cells, bool(spelling.day_first))
    table.refuse(cells, times.isna() & ~is_missing(cells), _NOT_A_DATE)
    days = (times - pd.Timestamp(0).as_unit("s")) / pd.Timedelta(days=1)
    parts = dict(zip((*_PARTS, "hour"), (days, times.dt.day_of_week, times.dt.day_of_year, days % 1 * 24), strict=True))
    return np.column_stack([parts[part].to_numpy(np.float32, na_value=np.nan) for part in spelling.date_parts])


def _leading_numbers(cells: pd.Series) -> np.ndarray:
    """[2, rows]: the two numbers that could each be the day or the month, and NaN for a date in another form."""
    numbers = cells.where(cells.str.match(_IN_EITHER_ORDER), "").str.extract(r"^(\d+)\D(\d+)")
    return numbers.astype(float).to_numpy().T


def _serials(cells: pd.Series) -> pd.Series:
    return cells.str.replace(",", ".").astype(float)


def _times(cells: pd.Series, day_first: bool) -> pd.Series:
    """NaT for a cell that is neither a written date nor a spreadsheet's number for one."""
    times = _parsed(cells.where(cells.str.lower().str.fullmatch(_DATE), ""), day_first)
    if (is_serial := cells.str.fullmatch(_SERIAL).to_numpy()).any():
        seconds = np.rint((_serials(cells[is_serial]).to_numpy() - _SERIAL_OF_1970) * 86400)
        times = times.copy()
        times.iloc[np.flatnonzero(is_serial)] = seconds.astype(np.int64).astype("datetime64[s]")
    return times


def _parsed(cells: pd.Series, day_first: bool) -> pd.Series:
    """The times as they stand on the clock, without their zone. Each cell is parsed by itself."""
    codes, distinct = pd.factorize(cells.str.replace(_ZONE, r"\1", regex=True))
    texts = pd.Series([_SHORT_YEAR.sub(_with_century, text) for text in distinct], dtype="str")
    swaps = texts.str.match(_IN_EITHER_ORDER) & day_first

    def parse(texts: pd.Series, day_first: bool) -> pd.Series:
        return pd.to_datetime(texts, format="mixed", dayfirst=day_first, errors="coerce", utc=True).dt.as_unit("s")

    as_day_first, as_written = parse(texts.where(swaps), True), parse(texts.mask(swaps), False)
    return as_day_first.where(swaps, as_written).dt.tz_localize(None).iloc[codes].set_axis(cells.index)


def _with_century(found: re.Match[str]) -> str:
    return f"{found[1]}{19 if int(found[2]) > 68 else 20}{found[2]}"
