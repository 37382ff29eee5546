"""What encoders around a large backbone share: LoRA, and gradient checkpointing."""

import copy
import logging
import warnings
from abc import abstractmethod
from typing import Any, Self

import torch
from torch import nn

from mlx.base.errors import listing, require
from mlx.encoders.base import Batch, Encoder, on_device
from mlx.encoders.blocks import calls

log = logging.getLogger(__name__)


class BackboneEncoder(Encoder):
    """An encoder whose weights are those of its `backbone`.

    Attributes:
        lora: The rank of LoRA adapters (Hu et al., ICLR 2022) on the backbone's linear layers, or 0 to train all its
            weights. The fold models share the backbone while they train, and each then merges its adapters into it.
        checkpointing: Recompute activations in the backward pass, which trades about a third more time for memory.
    """

    backbone: Any
    lora: int = 0
    checkpointing: bool = False

    def set_training_options(self, frozen: bool, lora: int, checkpointing: bool) -> None:
        require(lora >= 0, "encoder.lora must be a rank, such as 8, or 0 for none")
        self.frozen, self.lora, self.checkpointing = frozen, 0 if frozen else lora, checkpointing and not frozen

    @abstractmethod
    def probe_batch(self) -> Batch:
        """Return a small batch to try the backbone on."""

    def set_checkpointing(self, is_on: bool) -> None:
        """Switch gradient checkpointing on or off. By default that works for the models of transformers."""
        backbone, advice = self.backbone, "has no gradient checkpointing; lower trainer.batch_size instead"
        require(hasattr(backbone, "supports_gradient_checkpointing"), f"this encoder {advice}")
        require(backbone.supports_gradient_checkpointing, f"{type(backbone).__name__} {advice}")
        if is_on:
            backbone.gradient_checkpointing_enable({"use_reentrant": False})
        else:
            backbone.gradient_checkpointing_disable()
        if getattr(backbone, "_require_grads_hooks", None) or getattr(backbone, "_require_grads_hook", None):
            backbone.disable_input_require_grads()  # Only the reentrant kind needs them, and they cannot be pickled.

    @property
    def trains_quickly(self) -> bool:
        return self.frozen

    def idle_options(self) -> dict[str, str]:
        return dict.fromkeys(["lora", "checkpointing"], "the encoder is frozen") if self.frozen else {}

    def for_another_fold(self) -> Self:
        return copy.deepcopy(self, {id(weight): weight for weight in self.backbone.parameters()} if self.lora else None)

    def start_training(self) -> None:
        if self.checkpointing:
            self.set_checkpointing(True)
        if self.lora:
            import peft

            config = peft.LoraConfig(r=self.lora, lora_alpha=2 * self.lora, target_modules=self._adapted_layers())
            with warnings.catch_warnings(action="ignore", category=UserWarning):  # peft warns of things that it mends.
                peft.inject_adapter_in_model(config, self.backbone)

    def _adapted_layers(self) -> list[str]:
        """Return the names of the linear layers, and of the convolutions if those are at least half of the layers."""
        with torch.no_grad():  # Some models read a layer's weight themselves, which would leave its adapter unused.
            probe = on_device(self.probe_batch(), next(self.parameters()).device)
            is_called = set(calls(self.eval(), lambda encoder: encoder(probe)))
        layers = {
            name: layer
            for name, layer in self.backbone.named_modules()
            if type(layer).__name__ in ("Linear", "Conv1D", "Conv2d") and getattr(layer, "groups", 1) == 1
        }
        linear = [name for name, layer in layers.items() if not isinstance(layer, nn.Conv2d)]
        chosen = [name for name in (linear if 2 * len(linear) > len(layers) else layers) if "pooler" not in name]
        if bypassed := [name for name in chosen if f"backbone.{name}" not in is_called]:
            log.info(f"these layers get no LoRA adapter, since the model does not call them: {listing(bypassed, 2)}")
        chosen = [name for name in chosen if name not in bypassed]
        require(chosen, "encoder.lora needs linear or convolutional layers, which this backbone lacks")
        return chosen

    def finish_training(self) -> None:
        if self.checkpointing:
            self.set_checkpointing(False)
        if not self.lora:
            return
        from peft.tuners.lora import LoraLayer

        for name, layer in list(self.backbone.named_modules()):
            if isinstance(layer, LoraLayer):
                base = layer.get_base_layer()
                base.weight = nn.Parameter(base.weight.detach().clone())  # The other folds still need it as it was.
                layer.merge()
                self.backbone.set_submodule(name, base)
        del self.backbone.peft_config
