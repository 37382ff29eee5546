"""Cuts for a stated goal: costs, a precision, a recall, or a guaranteed miss rate."""

import logging
from abc import abstractmethod
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from scipy.special import betaincinv, expit

from mlx.base.errors import listing, require
from mlx.calibration.cuts import Candidates, midpoint, ranked_entries
from mlx.calibration.given import PerLabel, for_each_label
from mlx.calibration.held_out import HeldOut
from mlx.calibration.rule import BROUGHT, NEVER, CutRule
from mlx.metrics.sets import share

log = logging.getLogger(__name__)

# Chosen on halves of the held-out rows of eleven tables, and on generated data; see benchmarks/honesty.py.
_SMOOTHING, _STANDARD_ERRORS, _PRIOR_CELLS = 0.5, 1.3, 20
_LEAST_MISSED = 0.1  # The margin leaves this share of the misses that a recall allows, or every row would be predicted.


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
        savings = miss[found.label] * found.hits - alarm[found.label] * (found.predicted - found.hits)
        return found.cut[found.best(savings)]


def assured_rate(hits: np.ndarray, trials: np.ndarray, confidence: float | None) -> np.ndarray:
    """Return hits / trials or, with a `confidence`, the rate that as many new trials would reach with that chance.

    It is the lower bound of Clopper and Pearson (Biometrika 1934) for half the counts, since the new trials vary too.
    """
    if not confidence:
        return share(hits, trials)
    return np.where(hits > 0, betaincinv(np.maximum(hits, 1) / 2, (trials - hits) / 2 + 1, 1 - confidence), 0)


def never_predicted(cuts: np.ndarray, held_out: HeldOut) -> list[str]:
    """Return the labels whose cut no score reaches, except those that `keep_labels` carries over with their cuts."""
    space = held_out.labels.space
    kept = set(space.unlisted) - space.descriptions.keys()
    return [space[label] for label in np.flatnonzero(cuts >= NEVER) if space[label] not in kept]


def _margin(targets: np.ndarray, cells: np.ndarray) -> np.ndarray:
    """Return by how much a rate that is measured on so many `cells` must exceed its target."""
    return _STANDARD_ERRORS * np.sqrt(targets * (1 - targets) / (cells + _PRIOR_CELLS))


class _Entries(NamedTuple):
    """The held-out cells of some labels, label by label from the highest score down. Each stands for a cut below it.

    Attributes:
        firsts: [labels] where each one's entries start. The others are [entries].
        hits, all_hits: The smoothed positives from the cut up, and in all.
        ends_a_tie, adds_a_positive: The next score is lower, and this one or an equal one is a positive's.
    """

    firsts: np.ndarray
    label: np.ndarray
    cut: np.ndarray
    predicted: np.ndarray
    hits: np.ndarray
    all_hits: np.ndarray
    ends_a_tie: np.ndarray
    adds_a_positive: np.ndarray

    @classmethod
    def of(cls, held_out: HeldOut) -> Iterator["_Entries"]:
        positives = held_out.labels.positive_counts
        for labels, starts, scores, positive in ranked_entries(held_out, np.arange(len(positives))):
            firsts, place = starts[:-1], np.repeat(np.arange(len(labels)), np.diff(starts))
            likely = np.where(scores == BROUGHT, positive, expit(scores.astype(float)))
            totals = np.append(0, np.cumsum(_SMOOTHING * likely + (1 - _SMOOTHING) * positive))
            unlisted = positives[labels] - np.add.reduceat(positive, firsts, dtype=int)
            lower = np.where(np.append(np.diff(place) > 0, True), -np.inf, np.roll(scores, -1))
            tie = np.append(0, np.cumsum(scores > lower))[:-1]
            yield cls(
                firsts,
                labels[place],
                midpoint(scores, lower),
                np.arange(len(scores)) - firsts[place] + 1,
                totals[1:] - totals[firsts][place],
                (np.diff(totals[starts]) + unlisted)[place],
                scores > lower,
                (np.bincount(tie, positive) > 0)[tie],
            )


class _Target(CutRule):
    """Reaches a target on new rows.

    A cut that just reaches it on the held-out rows overfits them, and fails on new ones half of the time. So by default
    each cell's truth is averaged with its calibrated probability, which was fitted on all the labels together, and the
    rate must clear the target by a margin that shrinks as the label's cells grow.

    Args:
        confidence: Go by the held-out counts alone, with a margin for the target to hold with about this chance. That
            assumes nothing of the probabilities, but needs far more rows. With 0 there is no margin.
    """

    measure: str
    confidence: float | None = None

    def __init__(self, target: PerLabel = 0.9, at_least_one: bool = False, confidence: float | None = None) -> None:
        super().__init__(at_least_one)
        require(confidence is None or 0 <= confidence < 1, "decision.confidence must lie in [0, 1)")
        self.target, self.confidence = target, confidence

    def check(self, names: list[str], option: str = "target") -> None:
        targets = for_each_label(self.target, names, option, 0.9)
        require(((targets > 0) & (targets <= 1)).all(), f"decision.{option} must lie in (0, 1]")

    def goals(self, names: list[str]) -> dict[str, np.ndarray]:
        return {self.measure: for_each_label(self.target, names, "target", 0.9)}

    @abstractmethod
    def best_entry(self, entries: "_Entries", targets: np.ndarray) -> np.ndarray:
        """Return for each label of `entries` the last one to predict, or -1. `targets` has a value for each entry."""

    def cuts(self, held_out: HeldOut) -> np.ndarray:
        targets = self.goals(held_out.labels.names)[self.measure]
        if self.confidence is not None:
            return self._counted_cuts(held_out, targets)
        cuts = np.full(len(targets), NEVER)
        for entries in _Entries.of(held_out):
            best = self.best_entry(entries, targets[entries.label])
            cuts[entries.label[entries.firsts]] = np.where(best >= 0, entries.cut[best], NEVER)
        # No probability is 1, so only counts can show such a target.
        return np.where(targets < 1, cuts, self._counted_cuts(held_out, targets)) if (targets == 1).any() else cuts

    def _counted_cuts(self, held_out: HeldOut, targets: np.ndarray) -> np.ndarray:
        found = Candidates.of(held_out.by_label())
        predicted, positives = found.predicted, found.positives[found.label]
        # The denominators of the rate that must reach the target, and of the other rate, which is maximised.
        constrained, maximised = (predicted, positives) if self.measure == "precision" else (positives, predicted)
        reached = assured_rate(found.hits, constrained, self.confidence) >= targets[found.label] - 1e-12
        best = found.best(np.where(reached, share(found.hits, maximised), -1))
        return np.where(reached[best], found.cut[best], self.fallback_cut(found))

    def fallback_cut(self, found: Candidates) -> np.ndarray | float:
        """Return the cut of a label that cannot reach the target."""
        return NEVER

    def learn(self, held_out: HeldOut) -> dict[str, Any]:
        cuts = self.constrained_cuts(held_out)
        if missed := never_predicted(cuts, held_out):
            names = listing(missed, 50)
            log.warning(f"these labels cannot reach the target {self.measure}, and are never predicted: {names}")
        return {"cuts": cuts}


class Precision(_Target):
    """For each label, the most recall at a precision of `target` or more."""

    measure = "precision"

    def best_entry(self, entries: "_Entries", targets: np.ndarray) -> np.ndarray:
        reaches = entries.hits / entries.predicted >= targets + _margin(targets, entries.predicted)
        places = np.where(reaches & entries.ends_a_tie & entries.adds_a_positive, np.arange(len(targets)), -1)
        return np.maximum.reduceat(places, entries.firsts)


class Recall(_Target):
    """For each label, the most precision at a recall of `target` or more.

    A label with too few positives for the `confidence` is cut below all of them.
    """

    measure = "recall"

    def best_entry(self, entries: "_Entries", targets: np.ndarray) -> np.ndarray:
        needed = np.minimum(targets + _margin(targets, entries.all_hits), 1 - _LEAST_MISSED * (1 - targets))
        is_last = np.append(np.diff(entries.label) != 0, True)
        reaches = is_last | (entries.ends_a_tie & (entries.hits >= needed * entries.all_hits))
        return np.minimum.reduceat(np.where(reaches, np.arange(len(targets)), len(targets)), entries.firsts)

    def fallback_cut(self, found: Candidates) -> np.ndarray:
        return np.where((found.positives > 0) & bool(self.confidence), found.cut[found.starts[1:] - 1], NEVER)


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
