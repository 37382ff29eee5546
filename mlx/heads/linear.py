"""One linear layer."""

import torch
from torch import Tensor
from torch.nn import functional as F

from mlx.base.errors import require
from mlx.base.hardware import to_device
from mlx.encoders import Encoding
from mlx.heads.base import LogitHead, has_many_labels, uniform
from mlx.losses import CellLoss, Loss, Targets

_NEGATIVES = 2048


class Linear(LogitHead):
    """A logit for each label from one shared layer: binary relevance over the encoder's features.

    Args:
        negatives: Train on the labels that a batch has, and on this many drawn from all the others, weighted so
            that the loss is unbiased. By default that is done for very many labels only; 0 never does it.
    """

    label_axes = {"weight": (0,), "bias": (0,)}

    def __init__(self, width: int, labels: int, loss: Loss | None = None, negatives: int | None = None) -> None:
        super().__init__(width, labels, loss)
        usual = _NEGATIVES if has_many_labels(labels) else 0
        self.negatives = usual if negatives is None else negatives
        require(self.negatives >= 0, "head.negatives must not be negative")
        samples_well = isinstance(self.criterion, CellLoss) and self.criterion.treats_labels_alike
        require(samples_well or not self.negatives, "this loss cannot sample negatives; try bce, or head.negatives=0")
        self.weight = uniform(labels, width, fan_in=width)

    def weights_to_shrink(self) -> list[Tensor]:
        return [self.weight]

    def weights_to_describe(self, of_instances: bool) -> Tensor:
        return self.weight

    def forward(self, encoding: Encoding) -> Tensor:
        return F.linear(encoding.pooled, self.weight, self.bias)

    def loss(self, encoding: Encoding, targets: Targets) -> dict[str, Tensor]:
        if not (self.negatives and self.training and isinstance(self.criterion, CellLoss)):
            return super().loss(encoding, targets)
        row, column, value = targets.cells
        present, place = (to_device(part, column.device) for part in targets.host.cells[1].unique(return_inverse=True))
        drawn = torch.randint(self.labels, (self.negatives,), device=column.device)
        chosen = torch.cat([present, drawn])
        is_present = torch.zeros_like(self.bias, dtype=torch.bool).index_fill_(0, present, True)
        weights = torch.cat([torch.ones_like(present), ~is_present[drawn] * (self.labels / self.negatives)])
        narrow = Targets((targets.shape[0], len(chosen)), (row, place, value), targets.rows)
        logits = F.linear(encoding.pooled, self.weight.index_select(0, chosen), self.bias[chosen])
        costs = (self.criterion.cells(logits, narrow.values) * narrow.known).mean(dim=0)
        return {"labels": costs @ weights / self.labels}
