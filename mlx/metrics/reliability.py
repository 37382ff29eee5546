"""How well probabilities match what happens."""

from dataclasses import dataclass

import numpy as np

from mlx.metrics.sets import share

BINS = 15


@dataclass(frozen=True)
class Reliability:
    """Sums over the known cells in each of `BINS` equal ranges of probability. Those of two sets of rows add up."""

    sums: np.ndarray  # [4, BINS]: cells, probabilities, truths, squared errors.

    @classmethod
    def of(cls, truth: np.ndarray, probabilities: np.ndarray) -> "Reliability":
        known = ~np.isnan(truth)
        truth, probabilities = truth[known], probabilities[known]
        bins = np.minimum((probabilities * BINS).astype(int), BINS - 1)
        weights = (None, probabilities, truth, (probabilities - truth) ** 2)
        return cls(np.stack([np.bincount(bins, weight, BINS) for weight in weights]))

    def __add__(self, other: "Reliability") -> "Reliability":
        return Reliability(self.sums + other.sums)

    @property
    def brier(self) -> float:
        return float(share(self.sums[3].sum(), self.sums[0].sum()))

    @property
    def calibration_error(self) -> float:
        """The gap between mean probability and frequency in a bin, averaged over cells."""
        return float(share(np.abs(self.sums[1] - self.sums[2]).sum(), self.sums[0].sum()))
