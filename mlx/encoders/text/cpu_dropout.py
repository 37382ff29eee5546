"""Quicker dropout for transformers on a CPU, where torch's own takes a fifth of a small model's step."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.overrides import TorchFunctionMode

from mlx.encoders.matrices import dropout


class QuickDropout(nn.Dropout):
    def forward(self, values: Tensor) -> Tensor:
        return dropout(values, self.p if self.training else 0) if values.is_cpu else super().forward(values)


class QuickAttention(TorchFunctionMode):
    """A context in which attention with dropout keeps its precision. torch's kernel would convert it to fp32."""

    def __torch_function__(self, function: Callable, types: tuple, arguments: tuple = (), options: Any = None) -> Any:
        options = options or {}
        if function is F.scaled_dot_product_attention and options.get("dropout_p") and len(arguments) == 3:
            given = {name: value for name, value in options.items() if value is not False}
            if given.keys() <= {"attn_mask", "dropout_p", "scale"}:
                return attention(*arguments, **given)
        return function(*arguments, **options)


def attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    dropout_p: float,
    attn_mask: Tensor | None = None,
    scale: float | None = None,
) -> Tensor:
    """As `F.scaled_dot_product_attention`, on [batch, heads, length, width]."""
    scores = (query @ key.mT).float() * (scale or query.shape[-1] ** -0.5)
    if attn_mask is not None:
        is_boolean = attn_mask.dtype == torch.bool
        scores = scores + (torch.where(attn_mask, 0.0, torch.finfo(scores.dtype).min) if is_boolean else attn_mask)
    return dropout(scores.softmax(dim=-1).to(value.dtype), dropout_p) @ value
