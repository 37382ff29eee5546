"""A model's figures on labelled rows."""

import logging
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy.special import expit

from mlx import metrics
from mlx.calibration import HeldOut, Scored
from mlx.datasets import Dataset
from mlx.datasets.leaks import without_negatives
from mlx.errors import listing, require
from mlx.metrics.distributions import distribution_metrics
from mlx.metrics.ranking import inverse_propensities
from mlx.metrics.reliability import Reliability
from mlx.model import Model, Prediction

log = logging.getLogger(__name__)

FITTED_MARK = "rule_fitted_on_these_rows"


@dataclass(frozen=True)
class Evaluation:
    """A model's results on some rows.

    Attributes:
        per_label: Columns of [labels].
        calibrated: The prediction's log-odds, with the truth.
        measured_share: The share of the labels that the figures cover; see `evaluate`.
    """

    metrics: dict[str, Any]
    per_label: dict[str, Any]
    calibrated: HeldOut
    prediction: Prediction
    reliability: Reliability
    measured_share: float = 1.0


def score(model: Model, dataset: Dataset, decode: bool = False) -> HeldOut:
    """Return the model's raw scores for a labelled data set."""
    require(dataset.truth.known_counts.any(), f"{dataset.source}: every label is unknown, so nothing can be measured")
    return HeldOut(Scored.joined(list(model.raw_chunks(dataset.inputs, decode))), dataset.truth)


def evaluate(model: Model, scored: HeldOut, fitted_here: bool = False) -> Evaluation:
    """Compute the metrics from raw scores. `fitted_here` marks rows that its calibration or rule has seen.

    A label that has no negative, in training or here, is left out: always saying yes would earn it an F1 of 1.
    """
    unmeasured = np.intersect1d(model.support.without_negatives, without_negatives(scored.labels)).astype(int)
    if 0 < len(unmeasured) < len(model.labels):
        matrix = scored.labels.matrix.copy()
        matrix.data[np.isin(matrix.indices, unmeasured)] = np.nan
        scored = HeldOut(scored.scored, replace(scored.labels, matrix=matrix))
    share = (1 - len(unmeasured) / len(model.labels)) or 1.0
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
    figures |= {name: figures[name] / share for name in ("macro_f1", "macro_precision", "macro_recall")}
    if model.calibration.distribution:
        figures |= distribution_metrics(truth, prediction.probabilities)
    thresholds = model.rule.thresholds
    per_label = {
        "label": model.labels,
        "threshold": np.full(len(weights), np.nan) if thresholds is None else thresholds,
    }
    table = metrics.label_table(cells, prediction.chosen)
    for name in ("f1", "precision", "recall", "ap"):
        table[name][unmeasured] = np.nan
    return Evaluation(figures, per_label | table, calibrated, prediction, after, share)


def warn_of_odd_decisions(evaluation: Evaluation, split: str) -> None:
    table, rows = evaluation.per_label, evaluation.metrics["rows"]
    if not table["predicted"].any():
        log.warning(f"the model predicts no label on any {split} row; train for longer, or choose another decision=")
    everywhere = (table["predicted"] > 0.95 * rows) & (table["support"] < 0.5 * rows)
    if names := [table["label"][label] for label in np.flatnonzero(everywhere)]:
        log.warning(f"predicted on nearly every {split} row, though true on under half of them: {listing(names)}")
