"""What a run records as it goes: config.yaml, TensorBoard's files, and the trackers' records."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

import yaml

from mlx.base.errors import MlxError
from mlx.base.ownership import record, stored_config
from mlx.base.settings import Settings
from mlx.base.storage import naming_failures, remove, replacing
from mlx.calibration import HeldOut
from mlx.datasets import Dataset
from mlx.encoders.base import with_prefix
from mlx.evaluation import Evaluation
from mlx.members.settings import ResolvedSettings
from mlx.model import Model
from mlx.runs.tensorboard import TensorBoard, final_figures, validation_figures
from mlx.runs.trackers import Tracker
from mlx.runs.watching import Glimpse, Watcher
from mlx.training.plan import Plan
from mlx.training.workspace import TrainingListener

if TYPE_CHECKING:
    from mlx.members.neural.loop import Loop


class Recorder(TrainingListener):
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
        self.prefix, self.member_board, self.is_configured = "", self.board, False
        self.glimpses: dict[str, Glimpse] = {}  # By member.
        self.member = ""
        self.steps_before = self.last_step = 0  # A tracker has one count of steps for all the networks.

    @contextmanager
    def recording(self, title: str, resume: bool) -> Iterator[None]:
        earlier_ids = stored_config(self.folder).get("tracker_runs", {}) if resume else {}
        with closing(self.board), ExitStack() as stack:
            stack.callback(lambda: self.member_board.close())
            for tracker in self.trackers:
                stack.enter_context(tracker.recording(title, earlier_ids.get(tracker.name)))
            yield

    def planned(self, plan: Plan, settings: Settings) -> None:
        components = plan.architecture.components.items()
        self.parts = {setting: {"_target_": part.name, **part.plain_options()} for setting, part in components}
        self.main_network = plan.main_network or next(iter(plan.fallback), None)
        if plan.sizes or not plan.main_network:
            self._configure(settings, members=" ".join(plan.members))

    def member_started(self, name: str) -> None:
        """Each further network is a run of its own in TensorBoard, so that their curves lie side by side."""
        self.member = name
        self._write_under(None if name == self.main_network else name)

    def stage_started(self, name: str) -> None:
        self._write_under(self.prefix + name)

    def _write_under(self, member: str | None) -> None:
        if self.member_board is not self.board:
            self.member_board.close()
        self.prefix, self.steps_before = f"{member}/" if member else "", self.last_step
        self.member_board = TensorBoard(self.board.folder / member) if member else self.board

    def attached(self, loop: "Loop") -> None:
        self.watcher = Watcher(loop)

    def started(self, settings: ResolvedSettings, steps_per_epoch: int, first_step: int) -> None:
        if not self.is_configured:
            self._configure(settings)
        self.member_board.started(settings, steps_per_epoch, first_step)

    def _configure(self, settings: Settings, **more: str) -> None:
        self.is_configured = True
        self.config = {
            "data": self.given["data"],
            "loss": None,
            **self.parts,
            "trainer": settings.plain(),
            **self.given,
            **more,
        }
        complete = self.config | {"overrides": None if self.overrides is None else list(self.overrides)}
        complete |= (
            {"tracker_runs": {tracker.name: tracker.run_id for tracker in self.trackers}} if self.trackers else {}
        )
        if self.stale:
            remove(self.stale)
        with replacing(self.folder / "config.yaml") as draft:
            draft.write_text(yaml.safe_dump(complete, allow_unicode=True, sort_keys=False), encoding="utf-8")
            record(self.folder / "config.yaml", draft)
        for tracker in self.trackers:
            tracker.configure(self.config)

    def measured(self, step: int, figures: dict[str, float]) -> None:
        self.member_board.measured(step, figures)
        self.last_step = self.steps_before + step
        for tracker in self.trackers:
            tracker.measured(self.last_step, with_prefix(figures, self.prefix))

    def scored(self, step: int, held_out: HeldOut) -> None:
        self.measured(step, self.watcher.training_figures())
        self.member_board.measured(step, self.watcher.label_precisions(held_out))

    def finished(self, best_epoch: int, epochs: int) -> None:
        with suppress(MlxError):  # No picture is worth the run.
            self.glimpses[self.member] = self.watcher.glimpse()
        del self.watcher  # It holds the optimiser's state.

    def validated(self, step: int, epoch: int, metrics: dict[str, float], is_best: bool) -> None:
        self.measured(step, validation_figures(epoch, metrics))

    def conclude(self, model: Model, evaluations: dict[str, Evaluation], held_out: Dataset) -> None:
        """Record the final metrics and some of the `held_out` rows, and close TensorBoard's file."""
        self._write_under(None)
        self.steps_before = max(self.last_step - self.board.step, 0)
        with naming_failures(self.board.folder):
            if "val" in evaluations:
                self.board.conclude(model, self.config, evaluations)
                self.board.show_examples(model, held_out, evaluations["val"])
                self.board.show_networks(self.glimpses, held_out)
        self.measured(self.board.step, final_figures(evaluations))
        self.board.close()
