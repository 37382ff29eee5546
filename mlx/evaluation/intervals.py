"""95% intervals: how far a figure, or the difference between two models, would move on other rows like these."""

from collections.abc import Mapping
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.special import stdtrit

from mlx.calibration import HeldOut, Prediction
from mlx.metrics import bootstrap, ranking
from mlx.metrics.sets import share

Replicates = Mapping[str, np.ndarray]  # For each metric, its value in each of the bootstrap's replicates.


class Estimate(NamedTuple):
    """A figure with its 95% interval."""

    value: float
    low: float = np.nan
    high: float = np.nan

    @classmethod
    def around(cls, value: float, replicates: np.ndarray, units: int) -> "Estimate":
        """Student's interval, for a figure that has no bound nearby. There are so many rows or groups as `units`."""
        margin = _quantile(units) * float(np.sqrt(_variance(replicates, units)))
        return cls(value, value - margin, value + margin)

    @classmethod
    def of_share(cls, value: float, replicates: np.ndarray, units: int) -> "Estimate":
        """Wilson's interval, for as many trials as would give this spread. A perfect score then has a width too."""
        variance, squared = float(_variance(replicates, units)), _quantile(units) ** 2
        trials = value * (1 - value) / variance if variance > 1e-12 and 0 < value < 1 else units
        centre = (trials * value + squared / 2) / (trials + squared)
        margin = np.sqrt(squared * (trials * value * (1 - value) + squared / 4)) / (trials + squared)
        return cls(value, float(np.clip(centre - margin, 0, value)), float(np.clip(centre + margin, value, 1)))

    @classmethod
    def of_metric(cls, metric: str, value: float, replicates: np.ndarray, units: int) -> "Estimate":
        """mAP runs high on few positives, by about twice what the replicates show, so its low end is lower."""
        _, low, high = (cls.around if metric == "coverage" else cls.of_share)(value, replicates, units)
        return cls(value, max(low - 2 * max(_bias(metric, value, replicates), 0), 0), high)

    @classmethod
    def of_difference(cls, metric: str, value: float, replicates: np.ndarray, units: int) -> "Estimate":
        """Of two models' paired replicates. It is unsure which has more bias, so both ends allow for it."""
        (_, low, high), bias = cls.around(value, replicates, units), abs(_bias(metric, value, replicates))
        return cls(value, low - bias, high + bias)


def _bias(metric: str, value: float, replicates: np.ndarray) -> float:
    return float(replicates.mean()) - value if metric == "map" else 0.0


def _variance(replicates: np.ndarray, units: int) -> np.ndarray:
    return replicates.var(axis=-1) * (units + 1) / max(units - 1, 1)


def _quantile(units: int) -> float:
    return float(stdtrit(max(units - 1, 1), 0.975))


class Outcomes:
    """What a prediction got right. The matrices are 0/1, sparse and [rows, labels], over the known cells.

    Args:
        units: [rows] a number from 0, which the rows of one group share. By default each row is a group.
    """

    def __init__(self, calibrated: HeldOut, prediction: Prediction, units: np.ndarray | None = None) -> None:
        self.held_out, self.prediction, self.known = calibrated, prediction, ~np.isnan(calibrated.truth)
        self.units = np.arange(len(self.known)) if units is None else units
        self.positive = calibrated.labels.positive
        self.chosen = self.matrix(prediction.chosen)
        self.right = self.positive * self.chosen
        self.missed, self.wrong = self.positive - self.right, self.chosen - self.right

    def matrix(self, entries: np.ndarray) -> sparse.csr_array:
        rows, places = np.nonzero(entries & self.known)
        cells = (np.ones(len(rows), np.int32), (rows, self.prediction.labels[rows, places]))
        return sparse.csr_array(cells, shape=self.positive.shape)

    @cached_property
    def unit_count(self) -> int:
        return len(np.unique(self.units[self.known.any(axis=1)]))

    @cached_property
    def replicates(self) -> Replicates:
        counts = self.held_out.cells.counts(1, self.prediction.chosen)
        by_row = ranking.row_figures(self.held_out.cells.by_row()) | {
            "example_f1": np.where(counts.known > 0, counts.rates(1.0)["f1"], np.nan),
            "subset_accuracy": np.where(counts.known > 0, counts.errors == 0, np.nan),
        }
        ratios = {
            "micro_precision": (counts.hits, counts.predicted),
            "micro_recall": (counts.hits, counts.positives),
            "hamming_loss": (counts.errors, counts.known),
        }
        blocks, active = [], np.count_nonzero((self.positive + self.chosen).sum(axis=0)) / self.positive.shape[1]
        for weights in bootstrap.random_weights(self.units):
            found = bootstrap.f1_scores(weights, self.positive, self.chosen)
            found["macro_f1_all_labels"] = active * found["macro_f1"]
            found |= {name: bootstrap.row_mean(weights, values) for name, values in by_row.items()}
            found |= {name: share(*(np.array(pair, np.float32) @ weights)) for name, pair in ratios.items()}
            if not self.held_out.scored.is_shortlist:
                found |= bootstrap.ranking_means(weights, self.held_out.truth, self.held_out.scores)
            blocks.append(found)
        return {name: np.concatenate([block[name] for block in blocks]) for name in blocks[0]}

    def estimates(self, metrics: Mapping[str, float]) -> dict[str, Estimate]:
        return {
            name: Estimate.of_metric(name, metrics[name], found, self.unit_count)
            for name, found in self.replicates.items()
            if not np.isnan(metrics[name])
        }

    def label_f1(self, labels: np.ndarray) -> np.ndarray:
        """Return [labels, replicates]."""
        hits, sizes = self.right[:, labels], (self.positive + self.chosen)[:, labels]
        blocks = bootstrap.random_weights(self.units)
        return np.hstack(
            [share(2 * bootstrap.label_sums(each, hits), bootstrap.label_sums(each, sizes)) for each in blocks]
        )
