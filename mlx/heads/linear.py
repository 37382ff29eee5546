"""One linear layer."""

from torch import Tensor
from torch.nn import functional as F

from mlx.encoders import Encoding
from mlx.heads.base import LogitHead, uniform
from mlx.losses import Loss


class Linear(LogitHead):
    """A logit for each label from one shared layer: binary relevance over the encoder's features."""

    def __init__(self, width: int, labels: int, loss: Loss | None = None) -> None:
        super().__init__(width, labels, loss)
        self.weight = uniform(labels, width, fan_in=width)

    def forward(self, encoding: Encoding) -> Tensor:
        return F.linear(encoding.pooled, self.weight, self.bias)
