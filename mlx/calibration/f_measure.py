"""Cuts that maximise an F-measure."""

from typing import Literal

import numpy as np
from scipy.special import expit

from mlx.calibration.cuts import Candidates, above_all, midpoint
from mlx.calibration.held_out import HeldOut
from mlx.calibration.rule import BROUGHT, CutRule
from mlx.errors import require
from mlx.metrics.sets import Counts, share


class BalancedF1(CutRule):
    """Cuts that serve macro-F1 and micro-F1 together.

    Lin and Lin, "On the Thresholding Strategy for Infrequent Labels in Multi-label Classification" (CIKM 2023):
    labels are visited from frequent to rare, and the i-th takes the cut with the greatest F1 / i + micro-F1, the
    micro counts including the labels before it. Departures: one search on all the held-out scores, where they
    average the cuts of three folds; and the two options, with which the paper's rule is 0 and 1.

    Args:
        smoothing: How far each cell's truth is replaced by its calibrated probability. A cut that is fitted to a
            handful of positives follows their luck; the probabilities have pooled what all labels know.
        macro_weight: Multiplies the label's own F1.
    """

    def __init__(self, smoothing: float = 0.9, macro_weight: float = 4.0, at_least_one: bool = False) -> None:
        super().__init__(at_least_one)
        require(0 <= smoothing <= 1, "decision.smoothing must lie in [0, 1]")
        require(macro_weight >= 0, "decision.macro_weight must not be negative")
        self.smoothing, self.macro_weight = smoothing, macro_weight

    def cuts(self, held_out: HeldOut) -> np.ndarray:
        positives, cuts = held_out.labels.positive_counts, np.zeros(len(held_out.labels.names), np.float32)
        hits, cells = 0.0, 1e-12  # Micro-F1 is 2 hits / cells, with cells = predicted + positives.
        for visited, label in enumerate(np.argsort(-positives, kind="stable"), start=1):
            scores, truth = held_out.column(label)
            if not len(scores):
                continue
            order = np.argsort(-scores)
            scores, positive = scores[order], truth[order] > 0
            # Entry k is for predicting the k highest.
            is_brought = scores == BROUGHT
            likely = np.where(is_brought, positive, expit(scores.astype(float)))
            own_hits = np.append(0, np.cumsum(self.smoothing * likely + (1 - self.smoothing) * positive))
            unlisted = positives[label] - positive.sum()
            own_cells = np.arange(len(own_hits)) + own_hits[-1] + unlisted
            merit = self.macro_weight * share(own_hits, own_cells) / visited + (hits + own_hits) / (cells + own_cells)
            merit[1:-1][scores[:-1] == scores[1:]] = -1
            merit[: is_brought.sum()] = -1
            best = np.argmax(merit >= merit.max() - 1e-12)
            cuts[label] = midpoint(scores[best - 1], scores.take(best, mode="clip")) if best else above_all(scores[0])
            hits, cells = hits + own_hits[best], cells + own_cells[best]
        is_measured = held_out.labels.known_counts > 0
        return np.where(is_measured, cuts, np.median(cuts[is_measured]))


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
        """[choices, labels]."""
        thirds = []
        for rows in np.array_split(np.arange(len(held_out.scores)), 3):
            ranks = held_out[rows].by_label()
            candidates = Candidates.of(ranks)
            best = candidates.best(f1 := candidates.f_beta())
            over_top = np.where(ranks.known > 0, np.nextafter(ranks.top.astype(np.float32), np.float32(np.inf)), 0)
            thirds.append(np.where(f1[best] > self.choices[:, None], candidates.cut[best], over_top))
        return np.mean(thirds, axis=0)
