"""The loss by which a student learns its teacher."""

from torch import Tensor
from torch.nn import functional as F

from mlx.base.errors import require
from mlx.losses.base import Loss, Targets, at_least_fp32

_MOST_LOG_ODDS = 9.0


class LogOdds(Loss):
    """Cross-entropy with soft targets, and the squared error of their log-odds (Ba and Caruana, NeurIPS 2014).

    The latter shows how a teacher ranks the rows that it finds unlikely, which their probabilities hardly do.

    Args:
        weight: That of the squared error.
    """

    def __init__(self, weight: float = 0.02) -> None:
        super().__init__()
        require(weight >= 0, "loss.weight must not be negative")
        self.weight = weight

    def forward(self, logits: Tensor, targets: Targets) -> Tensor:
        logits = at_least_fp32(logits)
        values = targets.values.to(logits)
        squared = (logits - values.logit().clamp(-_MOST_LOG_ODDS, _MOST_LOG_ODDS)).square()
        cross_entropy = F.binary_cross_entropy_with_logits(logits, values, reduction="none")
        return ((cross_entropy + self.weight * squared) * targets.known).mean()
