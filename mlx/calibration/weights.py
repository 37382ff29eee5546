"""How much each member counts in a blend, fitted on the members' held-out scores."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from mlx.calibration import shortlists
from mlx.calibration.held_out import HeldOut
from mlx.calibration.platt import Calibration
from mlx.calibration.scored import Scored
from mlx.calibration.shortlists import JointList, Shortlist
from mlx.metrics.shortlists import listed_truth

SHARES = (0.5, 0.75, 0.25, 0.9, 0.0)  # Of equally good ones, the first wins.
# In the units of the summed cross-entropy, so the pull toward equal weights fades as the rows grow.
_PULL = 100.0
_COMPETITION_PENALTIES = (0.0, 0.15, 0.3)
_LEAST_SHARE = 0.03
_LEAST_GAIN = 0.05  # Of the best member's gain over guessing each label's frequency.
_MOST_CELLS = 2_000_000
_LISTED_ROWS_AT_ONCE = 64


@dataclass(frozen=True)
class Weight:
    """A member's `share` of the blend, and what first brings its scores to the scale of the others'.

    Attributes:
        scale: Multiplies the scores.
        calibration: Turns them into log-odds, label by label.
        sole: The labels whose log-odds come from this member alone.
    """

    share: float = 1.0
    scale: float = 1.0
    calibration: Calibration | None = None
    sole: tuple[int, ...] = ()

    def __call__(self, scores: Tensor) -> Tensor:
        return self.share * self.scale * self.calibrated(scores)

    def calibrated(self, scores: Tensor) -> Tensor:
        return self.calibration(scores) if self.calibration else scores

    def state(self) -> dict[str, Any]:
        return vars(self) | {"calibration": self.calibration and self.calibration.state()}

    @classmethod
    def from_state(cls, state: Mapping[str, Any]) -> Self:
        calibration = state.get("calibration")
        return cls(
            state["share"],
            state["scale"],
            calibration and Calibration.from_state(calibration),
            tuple(state.get("sole", ())),
        )


class Weights(dict[str, Weight]):
    """Each member's `Weight` by name, with the leading member first.

    Attributes:
        competition_penalty: Each label's log-odds lose this multiple of the log of the other labels' summed
            probabilities. Where rows have about the same number of labels, evidence for one counts against the rest.
    """

    def __init__(self, by_member: Mapping[str, Weight], competition_penalty: float = 0.0) -> None:
        super().__init__(by_member)
        self.competition_penalty = competition_penalty

    def combine(self, scores: list[Tensor]) -> Tensor:
        """Return the blend of the members' scores, each [rows, labels]."""
        if list(self.values()) == [Weight()]:
            return scores[0]
        first, *rest = (weight(member_scores) for weight, member_scores in zip(self.values(), scores, strict=True))
        logits = sum(rest, first)
        if self.competition_penalty:
            shared = logits.sigmoid() * ~_mask(self.sole_labels(), logits)
            logits = logits - self.competition_penalty * (shared.sum(dim=1, keepdim=True) - shared + 0.01).log()
        for weight, member_scores in zip(self.values(), scores, strict=True):
            logits = (
                torch.where(_mask(weight.sole, member_scores), weight.calibrated(member_scores), logits)
                if weight.sole
                else logits
            )
        return logits

    def combine_listed(self, lists: list[Shortlist]) -> Shortlist:
        """Return the blend of the members' shortlists."""
        return shortlists.blended(lists, [weight.share * weight.scale for weight in self.values()])

    def sole_labels(self) -> list[int]:
        """Return the labels that one member scores alone. They are log-odds already."""
        return sorted({label for weight in self.values() for label in weight.sole})

    def with_weight(self, name: str, weight: Weight) -> "Weights":
        return Weights(self | {name: weight}, self.competition_penalty)

    def blended(self, held_out: Mapping[str, HeldOut]) -> HeldOut:
        """Return the blend's held-out scores, with the first member's label sets."""
        if (first := held_out[next(iter(self))]).scored.is_shortlist and len(self) > 1:
            found = map(self.combine_listed, _listed_batches([held_out[name] for name in self]))
            scores, labels = (torch.cat(part).numpy() for part in zip(*found, strict=True))
            return HeldOut(Scored(scores, None, labels), first.labels)
        return first.with_scores(self.combine([torch.from_numpy(held_out[name].scores) for name in self]).numpy())


def _listed_batches(held_out: list[HeldOut]) -> Iterator[list[Shortlist]]:
    for start in range(0, len(held_out[0].scored), _LISTED_ROWS_AT_ONCE):
        parts = (member.scored[start : start + _LISTED_ROWS_AT_ONCE] for member in held_out)
        yield [(torch.tensor(part.values), torch.tensor(part.labels)) for part in parts]


def _mask(columns: Collection[int], scores: Tensor) -> Tensor:
    return torch.as_tensor(np.isin(np.arange(scores.shape[1]), list(columns)), device=scores.device)


def greedy_weights(held_out: Mapping[str, HeldOut]) -> Weights:
    """Mix each member in turn into those before it, in the share that ranks the held-out rows best.

    This is what plain training does. A member that earns no share is left out.
    """
    (first, so_far), *others = held_out.items()
    weights = {first: Weight()}
    for name, member in others:
        scale = float(so_far.scores.std(axis=0).mean() / max(member.scores.std(axis=0).mean(), 1e-6))
        mixed = {
            share: so_far.with_scores((1 - share) * so_far.scores + share * scale * member.scores) for share in SHARES
        }
        if share := max(SHARES, key=lambda share: mixed[share].validation_metrics()[1]):
            weights = {key: Weight(old.share * (1 - share), old.scale) for key, old in weights.items()}
            weights[name], so_far = Weight(share, scale), mixed[share]
    return Weights(weights)


def calibrated_weights(held_out: Mapping[str, HeldOut], kept: Collection[str] = ()) -> Weights:
    """Average the members' calibrated log-odds, with the shares that minimise the cross-entropy.

    The shares are pulled toward equal ones, since a search on few rows follows their luck. Rare labels count for more
    than their cells would. A member that knows next to nothing, or earns under 3%, is left out unless it is in `kept`.
    """
    if len(held_out) == 1:
        return Weights(dict.fromkeys(held_out, Weight()))
    if next(iter(held_out.values())).scored.is_shortlist:
        return _shortlist_weights(held_out, kept)
    calibrations = {name: Calibration.fit(member) for name, member in held_out.items()}
    labels = next(iter(held_out.values())).labels
    rows = np.random.default_rng(0).permutation(len(labels))[: max(_MOST_CELLS // len(labels.names), 100)]
    truth, positives = torch.from_numpy(labels[rows].dense()), torch.from_numpy(labels.positive_counts).float()
    emphasis = positives.clamp(min=5).rsqrt()
    emphasis = emphasis * positives.sum() / (emphasis @ positives).clamp(min=1e-9) * ~truth.isnan()
    cells = _Cells(truth.nan_to_num(0.0), emphasis)
    logits = {name: calibrations[name](torch.from_numpy(member.scores[rows])) for name, member in held_out.items()}

    guessing = cells.cost(torch.from_numpy(labels.priors()).logit().float())
    gains = {name: guessing - cells.cost(log_odds) for name, log_odds in logits.items()}
    best = max(gains.values())
    useful = [name for name, gain in gains.items() if gain >= min(_LEAST_GAIN * best, best) or best <= 0]
    shares = _worthwhile(cells.shares({name: logits[name] for name in useful}), kept)
    weights = {name: Weight(shares[name], 1.0, calibrations[name]) for name in held_out if name in shares}
    sample = {name: held_out[name][rows] for name in weights}

    def cost(candidate: Weights) -> float:
        blend = candidate.blended(sample)
        logits = Calibration.fit(blend)(torch.from_numpy(blend.scores))
        return cells.cost(logits) + _PULL * candidate.competition_penalty**2

    return min((Weights(weights, penalty) for penalty in _COMPETITION_PENALTIES), key=cost)


def _shortlist_weights(held_out: Mapping[str, HeldOut], kept: Collection[str]) -> Weights:
    """A logistic regression on the members' standardised scores, over the labels that any of them lists."""
    first = next(iter(held_out.values()))
    rows = np.random.default_rng(0).permutation(len(first.scored))
    rows = rows[: max(_MOST_CELLS // (len(held_out) * first.scores.shape[1]), 100)]
    parts = [JointList.of(lists) for lists in _listed_batches([member[rows] for member in held_out.values()])]
    truth = torch.tensor(listed_truth(first.labels.matrix[rows], torch.cat([part.labels for part in parts]).numpy()))
    counts = ~truth.isnan() & ~torch.cat([part.is_repeat for part in parts])
    scores = torch.cat([torch.stack(part.scores, dim=2) for part in parts])[counts]
    scales = dict(zip(held_out, (1 / scores.std(dim=0).clamp(min=1e-6)).tolist(), strict=True))
    standard = {
        name: scales[name] * (column - column.mean())
        for name, column in zip(held_out, scores.split(1, dim=1), strict=True)
    }
    shares = _worthwhile(_Cells(truth[counts][:, None], torch.ones(len(scores), 1)).shares(standard), kept)
    return Weights({name: Weight(shares[name], scales[name]) for name in held_out if name in shares})


def _worthwhile(shares: dict[str, float], kept: Collection[str]) -> dict[str, float]:
    """The shares without the least ones, adding up to 1 again. A `kept` member stays, if need be with a share of 0."""
    shares = {name: share for name, share in shares.items() if share >= min(_LEAST_SHARE, max(shares.values()))}
    return dict.fromkeys(kept, 0.0) | {name: share / sum(shares.values()) for name, share in shares.items()}


@dataclass(frozen=True)
class _Cells:
    """Both are [rows, labels]. The `emphasis` of an unknown cell is 0."""

    truth: Tensor
    emphasis: Tensor

    def cost(self, logits: Tensor) -> float:
        return float(((F.softplus(logits) - self.truth * logits) * self.emphasis).double().sum())

    def shares(self, logits: dict[str, Tensor]) -> dict[str, float]:
        """The weights need not add up to 1 while they are fitted: members that know different things reinforce."""
        from scipy.optimize import minimize

        stacked = torch.stack(list(logits.values()))
        means = stacked.mean(dim=1, keepdim=True)
        terms, usual = torch.cat([stacked - means, torch.ones_like(stacked[:1])]), means.mean(dim=0)

        def objective(weights: np.ndarray) -> tuple[float, np.ndarray]:
            blend = torch.tensordot(torch.from_numpy(weights).float(), terms, 1) + usual
            slopes = torch.tensordot(terms, (blend.sigmoid() - self.truth) * self.emphasis, 2).double().numpy()
            apart = np.append(weights[:-1] - weights[:-1].mean(), 0)
            return self.cost(blend) + _PULL * apart @ apart / 2, slopes + _PULL * apart

        equal, bounds = np.append(np.full(len(logits), 1 / len(logits)), 0), [*[(0, None)] * len(logits), (None, None)]
        found = minimize(objective, equal, jac=True, bounds=bounds, method="L-BFGS-B").x[:-1]
        return dict(zip(logits, (found / found.sum() if found.any() else equal[:-1]).tolist(), strict=True))
