"""Measuring an epoch's held-out scores, and the one figure by which `trainer.monitor` picks the best epoch."""

import math
from collections.abc import Callable
from numbers import Real
from typing import Any

import numpy as np
import torch
from torch.nn import functional as F

from mlx import metrics
from mlx.base import meanings
from mlx.base.components import Component, plain, resolved_function
from mlx.base.errors import require
from mlx.base.own_modules import as_user_error, required_arguments
from mlx.calibration import Calibration, HeldOut
from mlx.datasets import Labels
from mlx.metrics.ranking import inverse_propensities
from mlx.metrics.reliability import Reliability

_OF_RAW_SCORES = {"loss", "map", "macro_auc", *meanings.OF_DISTRIBUTIONS}  # Calibration would not change these.


class Validation:
    """Turns raw held-out scores into the epoch's metrics and its merit, of which more is better.

    Calibration and the rule are fitted for each epoch only if the monitored figure depends on them.

    Args:
        monitor: "auto", a metric's name, or a function of `(truth, probabilities)` and perhaps `predicted`.
        labels: The training rows' labels, whose counts weight the propensity-scored metrics.
    """

    def __init__(
        self, monitor: str | Callable[..., Any], decision: Component, labels: Labels, is_distribution: bool
    ) -> None:
        self.decision, self.labels, self.is_distribution = decision, labels, is_distribution
        self.function = resolved_function(monitor)
        self.name, self.title = "monitor" if self.function else str(monitor), f"trainer.monitor={plain(monitor)}"
        self.calibrates = self.name not in {"auto", *_OF_RAW_SCORES}
        self.decodes = self.calibrates and decision.build().needs_sets
        require(is_distribution or self.name not in meanings.OF_DISTRIBUTIONS, f"{self.title} needs loss=kl")
        require(self.name not in meanings.OF_FINISHED_MODELS, f"{self.title} exists only after training; try micro_f1")

    def __call__(self, held_out: HeldOut) -> tuple[dict[str, float], float]:
        figures, merit = held_out.validation_metrics(self.is_distribution)
        figures["loss"] = figures["kl"] if self.is_distribution else cross_entropy(held_out)
        if self.name == "auto":
            return figures, merit
        if self.calibrates:
            figures |= self._calibrated_figures(held_out)
        require(math.isfinite(figures[self.name]), f"{self.title} is {figures[self.name]} on the held-out rows")
        return figures, figures[self.name] * (-1 if self.name in meanings.LOWER_IS_BETTER else 1)

    def _calibrated_figures(self, held_out: HeldOut) -> dict[str, float]:
        calibrated = Calibration.fit(held_out, self.is_distribution).applied(held_out)
        scored, truth = calibrated.scored, calibrated.truth
        chosen = self.decision.build().fit(calibrated)(*scored.tensors()).numpy()
        probabilities = torch.from_numpy(scored.values).double().sigmoid().numpy()
        weights = inverse_propensities(self.labels.positive_counts, len(self.labels))
        found = metrics.all_metrics(calibrated.cells, chosen, [meanings.depth(self.name) or 1], weights)
        reliability = Reliability.of(truth, probabilities)
        found |= {"brier": reliability.brier, "calibration_error": reliability.calibration_error}
        if self.function:
            found[self.name] = self._custom_figure(self.function, truth.copy(), probabilities, chosen)
        return {name: found[name] for name in ("macro_f1", "micro_f1", self.name)}

    def _custom_figure(self, function: Callable[..., Any], *arrays: np.ndarray) -> float:
        with as_user_error(f"{self.title} fails on (truth, probabilities), both [rows, labels] with NaN for unknown"):
            value = function(*arrays[: max(2, required_arguments(function))])
        value = value.item() if getattr(value, "ndim", None) == 0 else value
        require(isinstance(value, Real), f"{self.title} must give one number, but gave a {type(value).__name__}")
        return float(value)


def cross_entropy(held_out: HeldOut) -> float:
    """The mean over the known cells. It is the same measure for every head and loss, so runs can be compared."""
    truth, scores = torch.from_numpy(held_out.truth), torch.from_numpy(held_out.scores)
    return float(F.binary_cross_entropy_with_logits(scores, truth.to(scores), reduction="none").nanmean())
