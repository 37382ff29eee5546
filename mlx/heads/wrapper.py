"""A plain torch module as a head."""

from typing import Any, Self

import torch
from torch import Tensor

from mlx.base.components import plain
from mlx.base.errors import require
from mlx.base.label_map import LabelMap
from mlx.base.own_modules import build_module, try_module
from mlx.datasets import Labels
from mlx.encoders import Encoding
from mlx.heads.base import LogitHead
from mlx.losses import Loss


class HeadModule(LogitHead):
    """Runs a module from pooled vectors [batch, width] to logits [batch, labels], and adds the labels' priors.

    Args:
        module: The module, which is copied; or a class or a function that makes one from `(width, labels)`.
    """

    def __init__(self, width: int, labels: int, loss: Loss | None = None, module: Any = None) -> None:
        super().__init__(width, labels, loss)
        self.wrapped = build_module(module, "head", width, labels)
        given = f"[batch, {width}], the encoder's output; nn.LazyLinear finds that width by itself"
        logits = try_module(self.wrapped, lambda: self.wrapped(torch.zeros(2, width)), "head", given)
        found = list(logits.shape) if isinstance(logits, Tensor) else f"a {type(logits).__name__}"
        advice = "pass a head with an output for each label"
        require(
            found == [2, labels],
            f"head={plain(module)} must give [2, {labels}] for two rows, but gives {found}; {advice}",
        )

    def remap(self, saved: Self, label_map: LabelMap, labels: Labels) -> None:
        """With other labels or layers it starts anew, since nothing tells which weights belong to a label."""
        shapes = [{name: weight.shape for name, weight in head.named_parameters()} for head in (self, saved)]
        if self.has_same_labels(saved, label_map) and shapes[0] == shapes[1]:
            super().remap(saved, label_map, labels)

    def forward(self, encoding: Encoding) -> Tensor:
        return self.wrapped(encoding.pooled) + self.bias
