"""Label queries that attend over the encoder's tokens."""

from typing import Self

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from mlx.base.errors import require
from mlx.base.label_map import LabelMap
from mlx.datasets import Labels
from mlx.encoders import Encoding
from mlx.heads.base import LogitHead, uniform
from mlx.losses import Loss


class Query(LogitHead):
    """Ridnik et al., "ML-Decoder: Scalable and Versatile Classification Head" (WACV 2023).

    One cross-attention layer without self-attention; each query is read out to its own group of labels, so the cost
    of attention does not grow with them. Departures: a narrower default width, learned queries, and no dropout. An
    encoder without tokens gives every query the same vector, and attention then does nothing.
    """

    uses_tokens = True

    def __init__(
        self,
        width: int,
        labels: int,
        loss: Loss | None = None,
        queries: int = 100,
        hidden: int = 128,
        attention_heads: int = 4,
    ) -> None:
        super().__init__(width, labels, loss)
        require(min(queries, hidden, attention_heads) > 0, "head.queries, hidden and attention_heads must be positive")
        require(hidden % attention_heads == 0, "head.hidden must be a multiple of head.attention_heads")
        group = -(-labels // min(queries, labels))
        queries = -(-labels // group)
        self.attention_heads, self.floats_per_row = attention_heads, 8 * queries * hidden + labels
        self.queries = nn.Parameter(0.5 * torch.randn(queries, hidden))
        self.embed, self.keys_and_values = nn.Linear(width, hidden), nn.Linear(hidden, 2 * hidden)
        self.norms = nn.ModuleList([nn.LayerNorm(hidden), nn.LayerNorm(hidden)])
        self.feed_forward = nn.Sequential(nn.Linear(hidden, 2 * hidden), nn.ReLU(), nn.Linear(2 * hidden, hidden))
        self.readout = uniform(queries, hidden, group, fan_in=hidden)

    def remap(self, saved: Self, label_map: LabelMap, labels: Labels) -> None:
        """Take over the layers and each label's readout. A group of labels takes the query that its first one had."""
        for name, layer in self.named_children():
            for weight, saved_weight in zip(layer.parameters(), saved.get_submodule(name).parameters(), strict=True):
                label_map.copy(weight, saved_weight)
        label_map.copy(self.bias, saved.bias, 0)
        group, old_group = self.readout.shape[2], saved.readout.shape[2]
        query, old_query = label_map.new // group, label_map.old // old_group
        self.readout[query, :, label_map.new % group] = saved.readout[old_query, :, label_map.old % old_group]
        first = query.diff(prepend=torch.tensor([-1])) != 0
        self.queries[query[first]] = saved.queries[old_query[first]]

    def attend(self, encoding: Encoding) -> Tensor:
        """[batch, queries, hidden], or one vector for all queries if there are no tokens."""
        pooled, tokens, mask = encoding
        embedded = self.embed(pooled[:, None] if tokens is None else tokens).relu()
        keys, values = self.keys_and_values(embedded).chunk(2, dim=2)
        if mask is None:
            return values
        parts = (self.queries.expand(pooled.shape[0], -1, -1), keys, values)
        queries, keys, values = (part.unflatten(2, (self.attention_heads, -1)).transpose(1, 2) for part in parts)
        return F.scaled_dot_product_attention(queries, keys, values, mask[:, None, None]).transpose(1, 2).flatten(2)

    def forward(self, encoding: Encoding) -> Tensor:
        state = self.norms[0](self.queries + self.attend(encoding))
        state = self.norms[1](state + self.feed_forward(state))
        return torch.einsum("bqh,qhg->bqg", state, self.readout).flatten(1)[:, : self.labels] + self.bias
