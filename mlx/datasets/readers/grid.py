"""From rows of cells, as CSV files and spreadsheets have them, to a table with a header."""

import difflib
import logging
import re
from collections import Counter, deque
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice, pairwise

import pandas as pd
import pyarrow as pa

from mlx.base.errors import MlxError, listing, require
from mlx.datasets.labels.space import name_key
from mlx.datasets.modalities import item_columns, modality
from mlx.datasets.options import COLUMN_SETTINGS, Request
from mlx.datasets.parsing.table import CHUNK_ROWS, Columns, Table
from mlx.datasets.readers.spread_labels import Row, SpreadLabels

log = logging.getLogger(__name__)

HEADER_SEARCH_ROWS = 30


def _expected_columns(request: Request) -> set[str]:
    """Folded names by which a header is recognised."""
    options = request.options
    names = [*item_columns(options), options.id, *(options.named("labels") or ["labels"])]
    names += [name.removesuffix("*") for name in options.named("labels")]
    if request.schema:
        names += request.schema.columns or [request.schema.kind]
    return {name_key(name) for name in names if name}


def filled(rows: Iterable[Row], empty: deque[Row] | None = None) -> Iterator[Row]:
    """Yield the rows that have a filled cell, and append the others to `empty`."""
    for place, cells in rows:
        if any(map(str.strip, cells)):
            yield place, cells
        elif empty is not None:
            empty.append((place, cells))


def _numbers_its_rows(names: list[str], request: Request) -> bool:
    """Whether a model's results for this table go by row number, so that leaving out an empty row would shift them."""
    schema, options = request.schema, request.options
    has_ids = name_key(options.id or "id") in map(name_key, names)
    can_be_empty = schema is not None and modality(schema.kind).can_be_empty
    return request.role in ("input", "partial") and can_be_empty and not has_ids


def find_header(rows: list[Row], request: Request) -> tuple[int, int]:
    """Which of a file's first rows is the header, and how many expected columns it names."""
    expected = _expected_columns(request)
    widths = [sum(bool(cell.strip()) for cell in cells) for _, cells in rows]
    # A title has fewer cells than the rows below it. Digits as column names would match data, so they prove nothing.
    words = {name for name in expected if not name.isdecimal()}
    named = [len(words.intersection(map(name_key, cells))) for _, cells in rows]
    if max(named):
        return named.index(max(named)), max(named)
    for index, (_, cells) in enumerate(rows):  # A mistyped name still shows which row was meant.
        if any(difflib.get_close_matches(word, [name_key(cell[:100]) for cell in cells], 1, 0.8) for word in words):
            return index, 0
    return next(index for index, width in enumerate(widths) if width > max(widths) / 2), 0


def tables(source: str, rows: Iterator[Row], request: Request, unit: str, may_trim: bool = False) -> Iterator[Table]:
    """Yield the table in `rows` in chunks.

    A spreadsheet's row may stop short. A line of a text file must have every cell, unless `may_trim` says that its
    separator is white space, which editors strip from the end of a line.
    """
    empty: deque[Row] = deque()
    rows = filled(rows, empty)
    start = list(islice(rows, HEADER_SEARCH_ROWS))
    require(start, f"{source}: is empty")
    header: list[str] | None = None
    last_place = 0
    # A model that was trained on a file without a header may be given one that has the usual one.
    names_input = request.schema is not None and request.schema.kind in map(name_key, start[0][1])
    if request.options.header or names_input:
        index, _ = find_header(start, request)
        place, header = start[index]
        _check_header(f"{source}, {unit} {place}", header, request)
        if index:
            titles = listing((repr(" ".join(cells).strip()[:60]) for _, cells in start[:index]), most=3)
            log.warning(f"{source}: the header is {unit} {place}; skipped what stands above it: {titles}")
        names = [name if name.strip() else f"Unnamed: {column}" for column, name in enumerate(header)]
        needed = max(column for column, name in enumerate(header) if name.strip()) + 1
        start, last_place = start[index + 1 :], place
    else:
        needed = len(start[0][1]) if unit == "line" and not may_trim else max(len(cells) for _, cells in start)
        places = [int(name) + 1 for name in request.options.named("labels") if name.isdecimal() and len(name) < 4]
        widths = {len(cells) for _, cells in start}
        if len(widths) > 1 and min(widths) in places:  # Each line has as many cells as it has labels.
            needed = max(places)
        names = [str(column) for column in range(needed)]
        if request.schema and not request.schema.parts and not request.labelled:  # Only the model's inputs, in order.
            inputs = request.schema.columns or [request.schema.kind]
            names = inputs if len(inputs) == needed else names
    # To a model that takes words in the first column, "total" may be just another one.
    may_have_totals = not request.options.text and not (request.schema and names[0] in request.schema.categorical)

    spread = SpreadLabels.of(names, needed, start, request)
    names = _numbered_repeats(names)
    short: list[int] = []
    keeps_empty = _numbers_its_rows(names, request)

    def empty_rows_before(place: int) -> Iterator[Row]:
        """A line without even a separator is no row, unless the table has only one column."""
        while empty and empty[0][0] < place:
            empty_place, cells = empty.popleft()
            if keeps_empty and empty_place > last_place and (len(cells) > 1 or len(names) == 1 or unit == "row"):
                yield empty_place, [""] * len(names)

    def body() -> Iterator[Row]:
        for (place, cells), following in pairwise(chain(start, rows, [(0, [])])):
            yield from empty_rows_before(place)
            if not following[1] and may_have_totals and _is_total(cells):
                log.warning(f"{source}, {unit} {place}: skipped the last row, which holds totals")
                continue
            if cells == header and len(cells) > 1:
                log.warning(f"{source}, {unit} {place}: skipped a repeat of the header")
                continue
            is_short = len(cells) < spread.fewest_cells and unit == "line" and not may_trim
            if is_short or (any(map(str.strip, cells[len(names) :])) and not spread.is_open):
                advice = "; a cell that holds the separator needs quotes" if len(cells) > needed else ""
                raise MlxError(f"{source}, {unit} {place}: has {len(cells)} cells, but the table has {needed}{advice}")
            if len(cells) < spread.fewest_cells and may_trim:
                short.append(place)
            yield place, cells

    remaining, width = body(), needed if spread.is_open else len(names)
    kept = [column for column in range(width) if column not in spread.columns[1:]]
    while chunk := list(islice(remaining, max(256, min(CHUNK_ROWS, 2_000_000 // len(names))))):
        spread.refuse_shifted(chunk, f"{source}, {unit}", names[needed - 1])
        lines = (spread.gathered(cells) for _, cells in chunk)
        even = [cells if len(cells) == width else (cells + [""] * width)[:width] for cells in lines]
        frame = _frame(even, [place for place, _ in chunk], names[:width])
        yield Table(source, frame.iloc[:, kept] if len(kept) < width else frame, unit)
    if short:
        problem = "has too few cells, so its last ones are blank"
        log.info(f"{source}, {unit} {short[0]}: {problem}; such lines: {len(short):,}")


def _numbered_repeats(names: list[str]) -> list[str]:
    uses: Counter[str] = Counter()
    numbered = []
    for name in names:
        numbered.append(f"{name} ({uses[name] + 1})" if uses[name] else name)
        uses[name] += 1
    return numbered


def _frame(rows: Sequence[list[str]], places: list[int], names: list[str]) -> pd.DataFrame:
    """Through one Arrow array for all the cells, since pandas would convert each column of a wide table by itself."""
    cells = pa.array(chain.from_iterable(zip(*rows, strict=True)), pa.large_string(), size=len(rows) * len(names))
    columns = [cells.slice(start, len(rows)) for start in range(0, len(cells), len(rows))]
    return pa.Table.from_arrays(columns, names).to_pandas().set_axis(places)


def _is_total(cells: list[str]) -> bool:
    first, *others = filter(None, map(str.strip, cells))
    is_named = re.fullmatch(r"((grand )?totals?|sum|summe|gesamt|合计|总计):?", first, re.IGNORECASE)
    return bool(is_named and others and all(re.fullmatch(r"[-+\d.,]+", cell) for cell in others))


def _check_header(place: str, header: list[str], request: Request) -> None:
    names = Counter(name.strip() for name in header if name.strip())
    options = request.options
    given = [*item_columns(options), *options.named("labels")]
    by_position = [name for name in given if name and name.isdecimal() and name not in names]
    advice = "if the file has no header row, say data.header=false"
    require(not (by_position and options.header), f"{place}: has no column named {listing(by_position)}; {advice}")
    repeated = [name for name, count in names.items() if count > 1]
    # A repeated heading does no harm if it lists labels, or if no setting reads it.
    if item_columns(options) or request.schema:
        read = [
            *item_columns(options),
            *options.named(*COLUMN_SETTINGS),
            *(request.schema.columns if request.schema else []),
        ]
        repeated = Columns(place, repeated).matching(*read, "id")
    unused = [*options.named("ignore"), *([] if isinstance(options.labels, list) else [options.labels or "labels"])]
    harmless = {name_key(name.removesuffix("*")) for name in unused}
    repeated = [repr(name) for name in repeated if name_key(name) not in harmless]
    require(not repeated, f"{place}: the header repeats {listing(repeated)}; {advice}")
