"""Label distribution learning."""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from mlx.base.errors import MlxError
from mlx.datasets import Labels
from mlx.losses.base import Loss, Targets, at_least_fp32


class Kl(Loss):
    """KL(labels || softmax), for rows of weights that sum to 1: Geng, "Label Distribution Learning" (TKDE 2016).

    Where some cells are unknown, both sides are distributions over the known ones.
    """

    is_distribution = True

    def check(self, labels: Labels) -> None:
        cells = labels.matrix.tocoo()
        sums = np.bincount(cells.row, np.nan_to_num(cells.data), len(labels))
        is_wrong = (sums > 1.02) | ((sums < 0.98) & (labels.unknown.sum(axis=1) == 0))
        if is_wrong.any():
            found = f"training row {is_wrong.argmax() + 1} sums to {sums[is_wrong][0]:g}"
            raise MlxError(f"loss=kl needs label weights that sum to 1, but {found}")

    def forward(self, logits: Tensor, targets: Targets) -> Tensor:
        log_p = at_least_fp32(logits).masked_fill(~targets.known, -1e4).log_softmax(dim=1)
        wanted = F.normalize(targets.values, p=1, dim=1)
        return (torch.xlogy(wanted, wanted) - wanted * log_p).sum(dim=1).mean()
