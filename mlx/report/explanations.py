"""What `mlx explain` does, and the explanations that the report shows of its worst rows."""

import logging
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from mlx.base.errors import UnreadableInput, require
from mlx.base.outputs import output_file, write_jsonl, writing
from mlx.datasets import Inputs
from mlx.datasets.sources import Sources
from mlx.model import Model
from mlx.model.explaining import explain_row, label_columns, shortened_line
from mlx.report.templates import write_page

log = logging.getLogger(__name__)

MOST_ROWS_ON_A_PAGE = 200
SECONDS_IN_A_REPORT = 3.0
_LABELS_IN_A_REPORT = 2


def explain_file(
    model: Model,
    sources: Sources,
    out: str | Path | None,
    labels: Sequence[str] | None = None,
    top: int = 5,
    rows: int | None = None,
    progress: Callable[[int, int], None] = lambda done, total: None,
    overwrite: bool = False,
) -> int:
    """Explain the first `rows` of the "input" file in a .html or .jsonl file, and return their number."""
    path = output_file(out, sources.protected_files(), (".html", ".jsonl"), overwrite)
    require(top > 0 and (rows is None or (type(rows) is int and rows > 0)), "top and rows must be at least 1")
    columns, is_page = None if labels is None else label_columns(model, labels), path.suffix.lower() == ".html"
    dataset = sources.read("input", "input", model.schema)
    count = min(len(dataset), rows or (MOST_ROWS_ON_A_PAGE if is_page else len(dataset)))
    if count < len(dataset) and not rows:
        log.warning(f"the page shows the first {count} of {len(dataset):,} rows; say rows= for more, or write .jsonl")

    def lines() -> Iterator[dict[str, Any]]:
        for row, name in enumerate(dataset.ids[:count].tolist()):
            one = dataset.inputs[row : row + 1]
            line = explain_row(model, one, columns)
            yield {"id": name} | (line | {"shown": _shown(one, line, top)} if is_page else shortened_line(line, top))
            progress(row + 1, count)

    with writing(path, overwrite) as draft:
        if is_page:
            write_page(draft, "explanations.html", rows=list(lines()), source=dataset.source)
        else:
            write_jsonl(draft, lines())
    return count


def for_report(model: Model, inputs: Inputs, mistakes: dict[int, list[int]]) -> dict[int, list[dict[str, Any]]]:
    """Return what to show of these labels of each row, for as many rows as take a few seconds."""
    found: dict[int, list[dict[str, Any]]] = {}
    if model.shortlists or not mistakes or not SECONDS_IN_A_REPORT:
        return found
    try:
        started = time.monotonic()
        model.prediction(inputs[np.array(list(mistakes)[:8])])
        seconds_a_row = (time.monotonic() - started) / min(len(mistakes), 8)
        for row, columns in mistakes.items():
            if (left := started + SECONDS_IN_A_REPORT - time.monotonic()) > 0:
                one = inputs[row : row + 1]
                # A batch of variants takes less for each than those few rows did.
                line = explain_row(model, one, columns[:_LABELS_IN_A_REPORT], 4 * left / max(seconds_a_row, 1e-6))
                found[row] = _shown(one, line)
    except UnreadableInput:  # The report says so in the row's place.
        pass
    return found


def _shown(row: Inputs, line: dict[str, Any], top: int | None = None) -> list[dict[str, Any]]:
    """Each label with its views. A part's `strength`, from 0 to 1, is how far its score stands above the usual one."""
    shown = []
    for label, found in line["explanations"].items():
        scores = np.array([part["score"] for part in found["parts"]] or [0.0])
        are_changes = found["method"] in ("occlusion", "linear weights")
        usual = 0 if are_changes else min(np.median(scores), scores.max() - 1e-6)
        strengths = (scores - usual) / max(scores.max() - usual, 1e-6)
        parts = [
            part | {"strength": own} for part, own in zip(found["parts"], strengths.tolist(), strict=False) if own > 0.1
        ]
        parts = parts if any("box" in part for part in parts) else parts[:top]
        shown.append(found | {"label": label, "views": row.highlighted(0, parts)})
    return [own for own in shown if own["views"]]
