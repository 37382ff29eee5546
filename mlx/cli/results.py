"""The files that describe how a model did."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from mlx.datasets import Inputs
from mlx.evaluation import Evaluation
from mlx.model import Model
from mlx.report import write_report
from mlx.storage import write_csv, write_json

REPORT = "report.html"


def write_results(
    folder: Path, model: Model, evaluations: dict[str, Evaluation], ids: Sequence[object], inputs: Inputs | None
) -> None:
    """Write the per-label tables, the report, and then metrics.json, which marks the folder as finished.

    The report is on the last split, whose rows `ids` and `inputs` are.
    """
    for split, evaluation in evaluations.items():
        rows = (list(map(_plain, row)) for row in zip(*evaluation.per_label.values(), strict=True))
        write_csv(folder / f"per_label_{split}.csv", [list(evaluation.per_label), *rows])
    split = list(evaluations)[-1]
    write_report(folder / REPORT, model, split, evaluations[split], ids, inputs)
    figures = {
        split: {key: _plain(value) for key, value in found.metrics.items()} for split, found in evaluations.items()
    }
    write_json(folder / "metrics.json", figures)


def _plain(value: Any) -> Any:
    value = value.item() if isinstance(value, np.generic) else value
    return None if isinstance(value, float) and math.isnan(value) else value
