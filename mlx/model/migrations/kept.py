"""The member in which format 2 kept a whole earlier model, for the labels that `keep_labels=true` carried over."""

from pathlib import Path
from typing import Any, Self

from torch import Tensor
from torch.nn import functional as F

from mlx.base.components import Component
from mlx.calibration import Calibration, HeldOut
from mlx.encoders import Batch, Encoder
from mlx.members.architecture import Architecture
from mlx.members.base import Job, Member
from mlx.members.blend import Blend


class KeptMember(Member):
    """Gives an earlier model's calibrated log-odds for its labels, which come first, and 0 for the later ones.

    It learns nothing. `mlx.model.saving` writes and reads its blend as it does a model's own.
    """

    def hold(self, architecture: Architecture, blend: Blend, calibration: Calibration, labels: int) -> Self:
        self.architecture, self.blend, self.calibration, self.labels = architecture, blend, calibration, labels
        reasons = [member.unexportable for member in blend.members.values()]
        reasons += [encoder.unexportable for encoder in blend.encoders().values()]
        self.unexportable = next(filter(None, reasons), None)
        return self.to(blend.device)

    @property
    def components(self) -> list[Component]:
        return [*self.architecture.components.values(), *self.blend.components()]

    @property
    def batch_rows(self) -> int:
        return self.blend.batch_rows

    def own_encoders(self) -> dict[str, Encoder]:
        return self.blend.encoders()

    def fit(self, job: Job) -> HeldOut:
        raise NotImplementedError("it is only ever read from a saved model")

    def forward(self, batch: Batch, fold: int | None = None) -> Tensor:
        logits = self.calibration(self.blend.outputs(batch).scores)
        return F.pad(logits, (0, self.labels - logits.shape[1]))

    def save(self, folder: Path) -> dict[str, Any]:
        return {"calibration": self.calibration.state(), "labels": self.labels}

    def restore(self, state: dict[str, Any], folder: Path, architecture: Architecture, encoder: Encoder) -> Self:
        return self.hold(architecture, self.blend, Calibration.from_state(state["calibration"]), state["labels"])
