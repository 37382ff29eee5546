"""CSV and TSV, with any common separator."""

import csv
import logging
import re
from collections.abc import Iterable, Iterator
from itertools import chain, islice
from pathlib import Path

from mlx.base import limits
from mlx.base.errors import MlxError, require
from mlx.datasets.labels.space import name_key
from mlx.datasets.modalities import item_columns, modality
from mlx.datasets.options import Request
from mlx.datasets.parsing.files import read_lines, uncompressed_name
from mlx.datasets.parsing.table import Table
from mlx.datasets.readers import grid, plain_lines

log = logging.getLogger(__name__)

_FEWEST_UNFAMILIAR_LINES, _MOST_VALUES_SEEN = 8, 20_000

csv.field_size_limit(max(csv.field_size_limit(), limits.LINE_CHARACTERS))


def read_tables(path: Path, request: Request, only_first_rows: bool = False) -> Iterator[Table]:
    """Yield the file in chunks. With `only_first_rows`, stop after the rows among which the header is sought."""
    options = request.options
    if uncompressed_name(path).suffix.lower() == ".txt" and plain_lines.are_texts(path, request):
        return plain_lines.read_texts(path, request)
    if _plain_texts(path, request):
        log.info(f"{path}: read as one text a line")
        lines = ((number, [line.rstrip("\r\n")]) for number, line in enumerate(read_lines(path, options.encoding), 1))
        return grid.tables(str(path), chain([(0, ["text"])], lines), request, "line")
    separator = {"tab": "\t", "\\t": "\t"}.get(options.separator or "", options.separator) or _separator(path, request)
    require(len(separator) == 1, f"data.separator must be one character or 'tab', not {separator!r}")
    rows = _rows(path, read_lines(path, options.encoding), separator, options.quoting is not False, strict=True)
    if options.quoting is None and options.screens_data:
        rows = _without_stray_quotes(path, rows, separator)
    if only_first_rows:
        rows = islice(grid.filled(rows), grid.HEADER_SEARCH_ROWS)
    return grid.tables(str(path), rows, request, "line", separator == "\t")


def _without_stray_quotes(path: Path, rows: Iterator[grid.Row], separator: str) -> Iterator[grid.Row]:
    """Refuse a quoted cell that holds whole rows, which two stray quotes make of all the lines between them.

    A text may have a comma on each of a few lines, so those must also have values that their columns have had.
    """
    seen: set[tuple[int, str]] = set()
    for line, cells in rows:
        joined = separator.join(cells)
        if "\n" in joined and len(cells) > 1:
            lines = [text.split(separator) for text in joined.splitlines() if text]
            if len(lines) > 1 and all(len(fields) == len(cells) for fields in lines):
                familiar = sum(not seen.isdisjoint(enumerate(fields)) for fields in lines[:-1])
                require(
                    separator != "\t" and len(lines) < _FEWEST_UNFAMILIAR_LINES and 2 * familiar < len(lines) - 1,
                    f"{path}, line {line}: a quoted cell runs on to line {line + len(joined.splitlines()) - 1}, "
                    "over what looks like rows; say data.quoting=false if the quotes are part of the text, "
                    "and otherwise data.quoting=true",
                )
        if len(seen) < _MOST_VALUES_SEEN:
            seen.update((column, cell) for column, cell in enumerate(cells) if cell)
        yield line, cells


def _plain_texts(path: Path, request: Request) -> bool:
    """Whether a text model is given a .txt file with one text a line, and no table."""
    options, schema = request.options, request.schema
    if request.labelled or not schema or not modality(schema.kind).is_line_of_text or not options.header:
        return False
    first = next(read_lines(path, options.encoding), "")
    first_cells = set(map(name_key, re.split('[,;|\t"]', first)))
    has_header = first_cells.intersection(map(name_key, [schema.kind, *item_columns(options)]))
    return (
        uncompressed_name(path).suffix.lower() == ".txt" and not has_header and schema.kind not in options.explicit_keys
    )


def _rows(path: Path, lines: Iterable[str], separator: str, quoting: bool, strict: bool) -> Iterator[grid.Row]:
    reader = csv.reader(
        lines,
        delimiter=separator,
        quoting=csv.QUOTE_MINIMAL if quoting else csv.QUOTE_NONE,
        skipinitialspace=True,
        strict=strict,
    )
    line = 1
    try:
        for cells in reader:
            yield line, cells
            line = reader.line_num + 1
    except csv.Error as error:
        advice = "if the quotes are part of the text, say data.quoting=false"
        raise MlxError(f"{path}, line {line}: a quoted cell is not closed properly ({error}); {advice}") from error


def _separator(path: Path, request: Request) -> str:
    """The separator under which the header names the most expected columns and the rows are most alike in width."""
    lines = list(islice(read_lines(path, request.options.encoding), 200))

    def fit(separator: str) -> tuple[int, float]:
        rows = _rows(path, lines, separator, request.options.quoting is not False, strict=False)
        start = list(islice(grid.filled(rows), grid.HEADER_SEARCH_ROWS))
        if not start:
            return 0, 0
        index, named = grid.find_header(start, request) if request.options.header else (0, 0)
        widths = [len(cells) for _, cells in start[index:]]
        if separator == "\t" and max(widths) > 1:  # Lines may have lost their last tabs.
            widths = [max(width, widths[0] if request.options.header else max(widths)) for width in widths]
        alike = widths.count(widths[0]) / len(widths)
        return named, alike if widths[0] > 1 or named else 0

    # Ties go to the earlier one: decimal commas can make a semicolon file look regular under commas too.
    usual = "\t" if uncompressed_name(path).suffix.lower() == ".tsv" else ","
    return max(["\t", ";", usual, ",", "|"] if not request.options.header else [usual, "\t", ";", ",", "|"], key=fit)
