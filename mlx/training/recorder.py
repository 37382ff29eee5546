"""What a run records as it goes: config.yaml, TensorBoard's files, and the trackers' records."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import Any

import yaml

from mlx.architecture import Architecture
from mlx.datasets import Dataset, Splits
from mlx.evaluation import Evaluation
from mlx.members.monitor import Monitor, Monitors
from mlx.members.settings import ResolvedSettings
from mlx.model import Model
from mlx.ownership import stored_config
from mlx.storage import naming_failures, remove, replacing
from mlx.training.tensorboard import TensorBoard, final_figures
from mlx.training.trackers import Tracker


class Recorder(Monitor):
    """Writes nothing before the first step, so that a run which is refused leaves the folder as it was.

    Args:
        given: The run's `data`, `seed` and `init`, as plain data.
        overrides: The command line, or None for a run from Python.
        stale: A folder to remove at the start.
    """

    def __init__(
        self,
        folder: Path,
        given: Mapping[str, Any],
        overrides: Sequence[str] | None,
        trackers: Sequence[Tracker],
        stale: Path | None,
    ) -> None:
        self.folder, self.given, self.overrides, self.trackers, self.stale = folder, given, overrides, trackers, stale
        self.board = TensorBoard(folder / "tensorboard")
        self.receivers = Monitors([self.board, *trackers])

    @contextmanager
    def recording(self, title: str, resume: bool) -> Iterator[None]:
        earlier_ids = stored_config(self.folder).get("tracker_runs", {}) if resume else {}
        with closing(self.board), ExitStack() as stack:
            for tracker in self.trackers:
                stack.enter_context(tracker.recording(title, earlier_ids.get(tracker.name)))
            yield

    def planned(self, splits: Splits, architecture: Architecture, folder: Path) -> None:
        components = architecture.components.items()
        self.parts = {setting: {"_target_": own.name, **own.plain_options()} for setting, own in components}

    def started(self, settings: ResolvedSettings, steps_per_epoch: int, first_step: int) -> None:
        self.config = {
            "data": self.given["data"],
            "loss": None,
            **self.parts,
            "trainer": settings.plain(),
            **self.given,
        }
        complete = self.config | {"overrides": None if self.overrides is None else list(self.overrides)}
        complete |= {"tracker_runs": {own.name: own.run_id for own in self.trackers}} if self.trackers else {}
        if self.stale:
            remove(self.stale)
        with replacing(self.folder / "config.yaml") as draft:
            draft.write_text(yaml.safe_dump(complete, allow_unicode=True, sort_keys=False), encoding="utf-8")
        self.board.started(settings, steps_per_epoch, first_step)
        for tracker in self.trackers:
            tracker.configure(self.config)

    def measured(self, step: int, figures: dict[str, float]) -> None:
        self.receivers.measured(step, figures)

    def validated(self, step: int, epoch: int, metrics: dict[str, float], is_best: bool) -> None:
        self.receivers.validated(step, epoch, metrics, is_best)

    def conclude(self, model: Model, evaluations: dict[str, Evaluation], held_out: Dataset) -> None:
        """Record the final metrics and some of the `held_out` rows, and close TensorBoard's file."""
        with naming_failures(self.board.folder):
            self.board.conclude(model, self.config, evaluations)
            self.board.show_examples(model, held_out, evaluations["val"])
        self.measured(self.board.step, final_figures(evaluations))
        self.board.close()
