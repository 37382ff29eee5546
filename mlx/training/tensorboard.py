"""A run's record in TensorBoard."""

from pathlib import Path
from typing import Any

import numpy as np
from scipy.special import expit
from torch.utils.tensorboard import SummaryWriter
from torch.utils.tensorboard.summary import hparams

from mlx.evaluation import Evaluation
from mlx.members.monitor import Monitor
from mlx.members.settings import ResolvedSettings
from mlx.model import Model
from mlx.storage import naming_failures
from mlx.training.folders import EVENTS_SUFFIX

MOST_CURVES = 24
_HEADLINE = ("macro_f1", "micro_f1", "example_f1", "subset_accuracy", "map", "lrap", "brier")


class TensorBoard(Monitor):
    def __init__(self, folder: Path) -> None:
        self.folder, self.step = folder, 0

    def started(self, settings: ResolvedSettings, steps_per_epoch: int, first_step: int) -> None:
        # What a killed run logged after its last checkpoint is about to be logged again.
        purged = first_step + 1 if first_step else None
        with naming_failures(self.folder):
            self.writer = SummaryWriter(self.folder, purge_step=purged, flush_secs=10, filename_suffix=EVENTS_SUFFIX)
        self.step = first_step

    def measured(self, step: int, figures: dict[str, float]) -> None:
        self.step = step
        with naming_failures(self.folder):
            for tag, value in figures.items():
                self.writer.add_scalar(tag, value, step)

    def validated(self, step: int, epoch: int, metrics: dict[str, float], is_best: bool) -> None:
        self.measured(step, {f"val/{name}": value for name, value in metrics.items() if "skipped" not in name})

    def conclude(self, model: Model, config: dict[str, Any], evaluations: dict[str, Evaluation]) -> None:
        """Add the PR curves of the commonest labels, the head's pictures, and the settings with the final metrics."""
        val = evaluations["val"]
        for label in np.argsort(-val.per_label["support"], kind="stable")[:MOST_CURVES]:
            logits, truth = val.calibrated.column(label)
            self.writer.add_pr_curve(f"val_pr/{model.labels[label]}", truth > 0, expit(logits), self.step)
        pictures = (picture for member in model.blend.members.values() for picture in member.pictures().items())
        for name, matrix in pictures:
            from mlx.training.plots import heatmap

            self.writer.add_figure(name, heatmap(matrix.detach().cpu().numpy(), model.labels), self.step)
        final = {
            f"result_{split}/{name}": evaluation.metrics[name]
            for split, evaluation in evaluations.items()
            for name in _HEADLINE
            if name in evaluation.metrics
        }
        settings = config | {"data": config["data"]["train"]}  # How files were read would crowd out the rest.
        # `add_hparams` would open a second file, without the suffix by which we know our own.
        for summary in hparams(_flattened(settings), final):
            self.writer._get_file_writer().add_summary(summary, self.step)
        self.measured(self.step, final)

    def close(self) -> None:
        if writer := vars(self).pop("writer", None):
            with naming_failures(self.folder):
                writer.close()


def _flattened(config: dict[str, Any], prefix: str = "") -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for key, value in config.items():
        if isinstance(value, dict):
            flat |= _flattened(value, f"{prefix}{key}.")
        elif value is not None:
            flat[f"{prefix}{key}"] = value if isinstance(value, int | float) else str(value)[:200]
    return flat
