"""The neural member: an encoder and a head for each fold, trained side by side by one loop."""

import copy
from pathlib import Path
from typing import Any, Self

import numpy as np
from torch import Tensor, nn

from mlx.calibration import HeldOut
from mlx.datasets import Inputs
from mlx.encoders import Batch, Encoder
from mlx.encoders.base import PassThrough
from mlx.heads import Head
from mlx.heads.instance import Instance
from mlx.losses import Targets
from mlx.members.architecture import Architecture
from mlx.members.base import Evidence, Job, Member
from mlx.members.neural.network import Network, fold_mean
from mlx.members.neural.saving import Progress
from mlx.members.scorer import Outputs


class NeuralMember(Member):
    """Holds a `Network` of the run's encoder, head and loss."""

    leads, can_shortlist = True, True
    is_split = False  # Its features have a front.
    network: Network

    def hold(self, network: Network) -> Self:
        head = network.heads[0]
        self.network, self.shortlist, self.unexportable = network, network.shortlist, head.unexportable
        self.decodes, self.is_distribution = head.decodes(), head.is_distribution
        self.uses_known_labels = type(head).complete is not Head.complete
        return self.to(network.device)

    @property
    def folds(self) -> int:
        return len(self.network.heads)

    @property
    def batch_rows(self) -> int:
        return self.network.batch_rows

    def fold_encoders(self, encoder: Encoder, folds: int) -> list[nn.Module]:
        """Return the encoder of each fold. A frozen one serves them all, and one with a front stays pretrained."""
        if encoder.has_front:
            first = encoder.with_own_top()
            return [first, *(first.for_another_fold() for _ in range(folds - 1))]
        return [encoder, *(encoder.for_another_fold() for _ in range(0 if encoder.frozen else folds - 1))]

    @property
    def has_own_front(self) -> bool:
        """Whether its features have a front, which it has fine-tuned and so does not share."""
        return self.is_split and not self.network.encoders[0].has_front

    def fit(self, job: Job) -> HeldOut:
        from mlx.members.neural import climbing, training  # Predicting should not wait for Accelerate.

        training.check_memory(job)
        sizes = (job.encoder.width, len(job.train.truth.names), job.settings.folds, job.shortlist)
        network = _network(job.architecture, self.fold_encoders(job.encoder, job.settings.folds), *sizes)
        network, self.is_split = network.to(job.device).infer_with(job.inference), job.encoder.has_front
        was_whole = job.previous and getattr(job.previous.member, "has_own_front", False)
        if self.is_split and was_whole and climbing.may_go_on(network):
            network = network.unfrozen()  # Its folds have fronts of their own, which one cache cannot serve.
            self.uses_descriptions = training.set_up(network, job, job.folds_for(network.encoders[0]))
            _, folds = climbing.train_whole(network, job)
        else:
            folds = job.folds
            self.uses_descriptions = training.set_up(network, job, folds)
            if self.is_split:
                network, folds = climbing.climb(network, job)
            else:
                training.run_loop(network.trainable(), job, folds, Progress())
        training.finish(self.hold(network).network)
        # Scored anew, in the precision in which the model will score, or else in that of the cached front.
        inference = job.cache.inference if network.split_encoders() else job.inference
        return folds.held_out(network.trainable().infer_with(inference), self.decodes)

    def forward(self, batch: Batch, fold: int | None = None) -> Tensor:
        return self.outputs(batch, fold).scores

    def outputs(self, batch: Batch, fold: int | None = None, decode: bool = False) -> Outputs:
        return self.network.outputs(batch, fold, decode)

    def complete(self, batch: Batch, targets: Targets, fold: int | None = None) -> Tensor:
        return fold_mean([head.complete(encoding, targets) for head, encoding in self.network.encodings(batch, fold)])

    def evidence(self, batch: Batch, encoder: Encoder, inputs: Inputs) -> Evidence | None:
        if not isinstance(self.network.heads[0], Instance):
            return None
        encodings = list(self.network.encodings(batch))
        if (mask := encodings[0][1].mask) is None or not (parts := encoder.token_parts(inputs, int(mask.sum()))):
            return None
        scores = fold_mean([head.instance_logits(encoding) for head, encoding in encodings])[mask].cpu().numpy()
        best: dict[int, tuple[Any, np.ndarray]] = {}  # The tokens of one word are one part, with their highest score.
        for part, token_scores in zip(parts, scores, strict=True):
            if part is not None:
                best[id(part)] = part, np.maximum(token_scores, best.get(id(part), (part, token_scores))[1])
        found = np.array([highest for _, highest in best.values()]).reshape(len(best), scores.shape[1])
        return Evidence("instance scores", [part for part, _ in best.values()], found)

    def pictures(self) -> dict[str, Tensor]:
        return self.network.heads[0].pictures()

    def save(self, folder: Path) -> dict[str, Any]:
        sizes = {"folds": self.folds, "labels": self.network.heads[0].labels, "shortlist": self.shortlist}
        return sizes | {"has_own_front": self.has_own_front}

    def restore(self, state: dict[str, Any], folder: Path, architecture: Architecture, encoder: Encoder) -> Self:
        encoders, self.is_split = self.fold_encoders(encoder, state["folds"]), encoder.has_front
        if not self.is_split:  # Folds that shared their weights for LoRA have been saved with weights of their own.
            encoders = [of_fold if of_fold is encoder else copy.deepcopy(of_fold) for of_fold in encoders]
        network = _network(architecture, encoders, encoder.width, state["labels"], state["folds"], state["shortlist"])
        return self.hold(network.unfrozen() if state.get("has_own_front") else network)


class HeadMember(NeuralMember):
    """A further network, on an encoder that it shares. It trains copies of that, and holds none of its frozen parts."""

    leads = False

    def hold(self, network: Network) -> Self:
        super().hold(network)
        self.decodes = False  # The label sets of `decision=native` are those of the run's own head.
        return self

    def fold_encoders(self, encoder: Encoder, folds: int) -> list[nn.Module]:
        if encoder.has_front:
            return super().fold_encoders(encoder, folds)
        return [PassThrough()] if encoder.frozen else [encoder.for_another_fold() for _ in range(folds)]


def _network(
    architecture: Architecture, encoders: list[nn.Module], width: int, labels: int, folds: int, shortlist: int | None
) -> Network:
    return Network(encoders, [architecture.build_head(width, labels) for _ in range(folds)], shortlist or 0)
