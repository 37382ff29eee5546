"""How a column spells its values. A model remembers it, so that a cell is read the same way in any file."""

from dataclasses import dataclass
from typing import Literal

DecimalMark = Literal[".", ","]


@dataclass(frozen=True)
class Spelling:
    """The default is plain numbers with a decimal point.

    Attributes:
        decimal: The decimal mark.
        groups_thousands: The other mark is known to group thousands, so `1,234` or `12.000` is not ambiguous.
        units: The units, currency signs or "%" that go with the numbers; "" stands for numbers without one.
        date_parts: For a column of dates, the features that each gives.
        day_first: Whether 01/02/2024 is in February. None if the training file had no such dates.
    """

    decimal: DecimalMark = "."
    groups_thousands: bool = False
    units: tuple[str, ...] = ("",)
    date_parts: tuple[str, ...] = ()
    day_first: bool | None = None

    def features(self, column: str) -> list[str]:
        """Return the names of the numbers that a cell becomes. Amounts in different units are different features."""
        parts = self.date_parts or self.units
        return [f"{column} ({part or 'no unit'})" for part in parts] if len(parts) > 1 else [column]
