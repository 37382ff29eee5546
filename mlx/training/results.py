"""The files that describe how a model did."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from mlx.calibration import HeldOut, Scored
from mlx.datasets import Dataset, Inputs, Splits
from mlx.evaluation import Evaluation, evaluate
from mlx.members import cluster
from mlx.model import Model
from mlx.processes import results_of_all
from mlx.report import write_report
from mlx.storage import write_csv, write_json
from mlx.training.fit import Fitted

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


def evaluate_run(model: Model, fitted: Fitted, splits: Splits) -> dict[str, Evaluation]:
    val = fitted.held_out[-len(splits.val) :] if splits.val else fitted.held_out
    evaluations = {"val": evaluate(model, val, fitted_here=True)}
    if splits.test:
        evaluations["test"] = evaluate(model, _score_together(model, splits.test))
    return evaluations


def held_out_rows(fitted: Fitted, splits: Splits) -> Dataset:
    """Return the rows that a run reports as "val"."""
    return splits.val or splits.train[np.flatnonzero(fitted.fold_of_row >= 0)]


def write_run_results(
    folder: Path, model: Model, evaluations: dict[str, Evaluation], fitted: Fitted, splits: Splits
) -> None:
    if fitted.leaderboard is not None:
        board = fitted.leaderboard.reset_index()
        write_csv(folder / "members.csv", [list(board), *(list(map(_plain, row)) for row in board.to_numpy())])
    last = splits.test or held_out_rows(fitted, splits)
    write_results(folder, model, evaluations, last.ids.tolist(), last.inputs)


def _score_together(model: Model, dataset: Dataset) -> HeldOut:
    inputs = dataset.inputs[cluster.own_share(np.arange(len(dataset)))]
    own = results_of_all(lambda: list(model.raw_chunks(inputs)))
    return HeldOut(Scored.joined([chunk for chunks in own for chunk in chunks]), dataset.truth)
