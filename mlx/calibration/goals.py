"""Cuts for a stated goal: costs, a precision, a recall, or a guaranteed miss rate."""

import logging
from abc import abstractmethod

import numpy as np

from mlx.calibration.cuts import Candidates
from mlx.calibration.given import PerLabel, for_each_label
from mlx.calibration.held_out import HeldOut
from mlx.calibration.rule import NEVER, CutRule
from mlx.errors import listing, require
from mlx.metrics.sets import share

log = logging.getLogger(__name__)


class Cost(CutRule):
    """The least expected cost: predict where p * false_negative >= (1 - p) * false_positive (Elkan, IJCAI 2001).

    Args:
        search: Take the cheapest cut on the held-out rows instead of trusting the probabilities.
    """

    def __init__(
        self,
        false_positive: PerLabel = 1.0,
        false_negative: PerLabel = 1.0,
        search: bool = False,
        at_least_one: bool = False,
    ) -> None:
        super().__init__(at_least_one)
        self.costs, self.search = {"false_positive": false_positive, "false_negative": false_negative}, search

    def check(self, names: list[str]) -> None:
        for option, given in self.costs.items():
            require((for_each_label(given, names, option, 1.0) > 0).all(), f"decision.{option} must be positive")

    def cuts(self, held_out: HeldOut) -> np.ndarray:
        alarm, miss = (for_each_label(given, held_out.labels.names, name, 1.0) for name, given in self.costs.items())
        if not self.search:
            return np.log(alarm / miss)
        found = Candidates.of(held_out.by_label())
        return found.cut[
            found.best(miss[found.label] * found.hits - alarm[found.label] * (found.predicted - found.hits))
        ]


class _Target(CutRule):
    """Reaches a target on the held-out rows. New rows will scatter around it, widely for a rare label."""

    measure: str

    def __init__(self, target: PerLabel = 0.9, at_least_one: bool = False) -> None:
        super().__init__(at_least_one)
        self.target = target

    def check(self, names: list[str]) -> None:
        targets = for_each_label(self.target, names, "target", 0.9)
        require(((targets > 0) & (targets <= 1)).all(), "decision.target must lie in (0, 1]")

    @abstractmethod
    def rates(self, precision: np.ndarray, recall: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The rate that must reach the target, and the one to make the most of."""

    def cuts(self, held_out: HeldOut) -> np.ndarray:
        names, found = held_out.labels.names, Candidates.of(held_out.by_label())
        bound, free = self.rates(share(found.hits, found.predicted), share(found.hits, found.positives[found.label]))
        reached = bound >= for_each_label(self.target, names, "target", 0.9)[found.label] - 1e-12
        best = found.best(np.where(reached, free, -1))
        if missed := [names[label] for label in np.flatnonzero(~reached[best])]:
            log.warning(
                f"these labels cannot reach the target {self.measure}, and are never predicted: {listing(missed, 50)}"
            )
        return np.where(reached[best], found.cut[best], NEVER)


class Precision(_Target):
    """For each label, the most recall at a precision of `target` or more."""

    measure = "precision"

    def rates(self, precision: np.ndarray, recall: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return precision, recall


class Recall(_Target):
    """For each label, the most precision at a recall of `target` or more."""

    measure = "recall"

    def rates(self, precision: np.ndarray, recall: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return recall, precision


class Conformal(CutRule):
    """Angelopoulos et al., "Conformal Risk Control" (ICLR 2024), for the share of a row's labels that is missed.

    The highest shared cut with (sum of the held-out rows' miss rates + 1) / (rows + 1) <= alpha. On a new row that
    is exchangeable with them, the expected miss rate is then at most `alpha`; a row without labels misses none.
    """

    needs_all_scores = True

    def __init__(self, alpha: float = 0.1, at_least_one: bool = False) -> None:
        super().__init__(at_least_one)
        require(0 < alpha < 1, "decision.alpha must lie between 0 and 1")
        self.alpha = alpha

    def cuts(self, held_out: HeldOut) -> np.ndarray:
        positive, rows = held_out.truth > 0, int((~np.isnan(held_out.truth)).any(axis=1).sum())
        scores, weights = held_out.scores[positive], 1 / positive.sum(axis=1)[positive.nonzero()[0]]
        allowed, order = self.alpha * (rows + 1) - 1 + 1e-9, np.argsort(scores)
        if allowed < 0:
            log.warning(f"{rows} held-out rows are too few to promise alpha={self.alpha}, so every label is predicted")
        # The cut is the lowest positive that cannot be missed as well; any higher would void the guarantee.
        missable = np.searchsorted(np.cumsum(weights[order]), allowed, side="right")
        return np.full(positive.shape[1], np.append(scores[order], NEVER)[missable] if allowed >= 0 else -NEVER)
