"""The member with which `keep_labels=true` carries an earlier model over."""

from pathlib import Path
from typing import Any, Self

from torch import Tensor
from torch.nn import functional as F

from mlx.base.components import Component
from mlx.base.distributed import together
from mlx.calibration import Calibration, HeldOut
from mlx.encoders import Batch, Encoder
from mlx.members.architecture import Architecture
from mlx.members.base import Job, Member
from mlx.members.blend import Blend
from mlx.members.folds import Folds

KEPT = "kept"


class KeptMember(Member):
    """Gives an earlier model's calibrated log-odds for its labels, which come first, and 0 for the later ones.

    It learns nothing. `mlx.model.saving` writes and reads its blend as it does a model's own.
    """

    def hold(self, architecture: Architecture, blend: Blend, calibration: Calibration, labels: int) -> Self:
        self.architecture, self.blend, self.calibration, self.labels = architecture, blend, calibration, labels
        reasons = [own.unexportable for own in (*blend.members.values(), *blend.encoders().values())]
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
        """The earlier model may have trained on these rows, so its scores serve only to keep it, never to fit it."""
        with together():
            inputs = self.blend.prepare(job.train.inputs)
            val = (self.blend.prepare(job.val.inputs), job.val.truth) if job.val else ()
        return Folds(job.settings.folds, job.fold_of_row, inputs, job.train.truth, *val).held_out(self)

    def forward(self, batch: Batch, fold: int | None = None) -> Tensor:
        logits = self.calibration(self.blend.outputs(batch).scores)
        return F.pad(logits, (0, self.labels - logits.shape[1]))

    def save(self, folder: Path) -> dict[str, Any]:
        return {"calibration": self.calibration.state(), "labels": self.labels}

    def restore(self, state: dict[str, Any], folder: Path, architecture: Architecture, encoder: Encoder) -> Self:
        return self.hold(architecture, self.blend, Calibration.from_state(state["calibration"]), state["labels"])
