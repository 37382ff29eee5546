"""A finished run, as Python sees it."""

import html
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from mlx.evaluation import Evaluation, summary, summary_html
from mlx.model import Model


@dataclass(frozen=True, repr=False)
class Run:
    """What `mlx.train` returns. A notebook displays its summary.

    Attributes:
        folder: Holds the model, the report, metrics.json and TensorBoard's files.
        model: The trained and calibrated `Model`.
        evaluations: The `Evaluation` of "val" if there were labelled rows, and of "test" if there were test rows.
        was_finished: `resume` found the run complete, so nothing was written.
        leaderboard: With `preset=` or `members=`, a frame with each member's share, held-out scores and times.
        samples: Without people's labels, a frame with each label's `share` of the pool and its `surest` rows.
        comparison: From `mlx.distill`, the teacher's and the student's quality, size and speed.
    """

    folder: Path
    model: Model
    evaluations: dict[str, Evaluation]
    was_finished: bool = False
    leaderboard: pd.DataFrame | None = None
    samples: pd.DataFrame | None = None
    comparison: pd.DataFrame | None = None

    @property
    def metrics(self) -> dict[str, dict[str, Any]]:
        """The figures by split, as in metrics.json."""
        return {split: evaluation.metrics for split, evaluation in self.evaluations.items()}

    @property
    def summary(self) -> pd.DataFrame:
        """The headline metrics, with a column for each split and one that says what each metric means."""
        return summary(self.evaluations)

    @property
    def history(self) -> pd.DataFrame:
        """A row for each epoch, and a column for each figure in TensorBoard, such as "loss/total" and "val/map"."""
        from mlx.runs.tensorboard import read_history

        return read_history(self.folder / "tensorboard")

    def __repr__(self) -> str:
        return f"Run({str(self.folder)!r}, {self.evaluations})"

    def _repr_html_(self) -> str:
        parts = " ".join(f"{setting}={part.title}" for setting, part in self.model.architecture.components.items())
        members = "" if self.leaderboard is None else self.leaderboard.to_html(na_rep="", float_format="{:.3f}".format)
        results = summary_html(self.evaluations) if self.evaluations else ""
        frames = (frame for frame in (self.samples, self.comparison) if frame is not None)
        samples = "".join(frame.to_html(na_rep="", float_format="{:.3f}".format) for frame in frames)
        return f"<p><code>{html.escape(f'{self.folder}: {parts}')}</code></p>{results}{members}{samples}"
