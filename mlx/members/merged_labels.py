"""Merging and dropping a finished model's labels, without touching its members."""

from typing import Any

import torch
from torch import Tensor, nn

from mlx.encoders import Batch
from mlx.members.linear.added_labels import AddedLabels
from mlx.members.scorer import Outputs


class MergedLabels(nn.Module):
    """Gives each label the highest of its parts' scores, each after a linear map. A retired label is no one's part.

    Args:
        parts: For each label, the columns of the scores that come in. The first is the commonest.
        added: The labels that the model had gained by then, which are scored first.
    """

    sources: Tensor  # [labels, most parts], like the two below. A label with fewer parts repeats its first.
    slope: Tensor
    offset: Tensor

    def __init__(self, parts: list[list[int]], added: AddedLabels | None) -> None:
        super().__init__()
        self.parts, self.added, most = parts, added, max(map(len, parts))
        sources = torch.tensor([own + own[:1] * (most - len(own)) for own in parts])
        self.register_buffer("sources", sources, persistent=False)
        self.register_buffer("slope", torch.ones(sources.shape))
        self.register_buffer("offset", torch.zeros(sources.shape))

    def forward(self, vectors: Batch, outputs: Outputs) -> Outputs:
        return Outputs(self.merged((self.added(vectors, outputs) if self.added else outputs).scores), [])

    def merged(self, scores: Tensor) -> Tensor:
        gathered = scores.index_select(1, self.sources.flatten()).unflatten(1, tuple(self.sources.shape))
        return (gathered * self.slope + self.offset).amax(dim=2)

    def state(self) -> dict[str, Any]:
        return {"parts": self.parts, "added": self.added and self.added.state()}

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> "MergedLabels":
        return cls(state["parts"], state["added"] and AddedLabels(**state["added"]))
