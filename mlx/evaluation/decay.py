"""A model's present quality, from people's labels of a random sample, and what to do about it."""

from typing import Literal, NamedTuple

import numpy as np

from mlx.base.errors import require
from mlx.calibration.cross_fitting import parts_of
from mlx.datasets import Dataset
from mlx.datasets.learned_rows import UNSEEN
from mlx.evaluation import evaluate, score
from mlx.evaluation.intervals import Estimate
from mlx.model import Model

# Means over labels are left out: a small sample lacks most rare labels, so no interval of theirs would hold.
_METRICS = ("micro_f1", "micro_precision", "micro_recall", "example_f1", "subset_accuracy")
_LOSS_THAT_MATTERS = 0.02
Advice = Literal["nothing", "no earlier figure", "label more", "recalibrate", "retrain"]


class Quality(NamedTuple):
    """The figures of the answered `rows`.

    Attributes:
        earlier_micro_f1: That of the model's held-out rows, if it is known.
        recalibrated_micro_f1: What `mlx calibrate probabilities=true` would reach on them, cross-fitted.
        new_labels: The answers' labels that the model lacks. They count as missed.
    """

    rows: int
    metrics: dict[str, Estimate]
    earlier_micro_f1: float | None
    recalibrated_micro_f1: float
    new_labels: list[str]
    advice: Advice

    @classmethod
    def of(cls, model: Model, rows: Dataset, earlier: float | None) -> "Quality":
        is_learned = 2 * (model.learned_rows.uses(rows) > UNSEEN).sum() > len(rows)
        require(not is_learned, f"{rows.source}: the model has learned most of its rows, so they cannot measure it")
        scored = score(model, rows, model.decodes)
        now = evaluate(model, scored, other_labels=rows.other_labels)
        parts, fixed = parts_of(scored, np.empty(0, int), rows.units), model.unproven_labels(rows.truth)
        refitted = evaluate(
            model, scored, False, model.decider.cross_fitted(scored, parts, {}, fixed), rows.other_labels
        )
        metrics = {name: now.intervals[name] for name in _METRICS if name in now.intervals}
        advice: Advice = "label more"
        if not now.is_too_small:
            advice = _advice(metrics["micro_f1"], earlier, refitted.metrics["micro_f1"])
        return cls(len(rows), metrics, earlier, refitted.metrics["micro_f1"], list(now.other_labels), advice)


def _advice(now: Estimate, earlier: float | None, recalibrated: float) -> Advice:
    gain = recalibrated - now.value
    if earlier is None:
        return "recalibrate" if gain > now.high - now.value else "no earlier figure"
    if now.high >= earlier - _LOSS_THAT_MATTERS:
        return "nothing" if now.value >= earlier - 2.5 * _LOSS_THAT_MATTERS else "label more"
    return "recalibrate" if gain >= (earlier - now.value) / 2 else "retrain"
