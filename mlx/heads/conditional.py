"""A head that follows the labels' hierarchy."""

import logging

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from mlx.datasets import Labels
from mlx.datasets.labels.hierarchy import Hierarchy
from mlx.encoders import Encoding
from mlx.heads.base import Encode, LogitHead, uniform
from mlx.losses import Loss

log = logging.getLogger(__name__)


class Conditional(LogitHead):
    """A label's probability is the product of a sigmoid for itself and one for each of its ancestors.

    Each sigmoid then has to tell only whether a label holds given its parents, as in the hierarchical softmax of
    Redmon and Farhadi (CVPR 2017), so a rare label draws on all that its ancestors have learned.
    """

    label_axes = {"weight": (0,), "bias": (0,)}
    lineage: Tensor  # [most ancestors + 1, labels]: each label and its ancestors, filled up with the number of labels.

    def __init__(self, width: int, labels: int, loss: Loss | None = None) -> None:
        super().__init__(width, labels, loss)
        self.weight = uniform(labels, width, fan_in=width)
        self.register_buffer("lineage", torch.arange(labels)[None])

    @torch.no_grad()
    def setup(self, labels: Labels, encode: Encode) -> None:
        super().setup(labels, encode)
        if not (hierarchy := Hierarchy.of(labels.space)):
            log.warning("head=conditional is the same as head=linear here, since the labels have no hierarchy")
            return
        cells, priors = hierarchy.ancestors.tocoo(), labels.priors()
        lineage = np.full((np.bincount(cells.row).max(), self.labels), self.labels)
        lineage[np.arange(cells.nnz) - hierarchy.ancestors.indptr[cells.row], cells.row] = cells.col
        self.lineage = torch.from_numpy(lineage).to(self.bias.device)
        above = np.where(hierarchy.parents == np.arange(self.labels), 1, priors[hierarchy.parents]).min(axis=0)
        self.bias.copy_(torch.from_numpy(priors / above).clamp(max=0.95).logit())

    def forward(self, encoding: Encoding) -> Tensor:
        given_parents = F.pad(F.logsigmoid(F.linear(encoding.pooled, self.weight, self.bias)), (0, 1))
        log_probability = given_parents.T[self.lineage].sum(dim=0).T
        return log_probability - (1 + 1e-6 - log_probability.exp()).log()
