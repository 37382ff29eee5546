"""Fine-tuning only a backbone's top blocks, on the cached output of the others."""

import copy
import math
from abc import abstractmethod
from dataclasses import asdict, replace
from typing import Any, Literal, Self

import torch
from torch import Tensor

from mlx.base.errors import require
from mlx.encoders.backbone import BackboneEncoder
from mlx.encoders.base import Batch, Encoding, Prepared
from mlx.encoders.blocks import Cut, block_names
from mlx.encoders.fronts import FRONT, Fronts
from mlx.encoders.frozen import EncodingCache

TrainBlocks = int | Literal["auto", "all"] | None
_LARGE_VALUE = 1e3  # Real inputs may give many times what a probe does, and fp16 ends at 65,504.
_SHARE_OF_PATCHES, _FEWEST_PATCHES = 0.3, 36


class TopBlocksEncoder(BackboneEncoder):
    """An encoder that can split into a frozen front and a trainable top.

    One that is split keeps its pretrained weights. Each network trains a copy of its top, and shares its front.

    Attributes:
        train_blocks: How many blocks train. None and "all" train the whole network. "auto" trains a usual number, and
            allows the run to go on to the whole network.
        cut: Where the front ends, or None if there is none.
    """

    train_blocks: TrainBlocks = None
    cut: Cut | None = None
    trained_share = 1.0  # Of the blocks.

    @abstractmethod
    def encode(self, batch: Batch) -> Encoding:
        """Run the whole backbone."""

    @abstractmethod
    def usual_blocks(self, count: int) -> int:
        """Return how many of so many blocks "auto" trains."""

    def beside_front(self, batch: Batch) -> Batch:
        """Return what `encode` must be given so that the top runs on the `front` of this batch."""
        return batch

    def set_train_blocks(self, train_blocks: TrainBlocks, **conflicting: object) -> None:
        """Take the option. `conflicting` says of each option that needs the front to train whether it is set."""
        is_enough = not isinstance(train_blocks, int) or train_blocks > 0
        require(is_enough, "encoder.train_blocks must be at least 1; encoder.frozen=true trains none")
        self.train_blocks = None if self.frozen or train_blocks == "all" else train_blocks
        for name, is_set in ({"lora": self.lora} | conflicting).items():
            reason = "needs the whole network to train, so it cannot go with encoder.train_blocks"
            require(not (is_set and self.train_blocks), f"encoder.{name} {reason}")

    def split(self) -> None:
        """Freeze the front that `train_blocks` leaves. The backbone must have its weights by now."""
        if not self.train_blocks:
            return
        probe, was_training = self.probe_batch(), self.training

        def run(encoder: Self) -> Encoding:
            return encoder.encode(probe)

        with torch.no_grad():
            blocks = block_names(self.eval(), run)
            count = self.usual_blocks(len(blocks)) if isinstance(self.train_blocks, str) else self.train_blocks
            is_possible = count <= len(blocks) or self.train_blocks == "auto"
            require(is_possible, f"encoder.train_blocks={count}, but this backbone has {len(blocks)} blocks; say all")
            if count < len(blocks):
                self.trained_share = count / len(blocks)
                self._freeze(self._tried(Cut.after(blocks[:-count], self, run), probe))
        if self.cut:
            with torch.enable_grad():
                advice = "its lower blocks use weights of the upper ones; say encoder.train_blocks=all"
                require(not self.cut.front(self, run).requires_grad, f"this backbone cannot be split, since {advice}")
        self.train(was_training)

    def split_anew(self) -> None:
        """After `restore`, follow a `train_blocks` that may differ from the saved model's."""
        self.unfreeze()
        self.split()

    def _tried(self, cut: Cut, probe: Batch) -> Cut:
        """Return the cut with what a trial on one batch shows of it."""
        whole, front = self.encode(probe), cut.front(self, lambda encoder: encoder.encode(probe))

        def top(front: Tensor) -> Tensor | None:
            try:
                return cut.top(self, front).encode(self.beside_front(probe | {FRONT: front})).pooled
            except Exception:  # A model that needs more of its front may fail in any way.
                return None

        def is_same(pooled: Tensor | None) -> bool:
            return (
                pooled is not None and pooled.shape == whole.pooled.shape and pooled.allclose(whole.pooled, 1e-3, 1e-4)
            )

        cut = replace(cut, has_large_values=bool(front.abs().max() > _LARGE_VALUE))
        if (mask := probe.get("attention_mask")) is not None:  # The cache holds no padding.
            return replace(cut, is_separable=front.shape[:2] == mask.shape and is_same(top(front * mask[..., None])))
        if len(front) != len(whole.pooled) or not is_same(top(front)):
            return cut
        takes_any = front.ndim == 3 and front.shape[1] > 2 * _FEWEST_PATCHES
        with torch.random.fork_rng(devices=[]):
            takes_any = takes_any and is_same(top(_some_patches(front, 1))) and top(_some_patches(front)) is not None
        return replace(cut, is_separable=True, takes_any_patches=takes_any)

    def _freeze(self, cut: Cut) -> None:
        self.cut = cut
        for weight in cut.frozen_weights(self):
            weight.requires_grad_(False)

    def unfreeze(self) -> None:
        """Let the front train too. Its weights must not be shared with another encoder."""
        for weight in self.cut.frozen_weights(self) if self.cut else ():
            weight.requires_grad_(True)
        self.cut, self.trained_share = None, 1.0

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        for module in self.cut.frozen_modules(self) if self.cut else ():
            module.eval()
        return self

    @property
    def has_front(self) -> bool:
        return self.cut is not None

    @property
    def can_be_shared(self) -> bool:
        return self.frozen or self.has_front

    def for_another_fold(self) -> Self:
        if not self.cut:
            return super().for_another_fold()
        shared = [*self.cut.frozen_modules(self), *self.cut.frozen_weights(self)]
        return copy.deepcopy(self, {id(part): part for part in shared})

    def idle_options(self) -> dict[str, str]:
        return super().idle_options() | ({"train_blocks": "the encoder is frozen"} if self.frozen else {})

    def front(self, batch: Batch) -> Tensor:
        assert self.cut
        return self.cut.front(self, lambda encoder: encoder.encode(batch))

    def _runs_in_parts(self) -> bool:
        """The exporter cannot follow the parts. In its graph, the runtime finds the front's repeats by itself."""
        return bool(self.cut and self.cut.is_separable) and not torch.compiler.is_exporting()

    def run_frozen(self, batch: Batch) -> Batch:
        if not self._runs_in_parts() or FRONT in batch:
            return batch
        return batch | {FRONT: self.front(batch)}

    def forward(self, batch: Batch) -> Encoding:
        if not (self.cut and self._runs_in_parts()):
            return self.encode(batch)
        front = (batch[FRONT] if FRONT in batch else self.front(batch)).to(torch.float32, copy=True)
        if self.training and self.cut.takes_any_patches:
            front = _some_patches(front)
        return self.cut.top(self, front).encode(self.beside_front(batch | {FRONT: front}))

    def with_fronts(self, prepared: Prepared, inputs: Any, cache: EncodingCache, views: int = 1) -> Fronts:
        """Return `prepared` with the front's output for so many views of each row, if the cache has room."""
        assert self.cut
        dtype = torch.bfloat16 if self.cut.has_large_values else torch.float16
        return cache.fronts(self, prepared, inputs, views if self.cut.is_separable else 0, dtype)

    def saved_cut(self) -> dict[str, Any]:
        return {"cut": asdict(self.cut), "trained_share": self.trained_share} if self.cut else {}

    def restore_cut(self, state: dict[str, Any]) -> Self:
        """Split as `saved_cut` describes."""
        if self.train_blocks and "cut" in state:
            self.trained_share = state["trained_share"]
            self._freeze(Cut(**state["cut"]))
        return self


def _some_patches(tokens: Tensor, share: float | None = None) -> Tensor:
    """Return a random square number of each row's patches, after the tokens before them, such as a class token."""
    patches = math.isqrt(tokens.shape[1]) ** 2
    kept = round(max((share or _SHARE_OF_PATCHES) * patches, _FEWEST_PATCHES) ** 0.5) ** 2
    chosen = torch.rand(len(tokens), patches, device=tokens.device).argsort(dim=1)[:, :kept]
    return torch.cat([tokens[:, :-patches], tokens[:, -patches:].take_along_dim(chosen[..., None], dim=1)], dim=1)
