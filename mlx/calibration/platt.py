"""From a head's scores to probabilities."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from mlx.calibration.held_out import HeldOut
from mlx.calibration.scored import Scored, for_entries
from mlx.datasets import Labels
from mlx.datasets.hierarchy import Hierarchy
from mlx.metrics.ranking import average_precision

# How far a label's map is expected to stray from the shared one, as standard deviations of a Gaussian prior.
SLOPE_SPREAD = 0.15  # As a share of the shared slope.
OFFSET_SPREAD = 0.3  # In log-odds.
# How far frequency and spread may move the shared slope, as shares of it. One odd rare label must not set the trend.
_SLOPE_TREND_SPREADS = (0.05, 0.5)
_LEAST_SLOPE = 0.02  # In log-odds for one standard deviation of the scores. It keeps every map rising.
_LIFTS = (0.5, 0.0, 1.0)
_SHARED_CELLS = 1_000_000


@dataclass(frozen=True)
class Calibration:
    """Log-odds = slope * score + offset for each label, with every slope positive.

    Platt, "Probabilistic Outputs for Support Vector Machines" (1999). Departure: in place of his smoothed targets,
    each label's map has a prior centred on one map that all labels share, so a rare label stays close to that.
    The shared map also sees the label's frequency, which heads that rebalance have forgotten, and the mean and spread
    of its scores: a rare label's scores barely move, so they need a steeper map.
    A label without a known cell gets the shared map of a typical label.

    Attributes:
        hierarchy: No child's log-odds then exceed a parent's.
        lift: How that is brought about: from 0, which caps the children, to 1, which raises the parents.
        centring: The scores of a shortlist first lose this multiple of their mean. A row whose candidates all score
            low has labels nevertheless.
    """

    slope: np.ndarray
    offset: np.ndarray
    distribution: bool = False
    hierarchy: Hierarchy | None = None
    lift: float = 0.0
    centring: float = 0.0

    @classmethod
    def fit(cls, held_out: HeldOut, distribution: bool = False) -> Self:
        """With `distribution`, the probabilities are a softmax over the labels, of which only the slope is fitted."""
        if distribution:
            slope = max(
                2 ** np.linspace(-2, 2, 17),
                key=lambda a: held_out.with_scores(a * held_out.scores).validation_metrics(True)[1],
            )
            labels = len(held_out.labels.names)
            return cls(np.full(labels, slope, np.float32), np.zeros(labels, np.float32), True)
        if held_out.scored.is_shortlist:  # One map for all labels, which keeps each shortlist the right one.
            column = Labels.from_matrix(["all"], held_out.truth.reshape(-1, 1))
            centring = _centring(held_out)
            centred = held_out.scores - centring * held_out.scores.mean(axis=1, keepdims=True)
            shared_map = cls.fit(HeldOut(Scored(centred.reshape(-1, 1)), column))
            labels = len(held_out.labels.names)
            return cls(shared_map.slope.repeat(labels), shared_map.offset.repeat(labels), centring=centring)
        scores, truth = torch.from_numpy(held_out.scores), torch.from_numpy(held_out.truth)
        # A label's only positive may have been scored by a model that saw none, which says nothing of the final one.
        known, truth = ~truth.isnan() & torch.from_numpy(held_out.labels.positive_counts != 1), truth.nan_to_num(0.0)
        means = scores.mean(dim=0)
        spread = (scores - means).std(correction=0).item() or 1.0
        scores = (scores - means) / spread
        frequency = torch.from_numpy(held_out.labels.priors()).logit().float()
        is_measured = torch.from_numpy(held_out.labels.known_counts > 0)
        frequency = frequency.where(is_measured, frequency[is_measured].median())
        frequency -= frequency.mean()
        height = means.where(is_measured, means[is_measured].median())
        one, own_spread = torch.ones_like(means), scores.std(dim=0, correction=0)
        for_slope = torch.stack([one, frequency, 1 / own_spread.clamp(min=0.1) - 1], dim=1)
        for_offset = torch.stack([one, (height - height.mean()) / spread, frequency, own_spread - 1], dim=1)

        rows = torch.randperm(len(scores), generator=torch.Generator().manual_seed(0))
        rows = rows[: max(_SHARED_CELLS // scores.shape[1], 100)]
        terms = torch.cat([scores[rows, :, None] * for_slope, for_offset.expand(len(rows), -1, -1)], dim=2)
        # Lacking evidence, the scores are taken for the log-odds that most heads mean them to be.
        as_they_are = torch.tensor([[spread, 0.0, 0.0, height.mean(), spread, 0.0, 0.0]])
        cells = (terms.flatten(0, 1)[None], truth[rows].view(1, -1), known[rows].view(1, -1))
        firmness = torch.full_like(as_they_are, 0.1)
        firmness[0, 1:3] = (torch.tensor(_SLOPE_TREND_SPREADS) * spread) ** -2
        shared = _logistic(*cells, as_they_are, firmness)[0]
        slope = (for_slope @ shared[:3]).clamp(min=_LEAST_SLOPE)
        centres = torch.stack([slope, for_offset @ shared[3:]], dim=1)
        precision = torch.stack([(SLOPE_SPREAD * slope) ** -2, one * OFFSET_SPREAD**-2], dim=1)

        own = torch.empty_like(centres)
        for labels in torch.arange(len(centres)).split(max(1, _SHARED_CELLS // len(scores))):
            columns = scores.T[labels]
            terms = torch.stack([columns, torch.ones_like(columns)], dim=-1)
            own[labels] = _logistic(terms, truth.T[labels], known.T[labels], centres[labels], precision[labels])
        slopes = own[:, 0].clamp(min=_LEAST_SLOPE) / spread
        return cls(slopes.numpy(), (own[:, 1] - slopes * means).numpy())

    def __call__(self, scores: Tensor, columns: Tensor | None = None) -> Tensor:
        """Scores -> log-odds, both as in `Scored`."""
        scores = scores - self.centring * scores.mean(dim=1, keepdim=True) if self.centring else scores
        logits = scores * for_entries(self.slope, scores, columns) + for_entries(self.offset, scores, columns)
        logits = self._consistent(logits, self.hierarchy) if self.hierarchy else logits
        if not self.distribution:
            return logits
        log_shares = logits.log_softmax(dim=1)
        return log_shares - (1 - log_shares.exp()).clamp(min=1e-7).log()

    def _consistent(self, logits: Tensor, hierarchy: Hierarchy) -> Tensor:
        capped = raised = logits
        for parents in hierarchy.steps:
            places = torch.as_tensor(parents, device=logits.device).expand(logits.shape[0], -1)
            capped = capped.minimum(capped.gather(1, places)) if self.lift < 1 else capped
            raised = raised.scatter_reduce(1, places, raised, "amax") if self.lift else raised
        return (1 - self.lift) * capped + self.lift * raised

    def within(self, hierarchy: Hierarchy | None, held_out: HeldOut) -> Self:
        """Return it for a hierarchy, with the `lift` that ranks all the held-out cells best."""

        def merit(own: Calibration) -> float:
            return float(average_precision(own.applied(held_out).cells.pooled())[0])

        return max((replace(self, hierarchy=hierarchy, lift=lift) for lift in _LIFTS), key=merit) if hierarchy else self

    def with_maps(self, columns: np.ndarray, slope: Any, offset: Any) -> Self:
        """Return a copy in which these labels have the given slopes and offsets."""
        copy = replace(self, slope=self.slope.copy(), offset=self.offset.copy())
        copy.slope[columns], copy.offset[columns] = slope, offset
        return copy

    def applied(self, held_out: HeldOut) -> HeldOut:
        scores, _, columns = held_out.scored.tensors()
        return held_out.with_scores(self(scores, columns).numpy())

    def state(self) -> dict[str, Any]:
        state = {"slope": self.slope.tolist(), "offset": self.offset.tolist(), "distribution": self.distribution}
        if self.hierarchy:
            state["hierarchy"] = [self.hierarchy.parents.tolist(), self.hierarchy.levels.tolist()]
            state["lift"] = self.lift
        return state | ({"centring": self.centring} if self.centring else {})

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> Self:
        slope, offset = (np.array(state[name], np.float32) for name in ("slope", "offset"))
        hierarchy = Hierarchy(*map(np.array, state["hierarchy"])) if "hierarchy" in state else None
        return cls(slope, offset, state["distribution"], hierarchy, state.get("lift", 0.0), state.get("centring", 0.0))


def _centring(held_out: HeldOut) -> float:
    """From 0 to 1, by a logistic regression on each listed score and on the mean of its row."""
    step = -(-held_out.scores.size // _SHARED_CELLS)
    scores, truth = torch.from_numpy(held_out.scores[::step]), torch.from_numpy(held_out.truth[::step]).reshape(1, -1)
    scores = (scores - scores.mean()) / (scores.std(correction=0).item() or 1.0)
    terms = torch.stack([scores, scores.mean(dim=1, keepdim=True).expand_as(scores), torch.ones_like(scores)], dim=2)
    prior = torch.tensor([[1.0, 0.0, 0.0]]), torch.tensor([[0.1, 1.0, 0.1]])
    own, of_mean, _ = _logistic(terms.view(1, -1, 3), truth.nan_to_num(0.0), ~truth.isnan(), *prior)[0]
    return float((-of_mean / own.clamp(min=_LEAST_SLOPE)).clamp(0, 1))


def _logistic(terms: Tensor, truth: Tensor, known: Tensor, centre: Tensor, precision: Tensor) -> Tensor:
    """Many logistic regressions with Gaussian priors, by Newton's method with step halving.

    Args:
        terms: [problems, cells, weights].
        truth, known: [problems, cells].
        centre, precision: The priors, broadcastable to [problems, weights].
    """
    terms, truth, known, centre, precision = (part.double() for part in (terms, truth, known, centre, precision))

    def evaluated(weights: Tensor) -> tuple[Tensor, Tensor]:
        logits = (terms @ weights[..., None])[..., 0]
        misfit = ((F.softplus(logits) - truth * logits) * known).sum(1)
        return misfit + (precision * (weights - centre) ** 2).sum(1) / 2, logits

    weights = centre.clone()
    cost, logits = evaluated(weights)
    for _ in range(50):
        probability = logits.sigmoid()
        gradient = (((probability - truth) * known)[:, None] @ terms)[:, 0] + precision * (weights - centre)
        hessian = (terms * (probability * (1 - probability) * known)[..., None]).mT @ terms + precision.diag_embed()
        step = torch.linalg.solve(hessian, gradient)
        if step.abs().max() < 1e-4:
            break
        for _ in range(30):
            new_cost, logits = evaluated(weights - step)
            if not (worse := new_cost > cost + 1e-9).any():
                break
            step[worse] /= 2
        weights, cost = weights - step, new_cost
    return weights.float()
