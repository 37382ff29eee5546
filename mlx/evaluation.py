"""A model's figures on labelled rows."""

import logging
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import expit

from mlx import metrics
from mlx.calibration import HeldOut, Scored
from mlx.datasets import Dataset
from mlx.errors import listing, require
from mlx.metrics.distributions import distribution_metrics
from mlx.metrics.ranking import inverse_propensities
from mlx.metrics.reliability import Reliability
from mlx.model import Model, Prediction

log = logging.getLogger(__name__)

FITTED_MARK = "rule_fitted_on_these_rows"


@dataclass(frozen=True)
class Evaluation:
    """`per_label` holds columns of [labels]; `calibrated` holds the prediction's log-odds with the truth."""

    metrics: dict[str, Any]
    per_label: dict[str, Any]
    calibrated: HeldOut
    prediction: Prediction
    reliability: Reliability


def score(model: Model, dataset: Dataset, decode: bool = False) -> HeldOut:
    """Return the model's raw scores for a labelled data set."""
    require(dataset.truth.known_counts.any(), f"{dataset.source}: every label is unknown, so nothing can be measured")
    return HeldOut(Scored.joined(list(model.raw_chunks(dataset.inputs, decode))), dataset.truth)


def evaluate(model: Model, scored: HeldOut, fitted_here: bool = False) -> Evaluation:
    """Compute the metrics from raw scores. `fitted_here` marks rows that its calibration or rule has seen."""
    truth, prediction = scored.truth, model.decide(scored.scored)
    before, after = (Reliability.of(truth, expit(scores)) for scores in (scored.scores, prediction.logits))
    calibrated = scored.with_scores(prediction.logits)
    cells = calibrated.cells
    weights = inverse_propensities(np.array(model.support.positives), model.support.rows)
    figures = metrics.all_metrics(cells, prediction.chosen, weights=weights) | {
        "brier": after.brier,
        "calibration_error": after.calibration_error,
        "brier_uncalibrated": before.brier,
        "calibration_error_uncalibrated": before.calibration_error,
        "rows": len(truth),
        FITTED_MARK: fitted_here,
    }
    if model.calibration.distribution:
        figures |= distribution_metrics(truth, prediction.probabilities)
    thresholds = model.rule.thresholds
    per_label = {
        "label": model.labels,
        "threshold": np.full(len(weights), np.nan) if thresholds is None else thresholds,
    }
    return Evaluation(figures, per_label | metrics.label_table(cells, prediction.chosen), calibrated, prediction, after)


def warn_of_odd_decisions(evaluation: Evaluation, split: str) -> None:
    table, rows = evaluation.per_label, evaluation.metrics["rows"]
    if not table["predicted"].any():
        log.warning(f"the model predicts no label on any {split} row; train for longer, or choose another decision=")
    everywhere = (table["predicted"] > 0.95 * rows) & (table["support"] < 0.5 * rows)
    if names := [table["label"][label] for label in np.flatnonzero(everywhere)]:
        log.warning(f"predicted on nearly every {split} row, though true on under half of them: {listing(names)}")
