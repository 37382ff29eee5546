"""The members of a model, and the weights with which their scores add up."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from torch import Tensor, nn

from mlx.calibration import HeldOut
from mlx.components import Component
from mlx.datasets import Inputs
from mlx.encoders import Batch, Encoder, Prepared
from mlx.encoders.base import Bundle, under_prefix
from mlx.losses import Targets
from mlx.members.scorer import Outputs, Scorer

SHARES = (0.5, 0.75, 0.25, 0.9, 0.0)  # Of equally good ones, the first wins.


@dataclass(frozen=True)
class Weight:
    """A member's `share` of the blend, and the `scale` that gives its scores the spread of the leading member's."""

    share: float = 1.0
    scale: float = 1.0


def fit_weights(held_out: Mapping[str, HeldOut]) -> tuple[dict[str, Weight], HeldOut]:
    """Mix each member in turn into those before it, in the share that ranks the held-out rows best.

    Returns:
        The weights, without the members that earn no share, and the held-out scores of the blend.
    """
    (first, blended), *others = held_out.items()
    weights = {first: Weight()}
    for name, own in others:
        scale = float(blended.scores.std(axis=0).mean() / max(own.scores.std(axis=0).mean(), 1e-6))
        mixed = {
            share: blended.with_scores((1 - share) * blended.scores + share * scale * own.scores) for share in SHARES
        }
        if share := max(SHARES, key=lambda share: mixed[share].validation_metrics()[1]):
            weights = {key: Weight(old.share * (1 - share), old.scale) for key, old in weights.items()}
            weights[name], blended = Weight(share, scale), mixed[share]
    return weights, blended


class Blend(Scorer):
    """A weighted sum of members' scores. Inputs are prepared once for all the members that share the run's encoder.

    Args:
        members, recipes, weights: By name, the leading member first.
    """

    encoder: Encoder

    def __init__(
        self,
        encoder: Encoder,
        members: Mapping[str, Any],
        recipes: Mapping[str, Component],
        weights: Mapping[str, Weight],
    ) -> None:
        super().__init__()
        vars(self)["encoder"] = encoder  # Not a submodule: the neural member holds its weights.
        self.members: Any = nn.ModuleDict({name: members[name] for name in weights})
        self.recipes, self.weights = {name: recipes[name] for name in weights}, dict(weights)
        self.shortlist = self.leader.shortlist
        self.to(self.leader.device)

    @property
    def leader(self) -> Any:
        return next(iter(self.members.values()))

    @property
    def batch_rows(self) -> int:
        return min(member.batch_rows for member in self.members.values())

    def encoders(self) -> dict[str, Encoder]:
        """Return each encoder that prepares inputs, under its prefix in a batch. The run's has none."""
        own = {f"{name}/": found for name, member in self.members.items() if (found := member.own_encoder())}
        return {"": self.encoder} | own

    def prepare(self, inputs: Inputs) -> Prepared:
        return Bundle({prefix: encoder.prepare(inputs) for prefix, encoder in self.encoders().items()})

    def _batches(self, batch: Batch) -> Iterable[tuple[Any, Batch]]:
        shared = {key: value for key, value in batch.items() if "/" not in key}
        for name, member in self.members.items():
            yield member, under_prefix(batch, f"{name}/") if member.own_encoder() else shared

    def _weighted(self, scores: list[Tensor]) -> Tensor:
        if len(scores) == 1:
            return scores[0]
        first, *rest = (w.share * w.scale * own for w, own in zip(self.weights.values(), scores, strict=True))
        return sum(rest, first)

    def outputs(self, batch: Batch, fold: int | None = None, decode: bool = False) -> Outputs:
        found = [member.outputs(own, fold, decode) for member, own in self._batches(batch)]
        return Outputs(self._weighted([own.scores for own in found]), [sets for own in found for sets in own.sets])

    def complete(self, batch: Batch, targets: Targets) -> Tensor:
        """Return scores that also draw on each row's known labels, where a member can."""
        return self._weighted([member.complete(own, targets) for member, own in self._batches(batch)])
