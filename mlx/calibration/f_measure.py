"""Cuts that maximise an F-measure."""

from typing import Literal

import numpy as np

from mlx.calibration.cuts import Candidates
from mlx.calibration.held_out import HeldOut
from mlx.calibration.rule import CutRule
from mlx.errors import require


class BalancedF1(CutRule):
    """Cuts that serve macro-F1 and micro-F1 together.

    Lin and Lin, "On the Thresholding Strategy for Infrequent Labels in Multi-label Classification" (CIKM 2023):
    labels are visited from frequent to rare, and the i-th takes the cut with the greatest F1 / i + micro-F1, the
    micro counts including the labels before it. Departure: one search on all the held-out scores, where they
    average the cuts of three folds.
    """

    def cuts(self, held_out: HeldOut) -> np.ndarray:
        candidates = Candidates.of(held_out.by_label())
        own_f1, cuts = candidates.f_beta(), candidates.cut[candidates.starts[:-1]]
        hits, cells = 0, 0  # Micro-F1 is 2 hits / cells, with cells = predicted + positives.
        by_frequency = np.argsort(-candidates.positives, kind="stable")[: np.count_nonzero(candidates.positives)]
        for visited, label in enumerate(by_frequency, start=1):
            own = slice(*candidates.starts[label : label + 2])
            all_hits = hits + candidates.hits[own]
            all_cells = cells + candidates.predicted[own] + candidates.positives[label]
            best = np.argmax(own_f1[own] / visited + 2 * all_hits / all_cells)
            cuts[label], hits, cells = candidates.cut[own][best], all_hits[best], all_cells[best]
        return cuts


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
