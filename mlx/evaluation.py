"""A model's figures on labelled rows."""

import logging
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import expit

from mlx import metrics
from mlx.calibration import HeldOut, Scored
from mlx.calibration.review import Review
from mlx.datasets import Dataset
from mlx.datasets.leaks import without_negatives
from mlx.errors import listing, require
from mlx.metrics.distributions import distribution_metrics
from mlx.metrics.goals import Goal
from mlx.metrics.levels import level_metrics
from mlx.metrics.meanings import HEADLINE, described
from mlx.metrics.ranking import inverse_propensities
from mlx.metrics.reliability import Reliability
from mlx.model import Model, Prediction

log = logging.getLogger(__name__)

FITTED_MARK = "rule_fitted_on_these_rows"
OPTIMISM_NOTE = "* The calibration and the rule were fitted on these rows, so their figures are optimistic."
LABELS_SHOWN = 12


@dataclass(frozen=True)
class Evaluation:
    """A model's results on some rows.

    A notebook displays it as a table.

    Attributes:
        metrics: Every figure by name, as in one split of metrics.json.
        per_label: The columns of `by_label`, each [labels].
        calibrated: The prediction's log-odds, with the truth.
        measured_share: The share of the labels that the figures cover. One that has no negative is left out.
        goals: What the decision rule was asked to reach, and what it did.
    """

    metrics: dict[str, Any]
    per_label: dict[str, Any]
    calibrated: HeldOut
    prediction: Prediction
    reliability: Reliability
    measured_share: float = 1.0
    goals: tuple[Goal, ...] = ()

    @property
    def by_label(self) -> pd.DataFrame:
        """Each label's threshold, support, F1, precision, recall, AP and AUC, indexed by its name."""
        return pd.DataFrame(self.per_label).set_index("label")

    def __repr__(self) -> str:
        figures = listing(f"{name}={self.metrics[name]:.4f}" for name in ("macro_f1", "micro_f1", "map"))
        return f"Evaluation(rows={self.metrics['rows']}, {figures})"

    def _repr_html_(self) -> str:
        return summary_html({"value": self})


def summary(evaluations: dict[str, Evaluation]) -> pd.DataFrame:
    """Return the headline metrics, with a column for each split and one that says what each metric means."""
    names = [name for name in HEADLINE if all(name in own.metrics for own in evaluations.values())]
    columns = {split: [own.metrics[name] for name in names] for split, own in evaluations.items()}
    return pd.DataFrame(columns | {"meaning": list(map(described, names))}, names)


def summary_html(evaluations: dict[str, Evaluation]) -> str:
    """Return the summary and the commonest labels of the last split, as a notebook shows them."""
    marked = {split + "*" * own.metrics[FITTED_MARK]: own for split, own in evaluations.items()}
    labels = list(marked.values())[-1].by_label.nlargest(LABELS_SHOWN, "support").rename_axis(None)
    tables = [frame.to_html(float_format="{:.3f}".format, na_rep="–") for frame in (summary(marked), labels)]
    note = f"<p><small>{OPTIMISM_NOTE}</small></p>" * any(split.endswith("*") for split in marked)
    # Without these classes, a notebook would typeset a label that has dollar signs.
    return f'<div class="tex2jax_ignore mathjax_ignore">{tables[0]}{note}{tables[1]}</div>'


def score(model: Model, dataset: Dataset, decode: bool = False) -> HeldOut:
    """Return the model's raw scores for a labelled data set."""
    require(dataset.truth.known_counts.any(), f"{dataset.source}: every label is unknown, so nothing can be measured")
    return HeldOut(Scored.joined(list(model.raw_chunks(dataset.inputs, decode))), dataset.truth)


def evaluate(model: Model, scored: HeldOut, fitted_here: bool = False) -> Evaluation:
    """Compute the metrics from raw scores. `fitted_here` marks rows that its calibration or rule has seen.

    A label that has no negative, in training or here, is left out: always saying yes would earn it an F1 of 1.
    So is one that had no known cell in training, and has no positive here.
    """
    unmeasured = np.intersect1d(model.support.without_negatives, without_negatives(scored.labels)).astype(int)
    unseen = np.intersect1d(model.support.unseen, np.flatnonzero(scored.labels.positive_counts == 0))
    unmeasured = np.union1d(unmeasured, np.union1d(unseen, _unlisted(model, scored))).astype(int)
    if 0 < len(unmeasured) < len(model.labels):
        scored = HeldOut(scored.scored, scored.labels.unknown_in(unmeasured))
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
    if model.support.unseen:
        table["trained"] = ~np.isin(np.arange(len(weights)), model.support.unseen)
    if hierarchy := model.rule.hierarchy:
        figures |= level_metrics(cells.counts(0, prediction.chosen), table["ap"], hierarchy.levels)
        table["level"] = hierarchy.levels
    if prediction.review is not None:
        figures["automated_rows"] = float(1 - prediction.review.any(axis=1).mean())
    goals = tuple(_goals(model, calibrated, prediction))
    figures |= {name: value for goal in goals for name, value in goal.metrics().items()}
    return Evaluation(figures, per_label | table, calibrated, prediction, after, share, goals)


def _unlisted(model: Model, scored: HeldOut) -> np.ndarray:
    """The labels that training did not list, such as kept ones, and of which these rows say nothing either."""
    return np.intersect1d(
        model.label_space.positions(model.label_space.unlisted), np.flatnonzero(scored.labels.known_counts == 0)
    )


def _goals(model: Model, calibrated: HeldOut, prediction: Prediction) -> Iterator[Goal]:
    """A label that goes to review counts as found."""
    found = prediction.chosen if prediction.review is None else prediction.chosen | prediction.review
    for measure, asked in model.rule.goals(model.labels).items():
        if measure == "miss_rate":
            yield Goal.of_misses(asked, calibrated.cells.counts(1, found))
        else:
            counts = calibrated.cells.counts(0, prediction.chosen if measure == "precision" else found)
            yield Goal.of_labels(measure, asked, counts, model.labels)


def review_curve(model: Model, evaluation: Evaluation) -> list[tuple[float, float, float]]:
    """For `decision=review`, return for each of several asked precisions the one reached, and the automated rows."""
    curve, (logits, _, columns) = [], evaluation.calibrated.scored.tensors()
    for asked, rule in model.rule.alternatives().items() if isinstance(model.rule, Review) else ():
        counts = evaluation.calibrated.cells.counts(0, (chosen := rule(logits, None, columns)).numpy())
        automated = 1 - rule.undecided(logits, chosen, columns).any(dim=1).float().mean().item()
        curve.append((asked, counts.hits.sum() / (counts.predicted.sum() or np.nan), automated))
    return curve


def warn_of_odd_decisions(evaluation: Evaluation, split: str) -> None:
    table, rows = evaluation.per_label, evaluation.metrics["rows"]
    if not table["predicted"].any():
        log.warning(f"the model predicts no label on any {split} row; train for longer, or choose another decision=")
    everywhere = (table["predicted"] > 0.95 * rows) & (table["support"] < 0.5 * rows)
    if names := [table["label"][label] for label in np.flatnonzero(everywhere)]:
        log.warning(f"predicted on nearly every {split} row, though true on under half of them: {listing(names)}")
