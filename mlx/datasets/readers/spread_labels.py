"""Lines that have a cell for each of their labels: under a repeated heading, past the header, or in fewer columns."""

import json
from collections import Counter
from dataclasses import dataclass
from typing import Self

from mlx.base.errors import MlxError, override
from mlx.datasets.labels.space import name_key
from mlx.datasets.options import Request
from mlx.datasets.parsing.label_columns import WORDS
from mlx.datasets.parsing.table import Columns

Row = tuple[int, list[str]]  # Its place in the file, and its cells.


@dataclass(frozen=True)
class SpreadLabels:
    """Where a table's lines have their labels.

    Attributes:
        columns: The places of the one heading that `data.labels` names, whose cells are gathered into the first.
        width: The number of headings.
        is_open: The cells past the last heading are labels too.
        is_certain: The user has said so, with a wildcard.
        fewest_cells: A line may stop after these, since the further columns only hold names.
    """

    columns: list[int]
    width: int
    is_open: bool
    is_certain: bool
    fewest_cells: int

    @classmethod
    def of(cls, names: list[str], width: int, start: list[Row], request: Request) -> Self:
        """`width` leaves out the unnamed columns at the end of `names`, and `start` has the first rows."""
        wanted = request.options.labels or "labels"
        heading = name_key(wanted.removesuffix("*")) if isinstance(wanted, str) else None
        columns = [column for column, name in enumerate(names) if name_key(name) == heading]
        chosen = set(Columns("", list(dict.fromkeys(names))).matching(*request.options.named("labels") or ["labels"]))
        last = width
        while last and names[last - 1] in chosen:
            last -= 1
        cells = {cell.strip().lower() for _, row in start for cell in row[last:]}
        has_names = last < width and not all(cell in WORDS or cell.strip("-+.01") == "" for cell in cells)
        is_open = has_names and width - 1 in columns and not (request.options.long or request.options.label_value)
        return cls(columns, width, is_open, "*" in wanted, last + 1 if has_names else width)

    def gathered(self, cells: list[str]) -> list[str]:
        """Return the line with all its labels in one cell, as a JSON list if there are several."""
        places = [*self.columns, *(range(self.width, len(cells)) if self.is_open else ())]
        if len(places) < 2:
            return cells
        names = [cells[place].strip() for place in places if place < len(cells) and cells[place].strip()]
        cells = ["" if place in places else cell for place, cell in enumerate(cells)] + [""] * (self.width - len(cells))
        is_as_written = names in ([], ["?"]) or (len(names) == 1 and len(self.columns) == 1)
        cells[places[0]] = "".join(names) if is_as_written else json.dumps(names, ensure_ascii=False)
        return cells

    def refuse_shifted(self, rows: list[Row], place: str, heading: str) -> None:
        """Refuse cells past the header that seem pushed there by a separator within a text."""
        if not self.is_open or self.is_certain:
            return
        if not (long := [row for row in rows if "".join(row[1][self.width :]).strip()]):
            return
        uses = Counter(name_key(cell) for _, cells in rows for cell in cells[self.width - 1 :])
        most_words = max((len(name.split()) for name, count in uses.items() if count > 1), default=0)
        strange = [row for row in long if uses[name_key(row[1][self.width - 1])] == 1]
        if 10 * len(long) > len(rows) and 2 * len(strange) < len(long):
            strange = [row for row in strange if len(row[1][self.width - 1].split()) > most_words + 1]
        are_words = [not name[:1].isdecimal() for name in uses.elements() if name]
        if 2 * sum(are_words) > len(are_words):  # As after a decimal comma.
            strange += [row for row in long if row[1][self.width - 1].strip().isdecimal()]
        for number, cells in strange[:1]:
            raise MlxError(
                f"{place} {number}: has {len(cells)} cells, but the table has {self.width}; a cell that holds the "
                f"separator needs quotes; if the further cells are labels, say {override('data.labels', heading + '*')}"
            )
