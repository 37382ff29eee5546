"""The members of a model, the encodings that they work on, and the weights with which their scores add up."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from mlx.base.components import Component
from mlx.base.hardware import batch_multiple
from mlx.calibration.weights import Weight, Weights
from mlx.datasets import Inputs
from mlx.encoders import Batch, Encoder, Prepared
from mlx.encoders.base import Bundle, on_device, under_prefix, with_prefix
from mlx.losses import Targets
from mlx.members.architecture import Architecture
from mlx.members.base import Evidence
from mlx.members.neural import NeuralMember
from mlx.members.scorer import Outputs, Scorer

OWN = ""  # The name of the encoding that is the run's own encoder.
_SHARED = "shared/"  # Where the frozen encoders lie among the saved weights.


@dataclass(frozen=True)
class MemberRecipe:
    """What a member is built from.

    Attributes:
        encoding: The name of the encoding that it works on.
        head: Its head, if it is a network other than the run's own.
    """

    member: Component
    encoding: str = OWN
    head: Component | None = None

    @property
    def is_plain(self) -> bool:
        """Whether a run without `preset=` or `members=` has such a member."""
        return self.encoding == OWN and self.member.name in ("neural", "linear", "names")

    @property
    def is_network(self) -> bool:
        return bool(self.head) or self.member.name == "neural"

    def architecture(self, of_encoding: Architecture) -> Architecture:
        return of_encoding.with_head(self.head) if self.head else of_encoding


class SharedEncoder(NamedTuple):
    """A fitted encoder beside the run's own, and what it was built from."""

    architecture: Architecture
    encoder: Encoder


class Blend(Scorer):
    """A weighted sum of members' scores. The members of one encoding share its preprocessing and its frozen parts.

    Args:
        encoder: The run's own.
        members, recipes, weights: By name, the leading member first. Only those with a weight are kept.
        others: The further encodings by name. Only those that a kept member works on are kept.
    """

    encoder: Encoder
    others: dict[str, SharedEncoder]

    def __init__(
        self,
        encoder: Encoder,
        members: Mapping[str, Any],
        recipes: Mapping[str, MemberRecipe],
        weights: Weights,
        folds: int,
        others: Mapping[str, SharedEncoder] | None = None,
    ) -> None:
        super().__init__()
        vars(self)["encoder"] = encoder  # Not a submodule: what trains is held by a member, and the rest by `frozen`.
        self.members: Any = nn.ModuleDict({name: members[name] for name in weights})
        self.recipes, self.weights, self.folds = {name: recipes[name] for name in weights}, weights, folds
        used = {recipe.encoding for recipe in self.recipes.values()}
        self.others = {name: own for name, own in (others or {}).items() if name in used}
        held = set(self.members.modules())
        parts = (part for own in self._shared_encoders().values() for part in own.input_encoders().values() or [own])
        self.frozen = nn.ModuleList(own for own in parts if own.frozen and own not in held)
        self.shortlist = self.leader.shortlist
        self.to(self.leader.device)

    def with_weights(self, weights: Weights) -> "Blend":
        """Return a blend of the members that `weights` names, which it shares with this one."""
        blend = Blend(self.encoder, self.members, self.recipes, weights, self.folds, self.others)
        return blend.infer_with(self.inference).eval()

    def alone(self, name: str) -> "Blend":
        """Return a blend that gives one member's raw scores."""
        return self.with_weights(Weights({name: Weight()}))

    @property
    def leader(self) -> Any:
        return next(iter(self.members.values()))

    @property
    def learns_held_out_rows(self) -> bool:
        """Whether every training row has shaped its scores, as with several folds."""
        return self.folds > 1 or any(member.learns_held_out_rows for member in self.members.values())

    @property
    def batch_rows(self) -> int:
        frozen: Any = self.frozen
        limits = [own.scoring_rows * batch_multiple(self.device) for own in frozen]
        return min(limits + [member.batch_rows for member in self.members.values()])

    def components(self) -> list[Component]:
        """Return all that the members and the further encodings are built from."""
        of_members = [part for own in self.recipes.values() for part in (own.member, own.head) if part]
        of_members += [part for member in self.members.values() for part in getattr(member, "components", ())]
        return of_members + [part for own in self.others.values() for part in own.architecture.components.values()]

    def _prefix(self, name: str) -> str:
        owner = name if self.members[name].own_encoders() else self.recipes[name].encoding
        return owner and f"{owner}/"

    def _shared_encoders(self) -> dict[str, Encoder]:
        encodings = {"": self.encoder} | {f"{name}/": own.encoder for name, own in self.others.items()}
        used = {self._prefix(name) for name, member in self.members.items() if not member.own_encoders()}
        return {prefix: encoder for prefix, encoder in encodings.items() if prefix in used}

    def encoders(self) -> dict[str, Encoder]:
        """Return each encoder that prepares inputs, under its prefix in a batch. The run's has none."""
        own = (with_prefix(member.own_encoders(), f"{name}/") for name, member in self.members.items())
        return self._shared_encoders() | {prefix: encoder for found in own for prefix, encoder in found.items()}

    def prepare(self, inputs: Inputs) -> Prepared:
        return Bundle({prefix: encoder.prepare(inputs) for prefix, encoder in self.encoders().items()})

    def _batches(self, batch: Batch) -> Iterator[tuple[Any, Batch]]:
        batches = {prefix: under_prefix(batch, prefix) for prefix in map(self._prefix, self.members)}
        batches[""] = {key: value for key, value in batch.items() if "/" not in key}
        with self.inference.autocast(self.device):
            for prefix, encoder in self._shared_encoders().items():
                own = batches[prefix]
                is_due = encoder.frozen and "pooled" not in own
                batches[prefix] = encoder(own).as_batch() if is_due else encoder.run_frozen(own)
        for name, member in self.members.items():
            yield member, batches[self._prefix(name)]

    def outputs(self, batch: Batch, fold: int | None = None, decode: bool = False) -> Outputs:
        if self.shortlists and len(self.members) > 1:
            lists = [member.listed(own, fold)[::2] for member, own in self._batches(batch)]
            scores, columns = self.weights.combine_listed(lists)
            return Outputs(scores, [], columns)
        found = [member.outputs(own, fold, decode and member.decodes) for member, own in self._batches(batch)]
        return Outputs(
            self.weights.combine([own.scores for own in found]),
            [sets for own in found for sets in own.sets],
            found[0].columns,
        )

    def complete(self, batch: Batch, targets: Targets) -> Tensor:
        """Return scores that also draw on each row's known labels, where a member can."""
        return self.weights.combine([member.complete(own, targets) for member, own in self._batches(batch)])

    def networks(self) -> list[str]:
        """Return the names of the members that are networks."""
        return [name for name, member in self.members.items() if isinstance(member, NeuralMember)]

    @torch.no_grad()
    def embeddings(self, inputs: Inputs) -> np.ndarray:
        """Return the pooled vectors of the first network's first fold, [rows, width]."""
        first = self.alone(self.networks()[0])
        prepared, (encoder,) = first.prepare(inputs), first.encoders().values()
        vectors = np.empty((len(prepared), encoder.width), np.float32)
        for rows in first.scoring_batches(prepared, np.arange(len(prepared))):
            ((member, batch),) = first._batches(on_device(prepared.batch(rows), self.device))
            vectors[rows] = member.network.encode(batch, 0).pooled.cpu().numpy()
        return vectors / encoder.output_scale

    @torch.no_grad()
    def evidence(self, inputs: Inputs) -> Evidence | None:
        """Return why one row gets its scores, if a member that has at least half of the weight can tell."""
        name = max(self.weights, key=lambda own: self.weights[own].share)
        if self.weights[name].share < 0.5 or self.weights.sole_labels():
            return None
        alone = self.alone(name)
        ((member, batch),) = alone._batches(on_device(alone.prepare(inputs).batch(np.zeros(1, int)), self.device))
        return member.evidence(batch, *alone.encoders().values(), inputs)

    def saved_weights(self) -> dict[str, Tensor]:
        """Return each member's tensors under its name, and those of the frozen encoders that none of them holds."""
        return self.members.state_dict() | self.frozen.state_dict(prefix=_SHARED)

    def load_weights(self, weights: dict[str, Tensor]) -> None:
        self.frozen.load_state_dict(under_prefix(weights, _SHARED))
        self.members.load_state_dict({name: own for name, own in weights.items() if not name.startswith(_SHARED)})
