"""The rows that a model tags otherwise than its baseline."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from mlx.datasets import Inputs
from mlx.evaluation.changes import Change

_ROWS = 12


def changed_rows(change: Change, ids: Sequence[object], inputs: Inputs | None) -> dict[str, list[dict[str, Any]]]:
    """Return the rows that got "worse" and "better" by the most cells, each with what changed."""

    def described(row: int) -> dict[str, Any]:
        assert change.model.rows is not None
        new, old, true = (
            {side.per_label["label"][label] for label in getattr(side.outcomes, cells)[[row]].indices}
            for side, cells in [(change.model, "chosen"), (change.baseline, "chosen"), (change.model, "positive")]
        )
        outcomes = {
            "now wrong": new - old - true,
            "now missed": (old - new) & true,
            "now found": (new - old) & true,
            "now dropped": old - new - true,
        }
        place = int(change.model.rows[row])
        shown = {"id": ids[place], "outcomes": {title: sorted(names) for title, names in outcomes.items()}}
        return shown | (inputs.preview(place) if inputs else {})

    signed = {"worse": change.errors_added, "better": -change.errors_added}
    return {
        title: [described(row) for row in np.argsort(-errors, kind="stable")[:_ROWS] if errors[row] > 0]
        for title, errors in signed.items()
    }
