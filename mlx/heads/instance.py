"""A score for each label and instance, pooled over a row's instances."""

import logging

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from mlx.base.errors import require
from mlx.encoders import Encoding
from mlx.heads.base import LogitHead, uniform
from mlx.losses import Loss, Targets

log = logging.getLogger(__name__)

_USUAL_INSTANCES = 64


class Instance(LogitHead):
    """A label holds if some instance of the row shows it: a patch of an image, or a token of a text.

    With s_ij a linear score of instance i for label j, and n instances, the label's logit is

        w_j . pooled + b_j + log(sum_i exp(r s_ij) / n) / r.

    The last term is the log-sum-exp pooling of Pinheiro and Collobert, "From Image-level to Pixel-level Labeling with
    Convolutional Networks" (CVPR 2015). Departures: the linear score of the pooled vector is added to it. And for
    bags and windows, n is that of a typical training row, since each further instance is one more chance of a label.

    Args:
        sharpness: r. Toward 0 the pooling becomes the mean, and as it grows, the maximum.
    """

    uses_tokens = True
    label_axes = {"weight": (0,), "instance_weight": (0,), "bias": (0,)}
    told_of_no_instances = False
    usual_size: Tensor

    def __init__(self, width: int, labels: int, loss: Loss | None = None, sharpness: float = 1.0) -> None:
        super().__init__(width, labels, loss)
        require(sharpness > 0, "head.sharpness must be positive")
        self.sharpness, self.floats_per_row = sharpness, _USUAL_INSTANCES * labels
        self.weight = uniform(labels, width, fan_in=width)
        self.instance_weight = nn.Parameter(torch.zeros(labels, width))
        self.register_buffer("usual_size", torch.zeros(1))  # 0 where each row's own n counts.

    def setup_instances(self, sizes: np.ndarray) -> None:
        self.usual_size.fill_(float(np.exp(np.log(sizes).mean())))

    def weights_to_describe(self, of_instances: bool) -> Tensor:
        return self.instance_weight if of_instances else self.weight

    def instance_scores(self, tokens: Tensor) -> Tensor:
        """[batch, instances, width] -> [batch, instances, labels]."""
        return F.linear(tokens, self.instance_weight)

    def instance_logits(self, encoding: Encoding) -> Tensor:
        """Return the logits that each instance would get as a row of its own, [batch, instances, labels]."""
        assert encoding.tokens is not None
        return F.linear(encoding.tokens, self.weight + self.instance_weight, self.bias)

    def forward(self, encoding: Encoding) -> Tensor:
        pooled, tokens, mask = encoding
        logits = F.linear(pooled, self.weight, self.bias)
        if tokens is None or mask is None:
            return logits
        scores = (self.sharpness * self.instance_scores(tokens)).masked_fill(~mask[..., None], -torch.inf)
        size = torch.where(self.usual_size > 0, self.usual_size, mask.sum(dim=1, keepdim=True).to(scores))
        return logits + (scores.logsumexp(dim=1) - size.log()) / self.sharpness

    def loss(self, encoding: Encoding, targets: Targets) -> dict[str, Tensor]:
        if encoding.tokens is None and not self.told_of_no_instances:
            self.told_of_no_instances = True
            log.warning("head=instance is the same as head=linear here, since this encoder gives no tokens or patches")
        return super().loss(encoding, targets)
