"""From a head's scores to probabilities."""

from dataclasses import asdict, dataclass, replace
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from mlx.base.label_map import LabelMap
from mlx.calibration.ancestry import Ancestry
from mlx.calibration.held_out import HeldOut
from mlx.calibration.logistic import logistic_regressions
from mlx.calibration.scored import for_entries
from mlx.calibration.shortlist_curve import ShortlistCurve
from mlx.datasets.labels.hierarchy import Hierarchy
from mlx.metrics.ranking import average_precision

# How far a label's map is expected to stray from the shared one, as standard deviations of a Gaussian prior.
SLOPE_SPREAD = 0.15  # As a share of the shared slope.
OFFSET_SPREAD = 0.3  # In log-odds.
# How far frequency and spread may move the shared slope, as shares of it. One odd rare label must not set the trend.
_SLOPE_TREND_SPREADS = (0.05, 0.5)
_LEAST_SLOPE = 0.02  # In log-odds for one standard deviation of the scores. It keeps every map rising.
_LIFTS = (0.5, 0.0, 1.0)
_SHARED_CELLS = 1_000_000
_HIERARCHIES = ("hierarchy", "first_hierarchy")
NEXT_TO_NEVER = -20.0  # In log-odds.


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
        curve: For shortlists, the map that takes the place of the labels' own.
        added: The labels that were learned after the others. They skip the curve, and no parent caps them, since none
            was trained to cover them.
        first_hierarchy: That of the members' training, if their labels have other parents now. `lift` follows it, and
            then the present parents are raised.
    """

    slope: np.ndarray
    offset: np.ndarray
    distribution: bool = False
    hierarchy: Hierarchy | None = None
    lift: float = 0.0
    curve: ShortlistCurve | None = None
    added: tuple[int, ...] = ()
    first_hierarchy: Hierarchy | None = None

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
            ones = np.ones(len(held_out.labels.names), np.float32)
            return cls(ones, 0 * ones, curve=ShortlistCurve.fit(held_out))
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
        shared = logistic_regressions(*cells, as_they_are, firmness)[0]
        slope = (for_slope @ shared[:3]).clamp(min=_LEAST_SLOPE)
        centres = torch.stack([slope, for_offset @ shared[3:]], dim=1)
        precision = torch.stack([(SLOPE_SPREAD * slope) ** -2, one * OFFSET_SPREAD**-2], dim=1)

        maps = torch.empty_like(centres)
        for labels in torch.arange(len(centres)).split(max(1, _SHARED_CELLS // len(scores))):
            columns = scores.T[labels]
            terms = torch.stack([columns, torch.ones_like(columns)], dim=-1)
            maps[labels] = logistic_regressions(
                terms, truth.T[labels], known.T[labels], centres[labels], precision[labels]
            )
        slopes = maps[:, 0].clamp(min=_LEAST_SLOPE) / spread
        return cls(slopes.numpy(), (maps[:, 1] - slopes * means).numpy())

    def __call__(self, scores: Tensor, columns: Tensor | None = None) -> Tensor:
        """Scores -> log-odds, both as in `Scored`."""
        is_added = for_entries(np.isin(np.arange(len(self.slope)), self.added), scores, columns) if self.added else None
        scores = self.curve(scores, is_added) if self.curve else scores
        logits = scores * for_entries(self.slope, scores, columns) + for_entries(self.offset, scores, columns)
        if self.hierarchy:
            logits = self._consistent(logits, self.hierarchy, columns, is_added)
        if not self.distribution:
            return logits
        log_shares = logits.log_softmax(dim=1)
        return log_shares - (1 - log_shares.exp()).clamp(min=1e-7).log()

    def _consistent(
        self, logits: Tensor, hierarchy: Hierarchy, columns: Tensor | None, is_added: Tensor | None
    ) -> Tensor:
        ancestry = Ancestry(hierarchy, logits, columns)
        if ancestry.orphans is not None:
            logits = logits.where(~ancestry.orphans, logits.clamp(max=NEXT_TO_NEVER))
        first = Ancestry(self.first_hierarchy, logits, columns) if self.first_hierarchy else ancestry
        capped = first.capped(logits) if self.lift < 1 else logits
        mixed = (1 - self.lift) * capped + self.lift * (first.raised(logits) if self.lift else logits)
        if is_added is None and first is ancestry:
            return mixed
        return ancestry.raised(mixed if is_added is None else logits.where(is_added, mixed))

    def within(self, hierarchy: Hierarchy | None, held_out: HeldOut) -> Self:
        """Return it for a hierarchy, with the `lift` that ranks all the held-out cells best."""

        def merit(candidate: Calibration) -> float:
            return float(average_precision(candidate.applied(held_out).cells.pooled())[0])

        return max((replace(self, hierarchy=hierarchy, lift=lift) for lift in _LIFTS), key=merit) if hierarchy else self

    def with_maps(self, columns: np.ndarray, slope: Any, offset: Any) -> Self:
        """Return a copy in which these labels have the given slopes and offsets."""
        copy = replace(self, slope=self.slope.copy(), offset=self.offset.copy())
        copy.slope[columns], copy.offset[columns] = slope, offset
        return copy

    def remap(self, label_map: LabelMap, labels: int) -> Self:
        """Return it for another list of so many labels. The scores of the new ones are taken for log-odds."""
        slope, offset = label_map.remapped(self.slope, labels, 1), label_map.remapped(self.offset, labels, 0)
        return replace(self, slope=slope, offset=offset)

    def applied(self, held_out: HeldOut) -> HeldOut:
        scores, _, columns = held_out.scored.tensors()
        return held_out.with_scores(self(scores, columns).numpy())

    def state(self) -> dict[str, Any]:
        state = {"slope": self.slope.tolist(), "offset": self.offset.tolist(), "distribution": self.distribution}
        if self.hierarchy:
            state["lift"] = self.lift
        for name in _HIERARCHIES:
            if hierarchy := getattr(self, name):
                state[name] = [hierarchy.parents.tolist(), hierarchy.levels.tolist()]
        if self.added:
            state["added"] = list(self.added)
        return state | ({"curve": asdict(self.curve)} if self.curve else {})

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> Self:
        slope, offset = (np.array(state[name], np.float32) for name in ("slope", "offset"))
        hierarchy, first = (Hierarchy(*map(np.array, state[name])) if name in state else None for name in _HIERARCHIES)
        curve = ShortlistCurve(**state["curve"]) if "curve" in state else None
        added = tuple(state.get("added", ()))
        return cls(slope, offset, state["distribution"], hierarchy, state.get("lift", 0.0), curve, added, first)
