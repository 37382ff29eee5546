"""ML-LOC: label correlations that hold only for some rows."""

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from mlx.base.errors import require
from mlx.datasets import Labels
from mlx.encoders import Encoding
from mlx.heads.base import Encode, LogitHead, uniform
from mlx.heads.glocal import k_means
from mlx.losses import Loss, Targets

_MOST_CLUSTERED_CELLS = 20_000_000


class MlLoc(LogitHead):
    """Huang and Zhou, "Multi-Label Learning by Exploiting Label Correlations Locally" (AAAI 2012).

    Rows are clustered by their label vectors. A row's code c, of one share for each cluster, extends its features:

        z = W x + U c + b,  with  c = softmax(V x + d).

    Departures: the paper alternates among SVMs, free codes and centres, and regresses the codes afterwards. Here the
    centres stay fixed, the code is predicted in training too, and a second loss term draws it to the nearest centre.
    """

    constants = {"code_gain": 4.0}  # It lets U grow large in few steps; see `LABEL_TO_LABEL_GAIN`.
    label_axes = {"weight": (0,), "cluster_weight": (0,), "bias": (0,), "centres": (0,)}
    centres: Tensor  # [labels, clusters]

    def __init__(
        self, width: int, labels: int, loss: Loss | None = None, clusters: int = 15, code_weight: float = 0.1
    ) -> None:
        super().__init__(width, labels, loss)
        require(clusters > 0 and code_weight >= 0, "head.clusters must be positive, and head.code_weight not negative")
        self.code_weight, self.coder = code_weight, nn.Linear(width, clusters)
        self.weight = uniform(labels, width, fan_in=width)
        self.cluster_weight = nn.Parameter(torch.zeros(labels, clusters))
        self.register_buffer("centres", torch.zeros(labels, clusters))

    def setup(self, labels: Labels, encode: Encode) -> None:
        super().setup(labels, encode)
        values = labels[:: -(-len(labels) * self.labels // _MOST_CLUSTERED_CELLS)].dense()
        values = np.where(np.isnan(values), labels.priors(), values)
        groups = k_means(values, self.centres.shape[1])
        self.centres.fill_(2)  # No row is nearest to a cluster that stays empty.
        for group in np.unique(groups):
            self.centres[:, group] = torch.from_numpy(values[groups == group].mean(axis=0))

    def weights_to_describe(self, of_instances: bool) -> Tensor:
        return self.weight

    def forward(self, encoding: Encoding) -> Tensor:
        code = self.constants["code_gain"] * self.coder(encoding.pooled).softmax(dim=1)
        return F.linear(encoding.pooled, self.weight, self.bias) + F.linear(code, self.cluster_weight)

    def loss(self, encoding: Encoding, targets: Targets) -> dict[str, Tensor]:
        known = targets.known.to(self.centres)
        distances = known @ self.centres.square() - 2 * (targets.values * known) @ self.centres  # Up to a constant.
        misfit = F.cross_entropy(self.coder(encoding.pooled), distances.argmin(dim=1), reduction="none")
        return super().loss(encoding, targets) | {"code": self.code_weight * (misfit * known.mean(dim=1)).mean()}
