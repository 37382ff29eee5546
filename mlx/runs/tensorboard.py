"""A run's record in TensorBoard."""

import base64
import io
import textwrap
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from PIL import Image
from scipy.special import expit
from torch.utils.tensorboard import SummaryWriter
from torch.utils.tensorboard.summary import hparams

from mlx.base.errors import listing, require
from mlx.base.storage import naming_failures
from mlx.datasets import Dataset
from mlx.evaluation import Evaluation
from mlx.members.listener import RunListener
from mlx.members.settings import ResolvedSettings
from mlx.model import Model
from mlx.runs.folders import EVENTS_SUFFIX
from mlx.runs.projector import write_projections
from mlx.runs.watching import Glimpse

_MOST_CURVES = 24
_EXAMPLES = 8
_OF_BOTH = ("loss", "map", "lrap", "micro_f1")
_HEADLINE = ("macro_f1", "micro_f1", "example_f1", "subset_accuracy", "map", "lrap", "brier")


class TensorBoard(RunListener):
    def __init__(self, folder: Path) -> None:
        self.folder, self.step = folder, 0
        self.purged: int | None = None

    def started(self, settings: ResolvedSettings, steps_per_epoch: int, first_step: int) -> None:
        # What a killed run logged after its last checkpoint is about to be logged again.
        self.step, self.purged = first_step, first_step + 1 if first_step else None
        pairs = {name: ["Multiline", [f"^train/{name}$", f"^val/{name}$"]] for name in _OF_BOTH}
        self.writer.add_custom_scalars({"training and held-out rows": pairs})
        self.writer.flush()

    @cached_property
    def writer(self) -> SummaryWriter:
        with naming_failures(self.folder):
            return SummaryWriter(self.folder, purge_step=self.purged, flush_secs=10, filename_suffix=EVENTS_SUFFIX)

    def measured(self, step: int, figures: dict[str, float]) -> None:
        self.step = step
        with naming_failures(self.folder):
            for tag, value in figures.items():
                self.writer.add_scalar(tag, value, step)

    def conclude(self, model: Model, config: dict[str, Any], evaluations: dict[str, Evaluation]) -> None:
        """Add the PR curves of the commonest labels, the head's pictures, and the settings with the final metrics."""
        val = evaluations["val"]
        for label in np.argsort(-val.per_label["support"][: len(model.schema.labels)], kind="stable")[:_MOST_CURVES]:
            logits, truth = val.calibrated.column(label)
            self.writer.add_pr_curve(f"val_pr/{model.labels[label]}", truth > 0, expit(logits), self.step)
        pictures = (picture for member in model.blend.members.values() for picture in member.pictures().items())
        for name, matrix in () if model.blend.merges else pictures:
            from mlx.runs.plots import heatmap

            self.writer.add_figure(name, heatmap(matrix.detach().cpu().numpy(), model.labels), self.step)
        final = final_figures(evaluations)
        settings = config | {
            "data": config["data"].get("train") or config["data"]["pool"]
        }  # How files were read would crowd out the rest.
        # `add_hparams` would open a second file, without the suffix that marks the files of mlx.
        for summary in hparams(flattened(settings), final):
            self.writer._get_file_writer().add_summary(summary, self.step)

    def show_examples(self, model: Model, rows: Dataset, evaluation: Evaluation) -> None:
        """Add a few held-out inputs, each with its true and its predicted labels. `evaluation` is of these `rows`."""
        prediction = evaluation.prediction
        for number, row in enumerate(np.unique(np.linspace(0, len(rows) - 1, _EXAMPLES).astype(int)), start=1):
            shown, chosen = rows.inputs.preview(row), np.flatnonzero(prediction.chosen[row])
            given = zip(prediction.labels[row, chosen], expit(prediction.logits[row, chosen]), strict=True)
            lines = [
                f"id: {rows.ids[row]}",
                *shown.get("text", "").splitlines(),
                f"true: {listing((model.labels[label] for label in rows.truth[row : row + 1].positive.indices), 20)}",
                f"predicted: {listing((f'{model.labels[label]} ({chance:.2f})' for label, chance in given), 20)}",
            ]
            self.write_text(f"examples/{number}", lines)
            if "image" in shown:
                image = Image.open(io.BytesIO(base64.b64decode(shown["image"].partition(",")[2])))
                self.writer.add_image(f"examples/{number}", np.asarray(image), self.step, dataformats="HWC")

    def show_networks(self, glimpses: dict[str, Glimpse], rows: Dataset) -> None:
        """Add each network's vectors to the projector, and any label sets that its head decodes."""
        names = np.array(rows.truth.names, object)
        for member, (positions, _, sets) in glimpses.items():
            lines = []
            for row, decoded in zip(positions, () if sets is None else sets, strict=False):
                true = rows.truth[row : row + 1].positive.indices
                verdict = "right" if set(true) == set(np.flatnonzero(decoded)) else "differs"
                lines += [f"id {rows.ids[row]}: {verdict}", f"  true:    {listing(names[np.sort(true)], 20)}"]
                lines.append(f"  decoded: {listing(names[decoded], 20)}")
            if lines:
                self.write_text(f"decoded_sets/{member}", lines)
        write_projections(self.folder, glimpses, rows)

    def write_text(self, tag: str, lines: list[str]) -> None:
        """TensorBoard renders Markdown, in which an indented block stays text."""
        block = textwrap.indent("\n".join("\n".join(lines).splitlines()), "    ")
        self.writer.add_text(tag, block.encode(errors="replace").decode(), self.step)

    def close(self) -> None:
        if writer := vars(self).pop("writer", None):
            with naming_failures(self.folder):
                writer.close()


def validation_figures(epoch: int, metrics: dict[str, float]) -> dict[str, float]:
    return {"epoch": epoch} | {f"val/{name}": value for name, value in metrics.items() if "skipped" not in name}


def final_figures(evaluations: dict[str, Evaluation]) -> dict[str, float]:
    return {
        f"result_{split}/{name}": evaluation.metrics[name]
        for split, evaluation in evaluations.items()
        for name in _HEADLINE
    }


def read_history(folder: Path) -> pd.DataFrame:
    """Return a row for each epoch, with the last value that it logged under each tag."""
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    events = EventAccumulator(str(folder), {"scalars": 0}).Reload()
    tags = [tag for tag in events.Tags()["scalars"] if not tag.startswith(("result_", "val_ap/"))]
    by_step = pd.DataFrame(
        {tag: {event.step: event.value for event in events.Scalars(tag)} for tag in tags}
    ).sort_index()
    require("epoch" in by_step, f"{folder}: has no record of the epochs")
    return by_step.groupby(by_step.pop("epoch").bfill().astype("Int64")).last()


def flattened(config: dict[str, Any], prefix: str = "") -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for key, value in config.items():
        if isinstance(value, dict):
            flat |= flattened(value, f"{prefix}{key}.")
        elif value is not None:
            flat[f"{prefix}{key}"] = value if isinstance(value, int | float) else str(value)[:200]
    return flat
