"""The files that describe how a model did."""

import logging
import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from mlx.base.distributed import results_of_all
from mlx.base.errors import first_line
from mlx.base.storage import write_csv, write_json
from mlx.calibration import HeldOut, Scored
from mlx.datasets import Dataset, Inputs
from mlx.evaluation import Evaluation, by_split, leading, measure
from mlx.members import torchrun
from mlx.model import Model
from mlx.report import write_report
from mlx.runs.folders import DIFFERENCES, REPORT
from mlx.training.fitted import Fitted

log = logging.getLogger(__name__)


def write_results(
    folder: Path, model: Model, evaluations: dict[str, Evaluation], ids: Sequence[object], inputs: Inputs | None
) -> None:
    """Write the per-label tables, the report, and then metrics.json, which marks the folder as finished.

    The report is on the last split, whose rows `ids` and `inputs` are, without any that the model has learned.
    """
    for split, evaluation in evaluations.items():
        rows = (list(map(_plain, row)) for row in zip(*evaluation.per_label.values(), strict=True))
        write_csv(folder / f"per_label_{split}.csv", [list(evaluation.per_label), *rows])
    if not evaluations:
        return write_json(folder / "metrics.json", {})
    split, shown = leading(evaluations)
    if shown.change:
        table = shown.change.by_label.reset_index()
        write_csv(folder / DIFFERENCES, [list(table), *(list(map(_plain, row)) for row in table.to_numpy(object))])
    try:
        write_report(folder / REPORT, model, split, shown, ids, inputs)
    except OSError:  # The figures could not be written either, and earlier results must stay whole.
        raise
    except Exception as error:  # Whatever else goes wrong in a page, the run's figures are worth more.
        log.warning(f"{REPORT} could not be written ({first_line(error)[:200]}); the other results are saved")
    figures = {name: _figures(found) for name, found in evaluations.items()} | _estimates(shown)
    if shown.segments:
        figures["segments"] = {
            name: {"rows": own.metrics["rows"], "too_small": own.is_too_small, "test": _figures(own), **_estimates(own)}
            for name, own in shown.segments.items()
        }
    return write_json(folder / "metrics.json", figures)


def _figures(evaluation: Evaluation) -> dict[str, Any]:
    return {name: _plain(value) for name, value in evaluation.metrics.items()}


def _estimates(evaluation: Evaluation) -> dict[str, dict[str, Any]]:
    found: dict[str, Any] = {"intervals": {name: [low, high] for name, (_, low, high) in evaluation.intervals.items()}}
    if evaluation.change:
        found["difference"] = {name: estimate._asdict() for name, estimate in evaluation.change.difference.items()}
    return found


def _plain(value: Any) -> Any:
    value = value.item() if isinstance(value, np.generic) else value
    return None if isinstance(value, float) and math.isnan(value) else value


def evaluate_run(fitted: Fitted, test: Dataset | None) -> dict[str, Evaluation]:
    evaluations = {"val": fitted.validation()} if len(fitted.held_out.scores) else {}
    if test:
        evaluations |= by_split("test", measure(fitted.model, test, _score_together(fitted.model, test)))
    return evaluations


def write_run_results(folder: Path, fitted: Fitted, evaluations: dict[str, Evaluation], test: Dataset | None) -> None:
    if fitted.leaderboard is not None:
        board = fitted.leaderboard.reset_index()
        write_csv(folder / "members.csv", [list(board), *(list(map(_plain, row)) for row in board.to_numpy())])
    last = test or fitted.validation_rows
    write_results(folder, fitted.model, evaluations, last.ids.tolist(), last.inputs)


def _score_together(model: Model, dataset: Dataset) -> HeldOut:
    inputs = dataset.inputs[torchrun.process_rows(np.arange(len(dataset)))]
    by_process = results_of_all(lambda: list(model.raw_chunks(model.checked_inputs(inputs))))
    return HeldOut(Scored.joined([chunk for chunks in by_process for chunk in chunks]), dataset.truth)
