"""Rules that choose a cut for each row. Labels with equal scores are taken or left together."""

from functools import cache
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from mlx.base.errors import require
from mlx.calibration.held_out import HeldOut
from mlx.calibration.rule import NEVER, Rule


@cache
def _quadrature(largest_set: int) -> tuple[np.ndarray, np.ndarray]:
    """Gauss-Legendre nodes and weights on [0, 1]. With n nodes it is exact up to degree 2n - 1."""
    nodes, weights = np.polynomial.legendre.leggauss(largest_set + 1)
    return ((nodes + 1) / 2).astype(np.float32), (weights / 2).astype(np.float32)


def _highest(logits: Tensor, ordered: Tensor, counts: Tensor) -> Tensor:
    """Mark each row's `counts` [rows, 1] highest labels, given its `ordered` highest logits."""
    return logits >= F.pad(ordered, (1, 0), value=NEVER).gather(1, counts)


class TopK(Rule):
    """The `k` likeliest labels."""

    def __init__(self, k: int = 3) -> None:
        super().__init__()
        require(k > 0, "decision.k must be positive")
        self.k = k

    def decide(self, logits: Tensor, sets: Tensor | None) -> Tensor:
        return logits >= logits.topk(min(self.k, logits.shape[1])).values[:, -1:]


class Count(Rule):
    """As many of the likeliest labels as a regression on the sum of the probabilities predicts.

    After MetaLabeler (Tang, Rajan and Narayanan, WWW 2009), which classifies the count instead.
    """

    needs_all_scores = True

    def learn(self, held_out: HeldOut) -> dict[str, Any]:
        known = ~np.isnan(held_out.truth)
        expected = (torch.from_numpy(held_out.scores).sigmoid().numpy() * known).sum(axis=1)
        terms = np.column_stack([expected, known.mean(axis=1)])
        return {"weights": np.linalg.lstsq(terms, (held_out.truth > 0).sum(axis=1))[0]}

    def decide(self, logits: Tensor, sets: Tensor | None) -> Tensor:
        slope, offset = self.learned["weights"].tolist()
        counts = (slope * logits.sigmoid().sum(dim=1, keepdim=True) + offset).round().clamp(0, logits.shape[1])
        return _highest(logits, logits.topk(logits.shape[1]).values, counts.long())


class Stacked(Rule):
    """A cut t(x) that is linear in the row's log-odds: Elisseeff and Weston (NIPS 2001).

    The target for a held-out row is the middle of the highest gap with the fewest errors, or 1 beyond its scores.
    Departure: a `ridge` penalty on the weights.
    """

    needs_all_scores = True

    def __init__(self, ridge: float = 10.0, at_least_one: bool = False) -> None:
        super().__init__(at_least_one)
        require(ridge >= 0, "decision.ridge must not be negative")
        self.ridge = ridge

    def learn(self, held_out: HeldOut) -> dict[str, Any]:
        rows = ~np.isnan(held_out.truth).all(axis=1)
        scores = held_out.scores[rows].astype(float)
        targets, centred = best_row_cuts(held_out.truth[rows], scores), scores - scores.mean(axis=0)
        weights = np.linalg.lstsq(centred.T @ centred + self.ridge * np.eye(scores.shape[1]), centred.T @ targets)[0]
        return {"weights": weights, "offset": [targets.mean() - scores.mean(axis=0) @ weights]}

    def decide(self, logits: Tensor, sets: Tensor | None) -> Tensor:
        weights, offset = (torch.as_tensor(self.learned[name], device=logits.device) for name in ("weights", "offset"))
        return logits > logits @ weights[:, None] + offset


def best_row_cuts(truth: np.ndarray, scores: np.ndarray) -> np.ndarray:
    """Return [rows] the cut that makes the fewest errors in each row. Every row must have a known cell."""
    scores = np.where(np.isnan(truth), np.nan, scores)
    order = np.argsort(-scores, axis=1)
    ordered, signs = (np.take_along_axis(part, order, axis=1) for part in (scores, np.where(truth > 0, 1, -1)))
    above, below = (np.pad(ordered, [(0, 0), side], constant_values=np.nan) for side in [(1, 0), (0, 1)])
    cuts = (np.where(np.isnan(above), below + 2, above) + np.where(np.isnan(below), above - 2, below)) / 2
    gain = np.where((above == below) | np.isnan(cuts), -np.inf, np.pad(signs.cumsum(axis=1), [(0, 0), (1, 0)]))
    return cuts[np.arange(len(cuts)), gain.argmax(axis=1)]


class ExampleF1(Rule):
    """The set with the best expected F1 for its row, taking the labels as independent given the input.

    That set is the k likeliest for some k (Lewis, SIGIR 1995). With S the number of true labels other than j, it is
    worth 2 sum_j p_j E[1 / (k + 1 + S)], and E[1 / (k + 1 + S)] is the integral of t^k E[t^S] over [0, 1]. That is
    exact for up to 100 labels; the less likely ones beyond those count toward S as a Poisson variable.

    Args:
        reward_empty: Score an empty prediction for an empty row 1, as the `example_f1` metric does, and not 0.
    """

    constants = {"largest_set": 100}

    def __init__(self, reward_empty: bool = True) -> None:
        super().__init__()
        self.reward_empty = reward_empty

    def decide(self, logits: Tensor, sets: Tensor | None) -> Tensor:
        quadrature = _quadrature(self.constants["largest_set"])
        nodes, weights = (torch.as_tensor(array, device=logits.device) for array in quadrature)
        ordered = logits.topk(min(len(nodes) - 1, logits.shape[1])).values
        top = ordered.sigmoid()
        rest = (logits.sigmoid().sum(dim=1) - top.sum(dim=1))[:, None, None]
        factors = 1 - top[..., None] * (1 - nodes)  # [rows, labels, nodes]: each label's E[t^y].
        log_all = factors.log().sum(dim=1, keepdim=True) - rest * (1 - nodes)
        sizes = torch.arange(1, top.shape[1] + 1, device=logits.device)[:, None]
        worth = 2 * ((top[..., None] / factors).cumsum(dim=1) * (log_all + sizes * nodes.log()).exp()) @ weights
        divides_a_tie = ordered == F.pad(ordered[:, 1:], (0, 1), value=-NEVER)
        empty = F.logsigmoid(-logits).sum(dim=1, keepdim=True).exp() * (1.0 if self.reward_empty else 0.0)
        counts = torch.cat([empty, worth.masked_fill(divides_a_tie, -1)], dim=1).argmax(dim=1, keepdim=True)
        return _highest(logits, ordered, counts)
