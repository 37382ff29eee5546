"""The head contract."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from typing import Any, ClassVar, Self

import numpy as np
import torch
from scipy import sparse
from torch import Tensor, nn
from torch.nn import functional as F

from mlx.base.errors import require
from mlx.base.label_map import LabelMap
from mlx.datasets import Labels
from mlx.encoders import Encoding
from mlx.losses import Loss, Targets
from mlx.losses.bce import Bce

# Computes the pooled encodings of the training rows, [rows, width], with the encoder as it is at that moment.
Encode = Callable[[], Tensor]

MANY_LABELS = 10_000
# Multiplies the weights from one label to another. Each must grow as large as a sum of many feature weights, and
# without the gain it would get there long after the rest had overfitted.
LABEL_TO_LABEL_GAIN = 8.0
LABELS_DRAWN = 40
_PRIME = 1_000_003


def has_many_labels(labels: int) -> bool:
    """Whether to use the defaults for many labels: a label tree, sampled negatives, shortlists and one fold."""
    return labels > MANY_LABELS


class Head(nn.Module, ABC):
    """Turns encodings into one fp32 score a label, and owns the loss that trains it.

    The constructor takes `(width, labels)`, then a loss if the head takes one, then options with defaults.

    Attributes:
        takes_loss: The kind of `Loss` that it can be trained with; None if it has an objective of its own.
        uses_tokens: It attends over the encoder's tokens, where there are any.
        finds_highest: It can find a shortlist without scoring every label; see `highest`.
        unexportable: Why it cannot be written as ONNX, if so.
        label_axes: For each weight that has an entry a label, the axes that run over them; `init=` needs this.
        constants: Numbers that shape its scores, which are saved with the model; see `Component`.
        floats_per_row: About how many numbers scoring one row takes, which bounds the batch size.
        epoch: Set by the training loop, from 0.
    """

    takes_loss: ClassVar[type[Loss] | None] = None
    uses_tokens: ClassVar[bool] = False
    finds_highest: ClassVar[bool] = False
    unexportable: ClassVar[str | None] = None
    constants: Mapping[str, Any] = {}
    label_axes: ClassVar[dict[str, tuple[int, ...]] | None] = None
    epoch: int = 0

    def __init__(self, width: int, labels: int) -> None:
        super().__init__()
        self.width, self.labels, self.floats_per_row = width, labels, labels

    def setup(self, labels: Labels, encode: Encode) -> None:
        """Look at the training rows once, before training. What prediction needs goes into buffers."""

    def setup_features(self, features: sparse.csr_array, rows: np.ndarray) -> None:
        """Before `setup`, look at the training `rows` of the encoder's own input, if that is one sparse matrix."""

    def setup_instances(self, sizes: np.ndarray) -> None:
        """Look at each training row's number of instances, if the rows are bags or texts in windows."""

    def weights_to_shrink(self) -> list[Tensor]:
        """Return the weights that start near zero where the features are informative from the first step.

        At their usual size they are noise in the scores, which early stopping leaves there. An encoder that trains from
        scratch needs that size, and learns far more slowly without it.
        """
        return []

    def weights_to_describe(self, of_instances: bool) -> Tensor | None:
        """Return the weight [labels, width] to initialise from label descriptions, for pooled vectors or instances."""
        return None

    def remap(self, saved: Self, label_map: LabelMap, labels: Labels) -> None:
        """After `setup`, take over a trained head's weights. Called on the CPU, without gradients."""
        can_remap = self.has_same_labels(saved, label_map) or self.label_axes is not None
        require(can_remap, "its head cannot change labels, since it has no label_axes")
        weights, saved_weights, axes = self.state_dict(), saved.state_dict(), self.label_axes or {}
        for name in dict(self.named_parameters()) | axes:
            label_map.copy(weights[name], saved_weights[name], *axes.get(name, ()))

    def has_same_labels(self, saved: Self, label_map: LabelMap) -> bool:
        """Whether it has the saved head's labels, in the same order."""
        return saved.labels == self.labels == len(label_map.old) and torch.equal(*label_map)

    def use_sparse_gradients(self) -> list[nn.Parameter]:
        """Give sparse gradients from now on to the weights of which a step uses few rows, and return those."""
        return []

    def refresh(self, labels: Labels, encode: Encode) -> None:
        """Update any stored encodings after an epoch, in which the encoder has changed."""

    @abstractmethod
    def forward(self, encoding: Encoding) -> Tensor:
        """[batch, labels]; higher is likelier. Log-odds calibrate best."""

    @abstractmethod
    def loss(self, encoding: Encoding, targets: Targets) -> dict[str, Tensor]:
        """Named terms whose sum is minimised, each a mean over rows that unknown cells do not affect."""

    def highest(self, encoding: Encoding, size: int) -> tuple[Tensor, Tensor]:
        """Return each row's highest scores and their labels, both [batch, size]."""
        raise NotImplementedError

    def decode(self, encoding: Encoding) -> Tensor:
        """The head's own label sets, bool [batch, labels], for `decision=native`."""
        raise NotImplementedError

    def complete(self, encoding: Encoding, targets: Targets) -> Tensor:
        """Scores that also draw on the row's given labels. Held-out rows decide how far they count."""
        return self(encoding)

    def idle_options(self) -> dict[str, str]:
        """Return the options that have no effect given the others, each with the reason."""
        return {}

    def pictures(self) -> dict[str, Tensor]:
        """Named [n, n] matrices over the first n labels, to draw in TensorBoard."""
        return {}

    @property
    def is_distribution(self) -> bool:
        """Whether the scores are logits of a softmax over the labels."""
        return any(module.is_distribution for module in self.modules() if isinstance(module, Loss))

    def _load_from_state_dict(self, state: dict[str, Tensor], prefix: str, *arguments: Any) -> None:
        # Some shapes, such as the number of label sets, are known only after `setup`, so they come with the weights.
        for name, tensor in [*self.named_parameters(recurse=False), *self.named_buffers(recurse=False)]:
            if (saved := state.get(prefix + name)) is not None and saved.shape != tensor.shape:
                tensor.data = tensor.new_empty(saved.shape)
        super()._load_from_state_dict(state, prefix, *arguments)

    @classmethod
    def decodes(cls) -> bool:
        return cls.decode is not Head.decode


class LogitHead(Head):
    """A head whose scores are logits for any loss. `bias` is [labels], and starts at the labels' priors."""

    takes_loss: ClassVar[type[Loss] | None] = Loss

    def __init__(self, width: int, labels: int, loss: Loss | None = None) -> None:
        super().__init__(width, labels)
        self.criterion = loss or Bce()
        self.bias = nn.Parameter(torch.zeros(labels))

    def setup(self, labels: Labels, encode: Encode) -> None:
        self.criterion.setup(labels)
        with torch.no_grad():
            self.bias.copy_(torch.from_numpy(labels.priors()).logit())

    def loss(self, encoding: Encoding, targets: Targets) -> dict[str, Tensor]:
        return {"labels": self.criterion(self(encoding), targets)}


def uniform(*shape: int, fan_in: int) -> nn.Parameter:
    """Return weights drawn as `nn.Linear` draws them."""
    return nn.Parameter(torch.empty(shape).uniform_(-(fan_in**-0.5), fan_in**-0.5))


def hidden_loss(scores_given: Callable[[Tensor], Tensor], targets: Targets, epoch: int) -> Tensor:
    """Reveal a random share of each row's known cells, and return the cross-entropy of the rest.

    Args:
        scores_given: Takes a mask of the revealed cells, and returns log-odds; both are [batch, labels].
    """
    # The draws are a hash of row, label and epoch, so that a row's loss does not depend on its batch or its process.
    rows, labels = targets.rows[:, None] + 1, torch.arange(1, targets.shape[1] + 2, device=targets.rows.device)
    draws = (rows * 7919 + labels * 104_729 + (rows + 997 * epoch) * labels * 31 + epoch * 15_485_863) % _PRIME
    draws = (draws * draws % _PRIME * draws) % _PRIME
    is_given = targets.known & (draws[:, 1:] < draws[:, :1])
    return F.binary_cross_entropy_with_logits(
        scores_given(is_given), targets.values, (targets.known & ~is_given).float()
    )
