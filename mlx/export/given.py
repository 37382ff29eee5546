"""A bundle's second graph, which revises the first one's outputs for rows of which some labels are given."""

import logging
from pathlib import Path

import torch
from torch import Tensor, nn

from mlx.calibration import Decider
from mlx.calibration.ancestry import Ancestry
from mlx.export.graph import traced
from mlx.model import Model

log = logging.getLogger(__name__)

_LEAST, _MOST = 1e-30, 1 - 2**-24  # The probabilities whose log-odds are finite in fp32.


class _GivenGraph(nn.Module):
    def __init__(self, decider: Decider) -> None:
        super().__init__()
        self.decider = decider

    def forward(self, tensors: list[Tensor]) -> tuple[Tensor, ...]:
        (probabilities, given), decider = tensors, self.decider
        if hierarchy := decider.calibration.hierarchy:
            ancestry = Ancestry(hierarchy, given, None)
            given = torch.where(ancestry.raised(given) > 0, 1.0, ancestry.capped(given).clamp(max=0))
        logits = probabilities.clamp(min=_LEAST).log() - (1 - probabilities.clamp(max=_MOST)).log()
        logits, chosen, review = decider.decided_with(logits, logits >= 0, None, given)
        return logits.sigmoid(), chosen, *([] if review is None else [review])


def write_given_graph(model: Model, path: Path) -> None:
    """Both inputs are float32 [rows, labels]: the first graph's probabilities, and the cells as in `Given`."""
    if model.head_uses_given:
        log.info("with given labels, the bundle uses the links between labels, and not the head's own view of them")
    graph, shape = _GivenGraph(model.decider).eval(), (2, len(model.labels))
    example = {"before": torch.full(shape, 0.5), "given": torch.zeros(shape)}
    outputs = ["probabilities", "decisions", "review"][: len(graph(list(example.values())))]
    program = traced(graph, example, outputs, [{0: "batch"}] * 2)
    path.write_bytes(program.model_proto.SerializeToString())
