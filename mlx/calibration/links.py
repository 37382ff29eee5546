"""How a row's given labels move the log-odds of its others."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from mlx.base.label_map import LabelMap
from mlx.calibration.held_out import HeldOut
from mlx.datasets import Labels
from mlx.datasets.labels.hierarchy import Hierarchy

MOST_LINKED = 400  # The commonest labels. Rarer ones have too few rows to show what goes with them.
_ROUNDS, _DAMPING = 2, 0.7
_TRENDS = 6
_SHARE_OF_TICKS = 0.35
_ROWS_OF_A_STEP, _STEPS, _ROWS_FOR_A_STEP, _RATE = 256, (12, 120), 6, 0.12
_LABELS_AT_FULL_RATE = 60
_MOST_ROWS = _ROWS_OF_A_STEP * _STEPS[1]
# The standard deviations of Gaussian priors, in log-odds.
_PAIR_SPREAD, _PAIR_SPREAD_OF_LABELS_ALONE, _OFFSET_SPREAD = 2.0, 3.0, 0.3


@dataclass(frozen=True)
class LabelLinks:
    """A pairwise model of the labels around a model's own probabilities, solved by mean-field rounds.

    A given label's surprise, which is its value less its probability, pulls on the others by `pairs`. What they then
    gain or lose pulls in turn. The weights are fitted to predict randomly hidden cells from the rest.

    A row with only positives given counts as being ticked: its other labels are a little less likely for having been
    passed over. `trends` and `tick_offsets` allow for that, and for how much of the row is given.

    Attributes:
        labels: [linked] their columns.
        pairs: [linked, linked], symmetric.
        mix: For a head that uses given labels itself, [rows without and with ticks, 2] the weights of this shift and
            of the head's.
    """

    labels: Tensor
    pairs: Tensor
    trends: Tensor
    tick_offsets: Tensor
    mix: Tensor | None = None

    @classmethod
    def fit(cls, held_out: HeldOut, others: Labels | None = None, seed: int = 0) -> Self | None:
        """Learn from calibrated log-odds. Return None for shortlists, and where there is nothing to link.

        Args:
            others: The labels of rows that have no held-out score. The pairs start from what these show alone.
        """
        counts = held_out.labels.positive_counts + (others.positive_counts if others else 0)
        linked = np.sort(np.argsort(-counts, kind="stable")[: min(MOST_LINKED, np.count_nonzero(counts))])
        if held_out.scored.is_shortlist or len(linked) < 2 or not len(held_out.scores):
            return None
        random, start = torch.Generator().manual_seed(seed), None
        if others and len(others) > len(held_out.scores):
            priors = torch.from_numpy(others.priors()[linked]).float().logit().expand(len(others), -1)
            start = _fitted(linked, priors, others, _PAIR_SPREAD_OF_LABELS_ALONE, _RATE, None, random).pairs
        logits, spread = torch.from_numpy(held_out.scores[:, linked]), _PAIR_SPREAD / (1 if start is None else 2)
        # With many labels, most pairs get a gradient only now and then, and a high rate would leave noise in them.
        rate = _RATE * min(1, _LABELS_AT_FULL_RATE / len(linked)) ** 0.5
        return cls(**vars(_fitted(linked, logits, held_out.labels, spread, rate, start, random)))

    def shift(self, logits: Tensor, given: Tensor) -> Tensor:
        """Return what to add to log-odds [rows, labels]. `given` is as `Given`, and a row without any gets zeros."""
        places = torch.full((logits.shape[1],), len(self.labels)).scatter(
            0, self.labels, torch.arange(len(self.labels))
        )
        moved = self.shift_of_linked(logits[:, self.labels], given[:, self.labels], are_ticks(given))
        return F.pad(moved, (0, 1))[:, places]

    def shift_of_linked(self, logits: Tensor, given: Tensor, ticks: Tensor) -> Tensor:
        before, known, ticks = logits.sigmoid(), given.abs(), ticks.float()
        surprises, count = given.clamp(min=0) - before * known, known.sum(dim=1, keepdim=True)
        total = surprises.sum(dim=1, keepdim=True) - surprises  # Of the others.
        share, height = count / len(self.labels), logits.clamp(-12, 12) / 5
        of_ticks = self.trends[0] + self.trends[1] * height + self.trends[2] * count.clamp(min=1).log()
        of_share = self.trends[3] * height + self.trends[4] * total
        direct = (
            surprises @ self.pairs + share * of_share + ticks * (self.tick_offsets + of_ticks + self.trends[5] * total)
        )
        shift, change = direct, torch.zeros_like(before)
        for _ in range(_ROUNDS):
            change = torch.lerp(change, ((logits + shift).sigmoid() - before) * (1 - known), _DAMPING)
            shift = direct + change @ self.pairs
        return shift * count.clamp(max=1)

    def mixed(self, shift: Tensor, of_head: Tensor, given: Tensor) -> Tensor:
        """Return this layer's `shift` together with a head's own."""
        if self.mix is None:
            return shift
        weights = self.mix[are_ticks(given)[:, 0].long()]
        return weights[:, :1] * shift + weights[:, 1:] * of_head

    def remap(self, label_map: LabelMap) -> Self | None:
        """Return it for another list of labels. The new ones have no links."""
        is_shared = self.labels[:, None] == label_map.old
        kept, places = is_shared.nonzero(as_tuple=True)
        parts = {"pairs": self.pairs[kept][:, kept], "tick_offsets": self.tick_offsets[kept]}
        return replace(self, labels=label_map.new[places], **parts) if len(kept) > 1 else None

    def tensors(self) -> dict[str, Tensor]:
        return {name: tensor.contiguous() for name, tensor in vars(self).items() if tensor is not None}


def are_ticks(given: Tensor) -> Tensor:
    """Return [rows, 1] true where no negative is given."""
    return given.amin(dim=1, keepdim=True) >= 0


def random_given(truth: Tensor, ancestors: Tensor | None, random: torch.Generator) -> tuple[Tensor, Tensor]:
    """Reveal some cells of [rows, labels]: any share of them, or some of the positives. Also return a weight a row.

    A row that is ticked one label at a time passes through every count of ticks, so it weighs as its positives do.
    """
    draws, positive = torch.rand(truth.shape, generator=random), truth > 0
    share, kind, which = torch.rand(3, len(truth), 1, generator=random)
    sizes, is_ticked = positive.sum(dim=1, keepdim=True), kind < _SHARE_OF_TICKS
    last_tick = (positive.cumsum(dim=1) > which * sizes).int().argmax(dim=1, keepdim=True)
    is_given = torch.where(is_ticked, positive & (draws <= draws.gather(1, last_tick)), draws < share)
    yes, no = (is_given & positive).float(), (is_given & (truth == 0)).float()
    if ancestors is not None:
        yes, no = (yes @ ancestors).sign(), (no @ ancestors.T).sign()
    return (2 * yes - no).sign(), torch.where(is_ticked, sizes / sizes.float().mean().clamp(min=1e-3), 1.0)


def _fitted(
    linked: np.ndarray,
    logits: Tensor,
    labels: Labels,
    spread: float,
    rate: float,
    start: Tensor | None,
    random: torch.Generator,
) -> LabelLinks:
    """The pairs are a multiple of `start`, one number for all, and their own deviations."""
    rows = torch.randperm(len(labels), generator=random)[:_MOST_ROWS]
    logits, truth = logits[rows], torch.from_numpy(labels.matrix[rows.numpy()][:, linked].toarray())
    hierarchy, size = Hierarchy.of(labels.space), len(linked)
    ancestors = torch.from_numpy(hierarchy.ancestors[linked][:, linked].toarray()).float() if hierarchy else None
    weights = [torch.zeros(shape, requires_grad=True) for shape in ((size, size), _TRENDS + 2, size)]
    (deviations, shared, offsets), others = weights, 1 - torch.eye(size)

    def links() -> LabelLinks:
        # The factors slow down the few numbers that every cell depends on, which would otherwise overshoot.
        pairs = 0.7 * (deviations + deviations.T) + 0.3 * shared[-1]
        pairs = pairs if start is None else pairs + (0.3 + 0.5 * shared[-2]) * start
        return LabelLinks(torch.from_numpy(linked), pairs * others, 0.5 * shared[:_TRENDS], offsets)

    steps = int(np.clip(len(rows) // _ROWS_FOR_A_STEP, *_STEPS))
    optimiser = torch.optim.Adam(weights, rate, fused=True)
    with torch.enable_grad():
        for step in range(steps):
            optimiser.param_groups[0]["lr"] = rate * min(1, 2 * (1 - step / steps))
            batch = torch.randint(len(rows), (_ROWS_OF_A_STEP,), generator=random)
            before, cells = logits[batch], truth[batch]
            given, emphasis = random_given(cells, ancestors, random)
            after = before + links().shift_of_linked(before, given, are_ticks(given))
            counts = emphasis * (given == 0) * ~cells.isnan() * len(labels) / _ROWS_OF_A_STEP
            misfit = F.binary_cross_entropy_with_logits(after, (cells > 0).float(), counts, reduction="sum")
            spreads = (spread, 1.0, _OFFSET_SPREAD)
            prior = sum(weight.square().sum() / (2 * usual**2) for weight, usual in zip(weights, spreads, strict=True))
            optimiser.zero_grad()
            (misfit + prior).backward()
            optimiser.step()
    return LabelLinks(**{name: tensor.detach() for name, tensor in links().tensors().items()})
