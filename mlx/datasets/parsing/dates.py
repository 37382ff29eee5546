"""Columns of dates, which become the time, the day of the week, the day of the year and perhaps the hour."""

import logging
import re

import numpy as np
import pandas as pd

from mlx.datasets.parsing.numbers import is_missing
from mlx.datasets.parsing.spelling import Spelling
from mlx.datasets.parsing.table import Table, as_text

log = logging.getLogger(__name__)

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


def date_spelling(table: Table, name: str, day_first: bool | None) -> Spelling | None:
    """Return a column's spelling if all its cells are dates or missing, and otherwise None."""
    cells = as_text(table.frame[name]).str.strip()
    cells = cells[~is_missing(cells)]
    is_date = cells.str.lower().str.fullmatch(_DATE)
    if not len(cells) or is_date.mean() < 0.8:
        return None
    first, second = _leading_numbers(cells)
    refusal = f"{table.source}: column {name!r} is not read as dates, since"
    shown = {order for order, part in ((True, first), (False, second)) if (part > 12).any()}
    if day_first is None and len(shown) == 1:
        day_first = shown.pop()
    elif day_first is None and (shown or (first != second)[~np.isnan(first)].any()):
        example, advice = cells[~np.isnan(first)].iloc[0], "say data.day_first=true or data.day_first=false"
        log.warning(f"{refusal} the order in {example!r} is ambiguous; {advice}")
        return None
    times = _parsed(cells.where(is_date, ""), bool(day_first))
    if times.isna().any():
        log.warning(f"{refusal} {cells[times.isna()].iloc[0][:40]!r} is not one")
        return None
    return Spelling(date_parts=_PARTS + ("hour",) * bool((times != times.dt.normalize()).any()), day_first=day_first)


def date_features(table: Table, name: str, spelling: Spelling) -> np.ndarray:
    """Return [rows, len(spelling.date_parts)] float32, with NaN for a missing date."""
    cells = as_text(table.frame[name]).str.strip()
    first, second = _leading_numbers(cells)
    either = (first <= 12) & (second <= 12) & (first != second)
    other_order = (second if spelling.day_first else first) > 12
    if spelling.day_first is None or (other_order.any() and table.has_header):  # A file in the other order.
        table.refuse(cells, either, "could have its day or its month first; say data.day_first=, or write 2024-12-31")
    times = _parsed(cells.where(cells.str.lower().str.fullmatch(_DATE), ""), bool(spelling.day_first))
    table.refuse(cells, times.isna() & ~is_missing(cells), "is not a date; correct it, or blank it if it is missing")
    days = (times - pd.Timestamp(0).as_unit("s")) / pd.Timedelta(days=1)
    parts = dict(zip((*_PARTS, "hour"), (days, times.dt.day_of_week, times.dt.day_of_year, days % 1 * 24), strict=True))
    return np.column_stack([parts[part].to_numpy(np.float32, na_value=np.nan) for part in spelling.date_parts])


def _leading_numbers(cells: pd.Series) -> np.ndarray:
    """[2, rows]: the two numbers that could each be the day or the month, and NaN for a date in another form."""
    numbers = cells.where(cells.str.match(_IN_EITHER_ORDER), "").str.extract(r"^(\d+)\D(\d+)")
    return numbers.astype(float).to_numpy().T


def _parsed(cells: pd.Series, day_first: bool) -> pd.Series:
    """The times as they stand on the clock, without their zone. Each cell is parsed by itself."""
    codes, distinct = pd.factorize(cells.str.replace(_ZONE, r"\1", regex=True))
    texts = pd.Series([_SHORT_YEAR.sub(_with_century, text) for text in distinct], dtype="str")
    swaps = texts.str.match(_IN_EITHER_ORDER) & day_first
    as_day_first, as_written = (
        pd.to_datetime(
            texts.where(swaps == order), format="mixed", dayfirst=order, errors="coerce", utc=True
        ).dt.as_unit("s")
        for order in (True, False)
    )
    return as_day_first.where(swaps, as_written).dt.tz_localize(None).iloc[codes].set_axis(cells.index)


def _with_century(found: re.Match[str]) -> str:
    return f"{found[1]}{19 if int(found[2]) > 68 else 20}{found[2]}"
