"""Quicker dropout and attention for training transformers on a CPU, where torch's own take half of a step."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.overrides import TorchFunctionMode

from mlx.encoders.matrices import dropout

_LONGEST = 1024  # Past this many tokens, the scores take too much memory.


class QuickDropout(nn.Dropout):
    def forward(self, values: Tensor) -> Tensor:
        return dropout(values, self.p if self.training else 0) if values.is_cpu else super().forward(values)


class QuickAttention(TorchFunctionMode):
    """A context in which attention is plain matrix products.

    torch's kernel converts to fp32 for dropout, and without dropout its backward pass in bf16 is slower still.
    """

    def __torch_function__(self, function: Callable, types: tuple, arguments: tuple = (), options: Any = None) -> Any:
        options = options or {}
        if function is F.scaled_dot_product_attention and len(arguments) == 3:
            query = arguments[0]
            is_slow = query.requires_grad and query.dtype == torch.bfloat16 and query.shape[-2] <= _LONGEST
            given = {name: value for name, value in options.items() if value is not False}
            if (is_slow or options.get("dropout_p")) and given.keys() <= {"attn_mask", "dropout_p", "scale"}:
                return attention(*arguments, **given)
        return function(*arguments, **options)


def attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    dropout_p: float = 0.0,
    attn_mask: Tensor | None = None,
    scale: float | None = None,
) -> Tensor:
    """As `F.scaled_dot_product_attention`, on [batch, heads, length, width]."""
    scores = (query * (scale or query.shape[-1] ** -0.5)) @ key.mT
    if attn_mask is not None:
        is_boolean = attn_mask.dtype == torch.bool
        scores = scores + (
            torch.where(attn_mask, 0.0, torch.finfo(scores.dtype).min).to(scores) if is_boolean else attn_mask
        )
    return dropout(scores.softmax(dim=-1).to(value.dtype), dropout_p) @ value
