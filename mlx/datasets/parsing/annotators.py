"""Several people's answers for one row. A label that all of them chose is positive, and one that some chose unknown."""

import logging
from collections import Counter
from collections.abc import Collection, Sequence
from typing import Any

import numpy as np

from mlx.base.errors import MlxError
from mlx.datasets.labels.space import loose_key
from mlx.datasets.parsing.label_cells import LabelSet, parse_list, unpacked
from mlx.datasets.parsing.table import ListCell, Table, is_null

log = logging.getLogger(__name__)

# As `loose_key` spells them.
PERSON_KEYS = ("annotator", "annotatorid", "rater", "raterid", "workerid", "labeler", "labeller", "completedby")
_KEYS_OF_AN_ANSWER = {*PERSON_KEYS, "user", "userid", "status"}
_NOT_ANSWERS = {"discarded", "draft", "pending", "skipped", "cancelled", "rejected"}


def settled(answers: Sequence[Collection[str]]) -> dict[str, float] | None:
    """Return the labels of a row, from the names that each person chose. Without an answer, the row is unknown."""
    votes = Counter(name for answer in answers for name in dict.fromkeys(answer))
    return {name: 1.0 if count == len(answers) else np.nan for name, count in votes.items()} if answers else None


def report_settling(source: str, disputed: int, unanswered: int) -> None:
    if disputed:
        log.warning(f"{source}: the answers for one row disagree on {disputed:,} labels, which count as unknown")
    if unanswered:
        log.info(f"{source}: {unanswered:,} rows have no submitted answer, so their labels are unknown")


def settled_answers(table: Table, column: str) -> list[LabelSet] | None:
    """Return each row's labels if the column lists answers, as Argilla's do, and otherwise None."""
    cells, status_column = table.frame[column], table.columns.get(f"{column}.status")
    if not status_column and not column.endswith(".responses") and not _has_answer_objects(cells.tolist()):
        return None
    statuses = table.frame[status_column].tolist() if status_column else [None] * len(cells)
    rows: list[LabelSet] = []
    for position, (cell, status) in enumerate(zip(cells.tolist(), statuses, strict=True)):
        try:
            given, states = _as_list(cell), _as_list(status)
            pairs = (_answer(item, states[index] if index < len(states) else None) for index, item in enumerate(given))
            rows.append(settled([names for names, state in pairs if names is not None and state not in _NOT_ANSWERS]))
        except MlxError as error:
            raise MlxError(f"{table.place(position, column)}: {error}") from None
    disputed = sum(np.isnan(weight) for row in rows for weight in (row or {}).values())
    report_settling(table.source, disputed, rows.count(None))
    return rows


def _has_answer_objects(cells: list[object]) -> bool:
    texts = (cell for cell in cells if isinstance(cell, ListCell) or (isinstance(cell, str) and cell[:2] == "[{"))
    try:
        first = next((items[0] for cell in texts if len(items := _as_list(cell))), None)
    except MlxError:
        return False
    if not isinstance(first, dict) or _KEYS_OF_AN_ANSWER.isdisjoint(loose_key(str(key)) for key in first):
        return False
    return "value" in first or any(isinstance(value, ListCell) for value in first.values())


def _as_list(cell: Any) -> list[Any]:
    cell = parse_list(cell) if isinstance(cell, str) else cell
    return list(cell) if isinstance(cell, ListCell) else [] if is_null(cell) or cell == "" else [cell]


def _answer(item: Any, status: object) -> tuple[Collection[str] | None, str]:
    """The names that one person chose, and the answer's status."""
    if isinstance(item, dict):
        lists = (value for value in item.values() if isinstance(value, ListCell))
        item, status = item.get("value", next(lists, None)), item.get("status", status)
    names = unpacked(item)
    return [names] if isinstance(names, str) else names, str(status).lower()
