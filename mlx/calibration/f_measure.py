"""Cuts that maximise an F-measure."""

from typing import Literal

import numpy as np
from scipy.special import expit

from mlx.base.errors import require
from mlx.calibration.cuts import Candidates, above_all, midpoint, ranked_entries
from mlx.calibration.held_out import HeldOut
from mlx.calibration.rule import BROUGHT, CutRule
from mlx.metrics.sets import Counts, share

_SHRINKAGE_POSITIVES = 5  # With this many held-out positives, a label's cut is drawn halfway to the shared cut.


class BalancedF1(CutRule):
    """Cuts that serve macro-F1 and micro-F1 together.

    Lin and Lin, "On the Thresholding Strategy for Infrequent Labels in Multi-label Classification" (CIKM 2023):
    labels are visited from frequent to rare, and the i-th takes the cut with the greatest F1 / i + micro-F1, the
    micro counts including the labels before it. Departures: one search on all the held-out scores, where they
    average the cuts of three folds; and the two options, with which the paper's rule is 0 and 1. On shortlists,
    where most labels have one held-out positive or none, each cut is also drawn toward the one of `MicroF1`.

    Args:
        smoothing: How far each cell's truth is replaced by its calibrated probability. A cut that is fitted to a
            handful of positives overfits them, whereas the calibration was fitted on all the labels together.
        macro_weight: Multiplies the label's own F1.
    """

    def __init__(self, smoothing: float = 0.9, macro_weight: float = 4.0, at_least_one: bool = False) -> None:
        super().__init__(at_least_one)
        require(0 <= smoothing <= 1, "decision.smoothing must lie in [0, 1]")
        require(macro_weight >= 0, "decision.macro_weight must not be negative")
        self.smoothing, self.macro_weight = smoothing, macro_weight

    def cuts(self, held_out: HeldOut) -> np.ndarray:
        positives, cuts = held_out.labels.positive_counts, np.zeros(len(held_out.labels.names), np.float32)
        order, before = np.argsort(-positives, kind="stable"), np.array([0.0, 1e-12])
        for turns, starts, scores, positive in ranked_entries(held_out, order):
            labels = order[turns]
            cuts[labels], before = self._cuts_in_turn(turns, starts, scores, positive, positives[labels], before)
        if held_out.scored.is_shortlist:
            shared = MicroF1().cuts(held_out)
            return shared + (cuts - shared) * positives / (positives + _SHRINKAGE_POSITIVES)
        is_measured = held_out.labels.known_counts > 0
        return np.where(is_measured, cuts, np.median(cuts[is_measured]))

    def _cuts_in_turn(
        self,
        turns: np.ndarray,
        starts: np.ndarray,
        scores: np.ndarray,
        positive: np.ndarray,
        positives: np.ndarray,
        before: np.ndarray,
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the cuts of a run of labels from `ranked_entries`, and the micro counts after them.

        Micro-F1 is 2 hits / cells, with cells = predicted + positives; `before` has both for the earlier labels. Each
        label's cut depends on those before it, so all are chosen at once and again until none changes. That is the
        result of going one by one, and takes a few rounds.
        """
        firsts, sizes = starts[:-1], np.diff(starts)
        label = np.repeat(np.arange(len(turns)), sizes)
        is_brought, is_last = scores == BROUGHT, np.append(np.diff(label) > 0, True)
        likely = np.where(is_brought, positive, expit(scores.astype(float)))
        hits = np.append(0, np.cumsum(self.smoothing * likely + (1 - self.smoothing) * positive))
        # An entry stands for predicting it and those above it. Predicting nothing has no entry.
        hits = hits[1:] - hits[firsts][label]
        least_cells = hits[is_last] + positives - np.add.reduceat(positive, firsts, dtype=int)
        cells = np.arange(len(label)) - firsts[label] + 1 + least_cells[label]
        lower = np.where(is_last, scores, np.roll(scores, -1))
        macro_merit = self.macro_weight * hits / cells / (turns[label] + 1)
        macro_merit[(scores == lower) & ~is_last] = -np.inf

        earlier = np.tile(before, (len(turns), 1))
        while True:
            merit = macro_merit + (earlier[label, 0] + hits) / (earlier[label, 1] + cells)
            most = np.maximum.reduceat(merit, firsts) - 1e-12
            best = np.minimum.reduceat(np.where(merit >= most[label], np.arange(len(label)), len(label)), firsts)
            predicts = is_brought[firsts] | (earlier[:, 0] / (earlier[:, 1] + least_cells) < most)
            counts = np.column_stack([hits[best] * predicts, np.where(predicts, cells[best], least_cells)])
            totals = np.cumsum(np.vstack([before, counts]), axis=0)
            if np.array_equal(totals[:-1], earlier):
                return np.where(predicts, midpoint(scores[best], lower[best]), above_all(scores[firsts])), totals[-1]
            earlier = totals[:-1]


class F1(CutRule):
    """Each label's own best F-beta cut, as in COCOA. It favours macro-F1, and can cost much micro-F1.

    Args:
        beta: Recall counts this many times as much as precision.
        rows: "train" fits on the training rows' own scores, as Zhang et al. (IJCAI 2015) do; a strong model
            overfits those.
    """

    def __init__(
        self, beta: float = 1.0, rows: Literal["held_out", "train"] = "held_out", at_least_one: bool = False
    ) -> None:
        super().__init__(at_least_one)
        require(beta > 0, "decision.beta must be positive")
        self.beta, self.fits_on_training_rows = beta, rows == "train"

    def cuts(self, held_out: HeldOut) -> np.ndarray:
        candidates = Candidates.of(held_out.by_label())
        return candidates.cut[candidates.best(candidates.f_beta(self.beta))]


class MicroF1(CutRule):
    """One cut on the calibrated probability for all labels, with the best micro-F1."""

    def cuts(self, held_out: HeldOut) -> np.ndarray:
        candidates = Candidates.of(held_out.cells.pooled())
        return np.repeat(candidates.cut[candidates.best(candidates.f_beta())], len(held_out.labels.names))


class ScutFbr(CutRule):
    """SCutFBR.1: Yang (SIGIR 2001), as in Fan and Lin, "A Study on Threshold Selection" (2007).

    In each third of the rows a label takes its best F1 cut, or a cut above every score if that F1 is at most `fbr`;
    the three are averaged. Departure: the thirds divide the held-out scores, and nothing is retrained.

    Args:
        fbr: By default each label picks one of 0.1 to 0.8 by an outer three-fold loop.
    """

    needs_all_scores = True

    def __init__(self, fbr: float | None = None, at_least_one: bool = False) -> None:
        super().__init__(at_least_one)
        require(fbr is None or 0 <= fbr <= 1, "decision.fbr must lie in [0, 1]")
        self.choices = np.arange(1, 9) / 10 if fbr is None else np.array([fbr])

    def cuts(self, held_out: HeldOut) -> np.ndarray:
        rows = np.random.default_rng(0).permutation(len(held_out.scores))
        require(len(rows) >= 9, "decision=scut_fbr needs at least 9 held-out rows")
        counts = np.zeros((2, len(self.choices), held_out.scores.shape[1]))
        for part in np.array_split(np.arange(len(rows)), 3):
            judged = held_out[rows[part]]
            for choice, cuts in enumerate(self._averaged_cuts(held_out[np.delete(rows, part)])):
                found = Counts.along(0, judged.truth, judged.scores >= cuts)
                counts[:, choice] += 2 * found.hits, found.predicted + found.positives
        return np.take_along_axis(self._averaged_cuts(held_out[rows]), share(*counts).argmax(axis=0)[None], axis=0)[0]

    def _averaged_cuts(self, held_out: HeldOut) -> np.ndarray:
        """Return [choices of fbr, labels] the mean of the cuts that each third of the rows gives."""
        thirds = []
        for rows in np.array_split(np.arange(len(held_out.scores)), 3):
            ranks = held_out[rows].by_label()
            candidates = Candidates.of(ranks)
            best = candidates.best(f1 := candidates.f_beta())
            over_top = np.where(ranks.known > 0, np.nextafter(ranks.top.astype(np.float32), np.float32(np.inf)), 0)
            thirds.append(np.where(f1[best] > self.choices[:, None], candidates.cut[best], over_top))
        return np.mean(thirds, axis=0)
