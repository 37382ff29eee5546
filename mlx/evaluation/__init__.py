"""A model's figures on labelled rows."""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.special import expit

from mlx import metrics
from mlx.base.errors import listing, require
from mlx.base.meanings import HEADLINE, described
from mlx.calibration import HeldOut, Prediction, Scored
from mlx.calibration.platt import NEXT_TO_NEVER
from mlx.calibration.review import Review
from mlx.datasets import Dataset, Labels
from mlx.datasets.checks.leaks import without_negatives
from mlx.datasets.learned_rows import TRAINED, UNSEEN, VALIDATED
from mlx.evaluation.intervals import Estimate, Outcomes
from mlx.evaluation.label_sets import refuse_changed_labels
from mlx.members.folds import labelled_rows
from mlx.metrics.distributions import distribution_metrics
from mlx.metrics.goals import Goal
from mlx.metrics.levels import level_metrics
from mlx.metrics.ranking import inverse_propensities
from mlx.metrics.reliability import Reliability
from mlx.model import Model

if TYPE_CHECKING:
    from mlx.evaluation.changes import Change

log = logging.getLogger(__name__)

FITTED_MARK = "rule_fitted_on_these_rows"
LABELS_SHOWN = 12
_FEWEST_UNITS, _FEWEST_POSITIVES = 30, 10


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
        other_labels: The true labels that the model lacks. They come last in `per_label`, and count as missed.
        unseen: If the model has learned some of the rows, the results on the others, which are the ones to go by.
        rows: For such an evaluation of the unseen rows, their positions.
        units: For each row a number, which the rows of one group share. Intervals resample whole groups.
        change: With a baseline, how the model differs from it.
        segments: With `by=`, the evaluation of each segment's rows.
    """

    metrics: dict[str, Any]
    per_label: dict[str, Any]
    calibrated: HeldOut
    prediction: Prediction
    reliability: Reliability
    measured_share: float = 1.0
    goals: tuple[Goal, ...] = ()
    other_labels: Sequence[str] = ()
    unseen: "Evaluation | None" = None
    rows: np.ndarray | None = None
    units: np.ndarray | None = None
    change: "Change | None" = None
    segments: "dict[str, Evaluation] | None" = None

    @cached_property
    def outcomes(self) -> Outcomes:
        return Outcomes(self.calibrated, self.prediction, self.units)

    @cached_property
    def intervals(self) -> dict[str, Estimate]:
        """The main metrics, each with the `low` and the `high` end of its 95% interval."""
        return self.outcomes.estimates(self.metrics)

    @property
    def is_too_small(self) -> bool:
        """Whether it has too few rows, groups or positives for its intervals to hold."""
        return self.outcomes.unit_count < _FEWEST_UNITS or self.outcomes.positive.nnz < _FEWEST_POSITIVES

    @property
    def by_label(self) -> pd.DataFrame:
        """Each label's threshold, support, F1, precision, recall, AP and AUC, indexed by its name."""
        return pd.DataFrame(self.per_label).set_index("label")

    def __repr__(self) -> str:
        figures = listing(f"{name}={self.metrics[name]:.4f}" for name in ("macro_f1", "micro_f1", "map"))
        unseen = f"unseen={self.unseen!r}, " if self.unseen else ""
        return f"Evaluation({unseen}rows={self.metrics['rows']}, {figures})"

    def _repr_html_(self) -> str:
        return summary_html(by_split("value", self))


def summary(evaluations: dict[str, Evaluation]) -> pd.DataFrame:
    """Return the headline metrics, with a column for each split and one that says what each metric means."""
    names = [name for name in HEADLINE if all(name in evaluation.metrics for evaluation in evaluations.values())]
    columns = {split: [evaluation.metrics[name] for name in names] for split, evaluation in evaluations.items()}
    return pd.DataFrame(columns | {"meaning": list(map(described, names))}, names)


def summary_html(evaluations: dict[str, Evaluation]) -> str:
    """Return the summary and the commonest labels of the leading split, as a notebook shows them."""
    labels = leading(evaluations)[1].by_label.nlargest(LABELS_SHOWN, "support").rename_axis(None)
    tables = [frame.to_html(float_format="{:.3f}".format, na_rep="–") for frame in (summary(evaluations), labels)]
    # Without these classes, a notebook would typeset a label that has dollar signs.
    return f'<div class="tex2jax_ignore mathjax_ignore">{tables[0]}{tables[1]}</div>'


def score(model: Model, dataset: Dataset, decode: bool = False) -> HeldOut:
    """Return the model's raw scores for a labelled data set."""
    require(dataset.truth.known_counts.any(), f"{dataset.source}: every label is unknown, so nothing can be measured")
    return HeldOut(Scored.joined(list(model.raw_chunks(model.checked_inputs(dataset.inputs), decode))), dataset.truth)


def measure(model: Model, dataset: Dataset, scored: HeldOut | None = None) -> Evaluation:
    """Evaluate a data set, and by themselves those of its rows that the model has not learned.

    Args:
        scored: Its raw scores, if they are at hand.
    """
    scored, uses = scored or score(model, dataset), model.learned_rows.uses(dataset)
    whole = evaluate(model, scored, bool((uses > UNSEEN).any()), other_labels=dataset.other_labels)
    refuse_changed_labels(model, dataset, whole.outcomes)
    whole = replace(whole, units=dataset.units)
    whole.metrics["learned_rows"] = int((uses >= TRAINED).sum())
    if (uses == UNSEEN).all():
        return whole
    labelled = labelled_rows(dataset)
    # Rows that only the thresholds were fitted on flatter far less, and stand in if there are no others.
    level = UNSEEN if (uses[labelled] == UNSEEN).any() else VALIDATED
    rows = labelled[uses[labelled] <= level]
    if level == VALIDATED and len(rows):
        log.warning(
            f"{dataset.source}: has no new row, but only ones that the thresholds were fitted on, which flatters F1"
        )
    if not len(rows):
        log.warning(
            f"{dataset.source}: the model was trained on all of its rows, so the figures say nothing of new ones"
        )
    if len(rows) in (0, len(labelled)):
        return whole
    log.warning(
        f"{dataset.source}: the model has learned {len(labelled) - len(rows):,} of its {len(labelled):,} rows; "
        "the unseen figures are without them"
    )
    unseen = evaluate(
        model, scored[rows], level == VALIDATED, other_labels=dataset.other_labels and dataset.other_labels[rows]
    )
    return replace(whole, unseen=replace(unseen, rows=rows, units=dataset.units[rows]))


def by_split(split: str, evaluation: Evaluation) -> dict[str, Evaluation]:
    """Return an evaluation under its split's name, after any of its unseen rows, as metrics.json has them."""
    return ({f"{split}_unseen": evaluation.unseen} if evaluation.unseen else {}) | {split: evaluation}


def leading(evaluations: dict[str, Evaluation]) -> tuple[str, Evaluation]:
    """Return the one that says most about new rows, with its name."""
    return next(iter(by_split(*list(evaluations.items())[-1]).items()))


def evaluate(
    model: Model,
    scored: HeldOut,
    fitted_here: bool = False,
    prediction: Prediction | None = None,
    other_labels: Labels | None = None,
) -> Evaluation:
    """Compute the metrics from raw scores.

    A label that has no negative, in training or here, is left out: always saying yes would earn it an F1 of 1.
    So is one that had no known cell in training, and has no positive here.

    Args:
        fitted_here: The model's calibration or rule has seen some of these rows.
        prediction: What is made of the scores, if that is not the model's own decision.
        other_labels: Labels of these rows that the model lacks. Each of their positives is a miss.
    """
    unmeasured = np.intersect1d(model.support.without_negatives, without_negatives(scored.labels)).astype(int)
    unseen = np.intersect1d(model.support.unseen, np.flatnonzero(scored.labels.positive_counts == 0))
    unmeasured = np.union1d(unmeasured, np.union1d(unseen, _unlisted(model, scored))).astype(int)
    unmeasured = unmeasured if len(unmeasured) < len(model.labels) else unmeasured[:0]
    scored = HeldOut(scored.scored, scored.labels.unknown_in(unmeasured))
    truth, prediction = scored.truth, prediction or model.decider(scored.scored)
    before, after = (Reliability.of(truth, expit(scores)) for scores in (scored.scores, prediction.logits))
    calibrated = scored.with_scores(prediction.logits)
    if other_labels:
        calibrated, prediction = _with_missed_labels(calibrated, prediction, other_labels)
    cells, names = calibrated.cells, list(calibrated.labels.names)

    def for_all(of_model: np.ndarray, of_others: Any) -> np.ndarray:
        return np.append(of_model, np.full(len(names) - len(of_model), of_others))

    weights = inverse_propensities(for_all(np.array(model.support.positives), 0), model.support.rows)
    figures = metrics.all_metrics(cells, prediction.chosen, weights=weights) | {
        "brier": after.brier,
        "calibration_error": after.calibration_error,
        "brier_uncalibrated": before.brier,
        "calibration_error_uncalibrated": before.calibration_error,
        "rows": int(np.count_nonzero(cells.counts(1, prediction.chosen).known)),
        FITTED_MARK: fitted_here,
    }
    measured_share = 1 - len(unmeasured) / len(names)
    figures["macro_f1_all_labels"] /= measured_share
    if model.calibration.distribution:
        figures |= distribution_metrics(truth, prediction.probabilities[:, : truth.shape[1]])
    thresholds = np.full(len(model.labels), np.nan) if model.rule.thresholds is None else model.rule.thresholds
    per_label = {"label": names, "threshold": for_all(thresholds, np.nan)}
    table = metrics.label_table(cells, prediction.chosen)
    if model.support.unseen or other_labels:
        table["trained"] = for_all(~np.isin(np.arange(len(model.labels)), model.support.unseen), False)
    if hierarchy := model.rule.hierarchy:
        table["level"] = for_all(hierarchy.levels, 1)
        figures |= level_metrics(cells.counts(0, prediction.chosen), table["ap"], table["level"])
    if prediction.review is not None:
        figures["automated_rows"] = float(1 - prediction.review.any(axis=1).mean())
    goals = tuple(_goals(model, calibrated, prediction))
    figures |= {name: value for goal in goals for name, value in goal.metrics().items()}
    return Evaluation(
        figures, per_label | table, calibrated, prediction, after, measured_share, goals, names[len(model.labels) :]
    )


def _with_missed_labels(calibrated: HeldOut, prediction: Prediction, others: Labels) -> tuple[HeldOut, Prediction]:
    """Add labels that are never given, and rank below all others. A shortlist just does not list them."""
    known = calibrated.labels
    labels = Labels([*known.names, *others.names], sparse.hstack([known.matrix, others.matrix], format="csr"))
    if prediction.columns is not None:
        return HeldOut(calibrated.scored, labels), prediction

    def widened(values: np.ndarray, filling: Any) -> np.ndarray:
        return np.pad(values, [(0, 0), (0, len(others.names))], constant_values=filling)

    logits = widened(prediction.logits, min(prediction.logits.min(), NEXT_TO_NEVER) - 1)
    review = None if prediction.review is None else widened(prediction.review, False)
    return HeldOut(Scored(logits), labels), Prediction(logits, widened(prediction.chosen, False), None, review)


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
            names = list(calibrated.labels.names)
            yield Goal.of_labels(measure, np.pad(asked, (0, len(names) - len(asked)), "median"), counts, names)


def review_curve(model: Model, evaluation: Evaluation) -> list[tuple[float, float, float]]:
    """For `decision=review`, return for each of several asked precisions the one reached, and the automated rows."""
    if not isinstance(model.rule, Review):
        return []
    scored, labels = evaluation.calibrated.scored, evaluation.calibrated.labels.aligned(model.labels)
    held_out = HeldOut(scored if scored.is_shortlist else Scored(scored.values[:, : len(model.labels)]), labels)
    curve, (logits, _, columns) = [], held_out.scored.tensors()
    for asked, rule in model.rule.alternatives().items():
        counts = held_out.cells.counts(0, (chosen := rule(logits, None, columns)).numpy())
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
