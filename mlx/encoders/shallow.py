"""The shallow network behind `mlp` and `tfidf`."""

import copy
from typing import Any, Self

import torch
from torch import Tensor
from torch.nn import functional as F

from mlx.base.errors import require
from mlx.datasets import Inputs
from mlx.encoders.base import Batch, Encoder, Encoding
from mlx.encoders.frozen import EncodingCache
from mlx.encoders.matrices import InputLayer, dropout


class ShallowEncoder(Encoder):
    """One layer, trained from scratch on a matrix that the subclass prepares.

    Dense columns enter both as they are and as ramps, the piecewise linear embedding of Gorishniy, Rubachev and
    Babenko (NeurIPS 2022), so that a unit can respond to a range of one column as a tree would. The output of sparse
    inputs is scaled to a fixed length, which lets rare labels be learned before frequent ones are overfitted.
    """

    scoring_rows = 1024
    can_be_shared = True
    constants = {
        "ramp_centres": [-1.5, -0.5, 0.5, 1.5],  # In standard deviations; each ramp rises over one.
        "most_ramped_columns": 512,  # Wider tables are mostly embeddings, whose single columns mean little.
        "output_length": 8.0,
    }

    def __init__(self, hidden: int, linear: int, dropout: float, input_dropout: float | None) -> None:
        super().__init__()
        require(min(hidden, linear) >= 0 < hidden + linear, "encoder.hidden + encoder.linear must be positive")
        require(0 <= dropout < 1 and 0 <= (input_dropout or 0) < 1, "encoder dropout rates must lie in [0, 1)")
        self.width, self.hidden, self.dropout, self.input_dropout = hidden + linear, hidden, dropout, input_dropout

    def build_layer(self, inputs: int, is_sparse: bool) -> Self:
        centres = self.constants["ramp_centres"]
        self.is_sparse, self.ramped = is_sparse, not is_sparse and inputs <= self.constants["most_ramped_columns"]
        if self.input_dropout is None:
            self.input_dropout = 0.2 if is_sparse else 0.4 * min(1, inputs / 50)  # Few columns cannot spare many.
        self.layer = InputLayer(inputs * (1 + len(centres)) if self.ramped else inputs, self.width)
        self.register_buffer("centres", torch.tensor(centres)[:, None], persistent=False)
        return self

    def forward(self, batch: Batch) -> Encoding:
        name = "values" if "values" in batch else "features"
        rate = (self.input_dropout or 0) if self.training else 0
        inputs = self._with_ramps(batch[name], rate) if self.ramped else dropout(batch[name], rate)
        hidden, linear = self.layer(batch | {name: inputs}).tensor_split([self.hidden], dim=1)
        pooled = torch.cat([hidden.relu(), linear], dim=1)
        if self.is_sparse:
            inverse_length = (pooled.square().sum(dim=1, keepdim=True) + 1e-8).rsqrt()
            pooled = pooled * (self.constants["output_length"] * inverse_length)
        return Encoding(dropout(pooled, self.dropout) if self.training else pooled)

    def _with_ramps(self, features: Tensor, rate: float) -> Tensor:
        """[batch, columns] -> [batch, 5 columns]; dropout takes all of a column's five at once."""
        features = features[:, None]
        embedded = torch.cat([features, F.hardtanh(2 * (features - self.get_buffer("centres")))], dim=1)
        return (embedded * dropout(torch.ones_like(features), rate)).flatten(1)

    def fixed_features(self, inputs: Inputs, cache: EncodingCache) -> Any:
        return self.prepare(inputs).matrices()[""]

    def for_another_fold(self) -> Self:
        other = copy.deepcopy(self)
        other.layer.reset_parameters()  # Fold models that start apart average better.
        return other
