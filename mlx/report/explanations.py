"""Explanations as a page shows them: those of `mlx explain`, and those of a report's worst rows."""

import time
from typing import Any

import numpy as np

from mlx.base.errors import UnreadableInput
from mlx.datasets import Inputs
from mlx.model import Model
from mlx.model.explaining import explain_row

SECONDS_IN_A_REPORT = 3.0
_LABELS_IN_A_REPORT = 2


def for_report(model: Model, inputs: Inputs, mistakes: dict[int, list[int]]) -> dict[int, list[dict[str, Any]]]:
    """Return what to show of these labels of each row, for as many rows as take a few seconds."""
    found: dict[int, list[dict[str, Any]]] = {}
    if not mistakes or not SECONDS_IN_A_REPORT:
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
                found[row] = shown_explanations(one, line)
    except UnreadableInput:  # The report says so in the row's place.
        pass
    return found


def shown_explanations(row: Inputs, line: dict[str, Any], top: int | None = None) -> list[dict[str, Any]]:
    """Each label with its views. A part's `strength`, from 0 to 1, is how far its score stands above the usual one."""
    shown = []
    for label, found in line["explanations"].items():
        scores = np.array([part["score"] for part in found["parts"]] or [0.0])
        are_changes = found["method"] in ("occlusion", "linear weights")
        usual = 0 if are_changes else min(np.median(scores), scores.max() - 1e-6)
        strengths = (scores - usual) / max(scores.max() - usual, 1e-6)
        parts = [
            part | {"strength": strength}
            for part, strength in zip(found["parts"], strengths.tolist(), strict=False)
            if strength > 0.1
        ]
        parts = parts if any("box" in part for part in parts) else parts[:top]
        shown.append(found | {"label": label, "views": row.highlighted(0, parts)})
    return [entry for entry in shown if entry["views"]]
