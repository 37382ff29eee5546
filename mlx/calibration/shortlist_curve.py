"""From the scores of a shortlist to log-odds, by one curve for all labels."""

from dataclasses import dataclass, replace
from typing import Self

import torch
from torch import Tensor
from torch.nn import functional as F

from mlx.calibration.held_out import HeldOut
from mlx.calibration.logistic import logistic_regressions

_MOST_CELLS = 1_000_000
_KNEE = -3.5  # In log-odds. Held-out rows were fitted about as well from -5 to -2.
_LEAST_SLOPE, _MOST_BEND = 0.02, 0.9  # They keep the curve rising.


@dataclass(frozen=True)
class ShortlistCurve:
    """slope * (z - bend * softplus(z)) + offset, where z = scale * (score - centring * the row's mean) + shift.

    The centring is there because a row whose candidates all score low has labels nevertheless. The bend is there
    because a straight line, fitted mostly to unlikely labels, is too sure of the likely ones. Neither changes the
    order of a row's labels.
    """

    centring: float = 0.0
    scale: float = 1.0
    shift: float = 0.0
    bend: float = 0.0
    slope: float = 1.0
    offset: float = 0.0

    @classmethod
    def fit(cls, held_out: HeldOut) -> Self:
        step = -(-held_out.scores.size // _MOST_CELLS)
        scores, truth = torch.from_numpy(held_out.scores[::step]), torch.from_numpy(held_out.truth[::step])
        mean, spread = scores.mean().item(), scores.std(correction=0).item() or 1.0
        standard = (scores - mean) / spread
        slope, centring, offset = _line_less_a_term(truth, standard, standard.mean(dim=1, keepdim=True), 1.0)
        line = cls(centring, slope / spread, offset - slope / spread * mean * (1 - centring) - _KNEE)
        straight = line(scores)
        bent = replace(line, bend=_line_less_a_term(truth, straight, F.softplus(straight), _MOST_BEND)[1])
        slope, _, offset = _line_less_a_term(truth, bent(scores), torch.zeros(1), 0.0)
        return replace(bent, slope=slope, offset=offset)

    def __call__(self, scores: Tensor, skipped: Tensor | None = None) -> Tensor:
        """All are [rows, listed]. The `skipped` entries stay as they are, and do not count in the row's mean."""
        if skipped is None:
            return self._bent(scores, scores.mean(dim=1, keepdim=True))
        mean = scores.masked_fill(skipped, 0).sum(dim=1, keepdim=True) / (~skipped).sum(dim=1, keepdim=True)
        return scores.where(skipped, self._bent(scores, mean))

    def _bent(self, scores: Tensor, row_mean: Tensor) -> Tensor:
        line = self.scale * (scores - self.centring * row_mean) + self.shift
        return self.slope * (line - self.bend * F.softplus(line)) + self.offset


def _line_less_a_term(truth: Tensor, scores: Tensor, term: Tensor, most: float) -> tuple[float, float, float]:
    """Fit log-odds = slope * (scores - share * term) + offset, and hold the share between 0 and `most`."""
    terms = torch.stack([scores, -term.expand_as(scores), torch.ones_like(scores)], dim=2).view(1, -1, 3)
    cells, prior = truth.reshape(1, -1), (torch.tensor([[1.0, 0.0, 0.0]]), torch.tensor([[0.1, 1.0, 0.1]]))
    slope, of_term, offset = logistic_regressions(terms, cells.nan_to_num(0.0), ~cells.isnan(), *prior)[0].tolist()
    slope = max(slope, _LEAST_SLOPE)
    return slope, min(max(of_term / slope, 0.0), most), offset
