"""What the server needs of a model or a bundle."""

from abc import ABC, abstractmethod
from typing import Any, NamedTuple

from mlx.base.limits import Limits

Line = dict[str, Any]


class Part(NamedTuple):
    """One request's rows as `Served.read` returned them, how many scores it wants, and each row's given labels."""

    rows: Any
    top: int | None
    given: list[Any]


class Served(ABC):
    """Its methods are called from one thread.

    Attributes:
        row: The type of a row in a request, its description, and an example.
        columns: The number of values that a row of a table has.
        takes_files: A request may have one input's file as its whole body.
    """

    id: str
    kind: str
    labels: list[str]
    row: tuple[Any, str, object]
    columns: int
    takes_files: bool
    has_series: bool = False

    @abstractmethod
    def read(self, rows: dict[str, Any], limits: Limits) -> Any:
        """Check and prepare JSON values, each under its place in the request. No path or address is ever opened."""

    @abstractmethod
    def read_given(self, given: list[Any]) -> list[Any]:
        """Check and prepare a request's given labels, which have an entry for each of its rows."""

    @abstractmethod
    def answer(self, parts: list[Part]) -> list[list[Line]]:
        """Return the predictions of each part, from one pass over all of them."""
