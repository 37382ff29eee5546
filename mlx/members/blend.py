"""The members of a model, the features that they work on, and the weights with which their scores add up."""

from collections.abc import Iterable, Mapping
from typing import cast

import numpy as np
import torch
from torch import Tensor, nn

from mlx.base.components import Component
from mlx.base.hardware import batch_multiple
from mlx.calibration.weights import Weight, Weights
from mlx.datasets import Inputs
from mlx.encoders import Batch, Encoder, Prepared
from mlx.encoders.base import Bundle, is_encoded, on_device, under_prefix, with_prefix
from mlx.losses import Targets
from mlx.members.base import Evidence, Member
from mlx.members.features import MAIN, NEW_TERMS, FeatureSet, MemberRecipe
from mlx.members.linear.added_labels import AddedLabels
from mlx.members.merged_labels import MergedLabels
from mlx.members.neural import NeuralMember
from mlx.members.scorer import Outputs, Scorer

_SHARED, _ADDED, _MERGED = "shared/", "added/", "merged/"  # Where what no member holds lies among the saved weights.


class Blend(Scorer):
    """A weighted sum of members' scores.

    Args:
        features: By name. Beside the main ones, only those that a kept member works on are kept.
        members, recipes, weights: By name, the leading member first. Only those with a weight are kept.
        added: Scores the labels that were learned after the members were finished, and after the last of `merges`.
        merges: One for each time that labels were merged or retired.

    Attributes:
        pretrained: The encoders with a front whose pooled vectors, as they were pretrained, some member learns from.
    """

    def __init__(
        self,
        features: Mapping[str, FeatureSet],
        members: Mapping[str, Member],
        recipes: Mapping[str, MemberRecipe],
        weights: Weights,
        folds: int,
        added: AddedLabels | None = None,
        merges: Iterable[MergedLabels] = (),
    ) -> None:
        super().__init__()
        self.merges = cast(list[MergedLabels], nn.ModuleList(merges))
        has_added = added or any(merge.added for merge in self.merges)
        self.members = cast(Mapping[str, Member], nn.ModuleDict({name: members[name] for name in weights}))
        self.recipes, self.weights, self.folds = {name: recipes[name] for name in weights}, weights, folds
        used = {MAIN, *(recipe.features for recipe in self.recipes.values()), *([NEW_TERMS] if has_added else [])}
        # They are no submodules: what trains is held by a member, and the rest by `frozen`.
        self.features = {name: feature_set for name, feature_set in features.items() if name in used}
        held = {module for member in self.members.values() for module in member.modules()}
        parts = (part for encoder in self._shared().values() for part in encoder.input_encoders().values() or [encoder])
        frozen = [part for part in parts if part.frozen and part not in held]
        for_vectors = dict.fromkeys(recipe.features for recipe in self.recipes.values() if not recipe.is_network)
        split = [encoder for name in for_vectors if (encoder := self.features[name].encoder).has_front]
        self.pretrained = [encoder for encoder in split if not encoder.input_encoders()]
        self.frozen = nn.ModuleList([*frozen, *self.pretrained])
        self.added, self.shortlist = added, self.leader.shortlist
        self.to(self.leader.device)

    def with_weights(self, weights: Weights) -> "Blend":
        """Return a blend of the members that `weights` names, which it shares with this one."""
        return Blend(self.features, self.members, self.recipes, weights, self.folds).infer_with(self.inference).eval()

    def with_added(self, added: AddedLabels, features: Mapping[str, FeatureSet]) -> "Blend":
        """Return a blend of the same members, with these added labels and the further features that they need."""
        parts = (self.features | dict(features), self.members, self.recipes, self.weights, self.folds)
        return Blend(*parts, added, self.merges).infer_with(self.inference).eval()

    def with_merge(self, merge: MergedLabels) -> "Blend":
        """Return a blend of the same members that ends in `merge`, which has taken over any added labels."""
        parts = (self.features, self.members, self.recipes, self.weights, self.folds)
        return Blend(*parts, None, [*self.merges, merge]).infer_with(self.inference).eval()

    @property
    def is_amended(self) -> bool:
        """Whether labels were added, corrected, merged or retired after the members were finished."""
        return bool(self.added or self.merges)

    def member_columns(self, labels: int) -> np.ndarray:
        """Return [labels] the members' column for each, or -1. A merged label has that of its commonest part."""
        columns, added = np.arange(labels), self.added
        for merge in [*reversed(self.merges), None]:
            columns = np.where(columns < (added.member_labels if added else np.inf), columns, -1)
            if merge:
                columns, added = np.where(columns < 0, -1, merge.sources[:, 0].cpu().numpy()[columns]), merge.added
        return columns

    def alone(self, name: str) -> "Blend":
        """Return a blend that gives one member's raw scores."""
        return self.with_weights(Weights({name: Weight()}))

    @property
    def encoder(self) -> Encoder:
        return self.features[MAIN].encoder

    @property
    def leader(self) -> Member:
        return next(iter(self.members.values()))

    @property
    def main_network(self) -> NeuralMember | None:
        return self.leader if isinstance(self.leader, NeuralMember) and self.leader.leads else None

    @property
    def networks(self) -> list[str]:
        """The names of the members that are networks."""
        return [name for name, recipe in self.recipes.items() if recipe.is_network]

    @property
    def learns_held_out_rows(self) -> bool:
        """Whether every training row has shaped its scores, as with several folds."""
        return self.folds > 1 or any(member.learns_held_out_rows for member in self.members.values())

    @property
    def batch_rows(self) -> int:
        limits = [cast(Encoder, encoder).scoring_rows * batch_multiple(self.device) for encoder in self.frozen]
        return min(limits + [member.batch_rows for member in self.members.values()])

    def components(self) -> list[Component]:
        """Return all that the members and the further features are built from."""
        parts = [part for recipe in self.recipes.values() for part in (recipe.member, recipe.head) if part]
        parts += [part for member in self.members.values() for part in getattr(member, "components", ())]
        further = (feature_set.architecture for name, feature_set in self.features.items() if name != MAIN)
        return parts + [part for architecture in further for part in architecture.components.values()]

    def _prefix(self, member: str) -> str:
        owner = member if self.members[member].own_encoders() else self.recipes[member].features
        return owner and f"{owner}/"

    def _shared(self) -> dict[str, Encoder]:
        """The encoders of the features that are in use, each under its prefix in a batch."""
        used = {self.recipes[name].features for name, member in self.members.items() if not member.own_encoders()}
        used.add(NEW_TERMS)
        return {name and f"{name}/": encoder for name, (_, encoder) in self.features.items() if name in used}

    def encoders(self) -> dict[str, Encoder]:
        """Return each encoder that prepares inputs, under its prefix in a batch."""
        encoders = self._shared()
        for name, member in self.members.items():
            encoders |= with_prefix(member.own_encoders(), f"{name}/")
        return encoders

    def prepare(self, inputs: Inputs) -> Prepared:
        return Bundle({prefix: encoder.prepare(inputs) for prefix, encoder in self.encoders().items()})

    def _batches(self, batch: Batch) -> dict[str, Batch]:
        """The part of a batch under each prefix, with its frozen encoders run."""
        shared = self._shared()
        batches = {prefix: under_prefix(batch, prefix) for prefix in [*map(self._prefix, self.members), *shared]}
        batches[""] = {key: value for key, value in batch.items() if "/" not in key}
        with self.inference.autocast(self.device):
            for prefix, encoder in shared.items():
                part = batches[prefix]
                if is_encoded(part):
                    continue
                if encoder.frozen:
                    batches[prefix] = encoder.encoded(part)
                elif encoder in self.pretrained:
                    part = encoder.run_frozen(part)
                    batches[prefix] = part | {"pooled": encoder(part).pooled}
                elif holder := self._holder_of_front(prefix) if encoder.has_front else encoder:
                    batches[prefix] = holder.run_frozen(part)
        return batches

    def _holder_of_front(self, prefix: str) -> Encoder | None:
        """A network's encoder that has the front of these features, unless each has fine-tuned its own."""
        networks = [cast(NeuralMember, self.members[name]) for name in self.networks if self._prefix(name) == prefix]
        return next((member.network.encoders[0] for member in networks if not member.has_own_front), None)

    def outputs(self, batch: Batch, fold: int | None = None, decode: bool = False) -> Outputs:
        blended, vectors = self.outputs_of_members(batch, fold, decode)
        return self.added(vectors, blended) if self.added else blended

    def outputs_of_members(self, batch: Batch, fold: int | None = None, decode: bool = False) -> tuple[Outputs, Batch]:
        """Return the members' blend after `merges`, and each input's batch and each network's vectors as one batch."""
        batches = self._batches(batch)
        found = {
            name: member.outputs(batches[self._prefix(name)], fold, decode and member.decodes)
            for name, member in self.members.items()
        }
        vectors = {prefix + key: tensor for prefix, part in batches.items() for key, tensor in part.items()}
        vectors |= {f"{name}:features": outputs.pooled for name, outputs in found.items() if outputs.pooled is not None}
        blended = self._combined(list(found.values()))
        for merge in self.merges:
            blended = merge(vectors, blended)
        return blended, vectors

    def _combined(self, found: list[Outputs]) -> Outputs:
        if self.shortlist and (len(found) > 1 or self.added):
            lists = [
                outputs.scores.topk(self.shortlist) if outputs.columns is None else (outputs.scores, outputs.columns)
                for outputs in found
            ]
            scores, columns = self.weights.combine_listed(lists) if len(found) > 1 else lists[0]
            return Outputs(scores, [], columns)
        sets = [chosen for outputs in found for chosen in outputs.sets]
        return Outputs(self.weights.combine([outputs.scores for outputs in found]), sets, found[0].columns)

    @property
    def uses_known_labels(self) -> bool:
        """Whether `completed` can differ from its usual scores. The members know nothing of amended labels."""
        return not (self.is_amended or self.shortlist) and any(each.uses_known_labels for each in self.members.values())

    @torch.no_grad()
    def completed(self, inputs: Inputs, given: Tensor, fold: int | None = None) -> np.ndarray:
        """Return raw scores that also draw on each row's given labels, where a member can. See `Given`."""
        prepared, scores = self.eval().prepare(inputs), np.empty(given.shape, np.float32)
        truth = torch.where(given == 0, torch.nan, given.clamp(min=0))
        for rows in self.scoring_batches(prepared, np.arange(len(prepared))):
            batches = self._batches(on_device(prepared.batch(rows), self.device))
            targets = Targets.from_dense(truth[rows]).to(self.device)
            found = [
                member.complete(batches[self._prefix(name)], targets, fold) for name, member in self.members.items()
            ]
            scores[rows] = self.weights.combine(found).cpu().numpy()
        return scores

    @torch.no_grad()
    def embeddings(self, inputs: Inputs) -> np.ndarray:
        """Return the pooled vectors of the first network's first fold, [rows, width]."""
        first = self.alone(self.networks[0])
        prepared, ((prefix, encoder),) = first.prepare(inputs), first.encoders().items()
        network, vectors = cast(NeuralMember, first.leader).network, np.empty((len(prepared), encoder.width), "f4")
        for rows in first.scoring_batches(prepared, np.arange(len(prepared))):
            batch = first._batches(on_device(prepared.batch(rows), self.device))[prefix]
            vectors[rows] = network.encode(batch, 0).pooled.cpu().numpy()
        return vectors / encoder.output_scale

    @torch.no_grad()
    def evidence(self, inputs: Inputs) -> Evidence | None:
        """Return why one row gets its scores, if a member that has at least half of the weight can tell."""
        name = max(self.weights, key=lambda member: self.weights[member].share)
        if self.weights[name].share < 0.5 or self.weights.sole_labels() or self.is_amended:
            return None
        alone = self.alone(name)
        batches = alone._batches(on_device(alone.prepare(inputs).batch(np.zeros(1, int)), self.device))
        (encoder,) = alone.encoders().values()
        return alone.leader.evidence(batches[alone._prefix(name)], encoder, inputs)

    def _holders(self) -> dict[str, nn.Module]:
        holders: dict[str, nn.Module] = {f"{name}.": member for name, member in self.members.items()}
        return (
            holders
            | {_SHARED: self.frozen, _MERGED: cast(nn.Module, self.merges)}
            | ({_ADDED: self.added} if self.added else {})
        )

    def saved_weights(self) -> dict[str, Tensor]:
        """Return each member's tensors under its name, and those of the parts that no member holds."""
        found = (holder.state_dict(prefix=prefix) for prefix, holder in self._holders().items())
        return {name: tensor for weights in found for name, tensor in weights.items()}

    def load_weights(self, weights: dict[str, Tensor]) -> None:
        for prefix, holder in self._holders().items():
            holder.load_state_dict(under_prefix(weights, prefix))
