"""The layer through which a finished model gains labels, or corrects some, while all the others stay as they were."""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from mlx.calibration.shortlists import highest
from mlx.encoders import Batch
from mlx.encoders.base import under_prefix
from mlx.encoders.matrices import product
from mlx.members.linear import widened
from mlx.members.scorer import Outputs
from mlx.members.vectors import as_matrix


class AddedLabels(nn.Module):
    """Each of its labels scores `gain` times the members' score for it, plus a linear function of the row's vectors.

    A label has a column of its own, so adding one costs that column and changes no other label.

    Args:
        widths: The number of columns of each block of vectors, by its prefix among those that the blend offers.
        labels: The model's labels that it scores, rising. The members score the first `member_labels` of the model's.
    """

    gain: Tensor  # [labels]
    weight: Tensor  # [columns, labels]
    bias: Tensor  # [labels]

    def __init__(self, widths: dict[str, int], labels: list[int], member_labels: int) -> None:
        super().__init__()
        self.widths, self.labels, self.member_labels = widths, labels, member_labels
        self.register_buffer("gain", torch.zeros(len(labels)))
        self.register_buffer("weight", torch.zeros(sum(widths.values()), len(labels)))
        self.register_buffer("bias", torch.zeros(len(labels)))

    def forward(self, vectors: Batch, of_members: Outputs) -> Outputs:
        blocks = (as_matrix(under_prefix(vectors, prefix), width) for prefix, width in self.widths.items())
        linear = sum(map(product, blocks, self.weight.split(list(self.widths.values()))), self.bias)
        return self.merged(of_members, linear + self.carried_over(of_members))

    def carried_over(self, of_members: Outputs) -> Tensor:
        """Return [batch, labels], the part of each score that comes from the members. A shortlist's are all new."""
        sources = [min(label, of_members.scores.shape[1] - 1) for label in self.labels]
        return self.gain * of_members.scores.index_select(1, torch.tensor(sources, device=self.gain.device))

    def merged(self, of_members: Outputs, scores: Tensor) -> Outputs:
        """Return the members' scores with its own, [batch, labels], in their places."""
        labels = torch.tensor(self.labels, device=scores.device)
        if of_members.columns is not None:
            scores, columns = highest(scores, labels, of_members.columns.shape[1])
            return Outputs(torch.cat([of_members.scores, scores], 1), [], torch.cat([of_members.columns, columns], 1))
        place = {label: self.member_labels + column for column, label in enumerate(self.labels)}
        order = [place.get(label, label) for label in range(max(self.member_labels, self.labels[-1] + 1))]
        return Outputs(torch.cat([of_members.scores, scores], 1).index_select(1, labels.new_tensor(order)), [])

    def widen(self, widths: dict[str, int]) -> None:
        """Make room for the columns that these blocks have gained."""
        grown = {key: widths.get(key, width) for key, width in self.widths.items()}
        self.weight, self.widths = widened(self.weight, self.widths, grown), grown

    def only(self, labels: list[int]) -> "AddedLabels":
        """Return a copy that scores just these of its labels."""
        other, columns = AddedLabels(self.widths, labels, self.member_labels), np.searchsorted(self.labels, labels)
        other.load_state_dict({name: values[..., columns] for name, values in self.state_dict().items()})
        return other

    def state(self) -> dict[str, Any]:
        return {"widths": self.widths, "labels": self.labels, "member_labels": self.member_labels}
