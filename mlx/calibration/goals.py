"""Cuts for a stated goal: costs, a precision, a recall, or a guaranteed miss rate."""

import logging
from abc import abstractmethod
from typing import Any

import numpy as np
from scipy.special import betaincinv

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
        self.fits_cuts = search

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


def assured_rate(hits: np.ndarray, trials: np.ndarray, confidence: float | None) -> np.ndarray:
    """Return hits / trials or, with a `confidence`, the rate that as many new trials would reach with that chance.

    It is the lower bound of Clopper and Pearson (Biometrika 1934) for half the counts, since the new trials vary too.
    """
    if confidence is None:
        return share(hits, trials)
    return np.where(hits > 0, betaincinv(np.maximum(hits, 1) / 2, (trials - hits) / 2 + 1, 1 - confidence), 0)


def never_predicted(cuts: np.ndarray, held_out: HeldOut) -> list[str]:
    """Return their names. A label that `keep_labels` carries over is left out, since it keeps its threshold."""
    space = held_out.labels.space
    kept = set(space.unlisted) - space.descriptions.keys()
    return [space[label] for label in np.flatnonzero(cuts >= NEVER) if space[label] not in kept]


class _Target(CutRule):
    """Reaches a target on the held-out rows. New rows will scatter around it, widely for a rare label.

    Args:
        confidence: Leave a margin, so that the target holds on new rows with about this chance.
    """

    measure: str
    confidence: float | None = None

    def __init__(self, target: PerLabel = 0.9, at_least_one: bool = False, confidence: float | None = None) -> None:
        super().__init__(at_least_one)
        require(confidence is None or 0 < confidence < 1, "decision.confidence must lie between 0 and 1")
        self.target, self.confidence = target, confidence

    def check(self, names: list[str], option: str = "target") -> None:
        targets = for_each_label(self.target, names, option, 0.9)
        require(((targets > 0) & (targets <= 1)).all(), f"decision.{option} must lie in (0, 1]")

    def goals(self, names: list[str]) -> dict[str, np.ndarray]:
        return {self.measure: for_each_label(self.target, names, "target", 0.9)}

    @abstractmethod
    def rates(self, precision: np.ndarray, recall: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Of two arrays for these rates, the one that must reach the target, and the one to make the most of."""

    def cuts(self, held_out: HeldOut) -> np.ndarray:
        found = Candidates.of(held_out.by_label())
        bound, free = self.rates(found.predicted, found.positives[found.label])
        targets = self.goals(held_out.labels.names)[self.measure][found.label]
        reached = assured_rate(found.hits, bound, self.confidence) >= targets - 1e-12
        best = found.best(np.where(reached, share(found.hits, free), -1))
        return np.where(reached[best], found.cut[best], self.last_resort(found))

    def last_resort(self, found: Candidates) -> Any:
        """Return the cut of a label that cannot reach the target."""
        return NEVER

    def learn(self, held_out: HeldOut) -> dict[str, Any]:
        cuts = self.constrained_cuts(held_out)
        if missed := never_predicted(cuts, held_out):
            log.warning(
                f"these labels cannot reach the target {self.measure}, and are never predicted: {listing(missed, 50)}"
            )
        return {"cuts": cuts}


class Precision(_Target):
    """For each label, the most recall at a precision of `target` or more."""

    measure = "precision"

    def rates(self, precision: np.ndarray, recall: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return precision, recall


class Recall(_Target):
    """For each label, the most precision at a recall of `target` or more.

    A label with too few positives for the `confidence` is cut below all of them.
    """

    measure = "recall"

    def rates(self, precision: np.ndarray, recall: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return recall, precision

    def last_resort(self, found: Candidates) -> Any:
        return np.where((found.positives > 0) & (self.confidence is not None), found.cut[found.starts[1:] - 1], NEVER)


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

    def goals(self, names: list[str]) -> dict[str, np.ndarray]:
        return {"miss_rate": np.array(self.alpha)}

    def cuts(self, held_out: HeldOut) -> np.ndarray:
        positive, rows = held_out.truth > 0, int((~np.isnan(held_out.truth)).any(axis=1).sum())
        scores, weights = held_out.scores[positive], 1 / positive.sum(axis=1)[positive.nonzero()[0]]
        allowed, order = self.alpha * (rows + 1) - 1 + 1e-9, np.argsort(scores)
        if allowed < 0:
            log.warning(f"{rows} held-out rows are too few to promise alpha={self.alpha}, so every label is predicted")
        # The cut is the lowest positive that cannot be missed as well; any higher would void the guarantee.
        missable = np.searchsorted(np.cumsum(weights[order]), allowed, side="right")
        return np.full(positive.shape[1], np.append(scores[order], NEVER)[missable] if allowed >= 0 else -NEVER)
