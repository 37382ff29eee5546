"""What surrounds a training run without shaping its model: who listens, where checkpoints go, and the clock."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from mlx.base.settings import Settings
from mlx.encoders.frozen import Store
from mlx.encoders.known_vectors import KnownVectors
from mlx.members.listener import RunListener
from mlx.members.neural.checkpoints import StoppedRun
from mlx.training.plan import Plan


class TrainingListener(RunListener):
    """Hears of the plan, and then of all that the members report."""

    def planned(self, plan: Plan, settings: Settings) -> None:
        """The main features have seen the data, and have filled in the `settings`. No member has been fitted yet."""


@dataclass(frozen=True)
class Workspace:
    """Two runs with the same options and data give the same model, whatever their workspaces.

    Attributes:
        resume: Go on from the checkpoint in `checkpoint_folder`, if there is one.
        encodings: A dict in which several runs share the outputs of a frozen encoder or front for the same rows.
        started: When the time of `trainer.minutes` began, by `time.monotonic`, if that was before the fitting.
        known_vectors: The vectors of a pool that earlier runs have kept, and then those of this run.
    """

    listeners: Sequence[TrainingListener] = ()
    checkpoint_folder: Path | None = None
    resume: bool = False
    encodings: Store | None = None
    started: float | None = None
    known_vectors: KnownVectors = field(default_factory=KnownVectors)

    @cached_property
    def stopped(self) -> StoppedRun | None:
        return StoppedRun.in_folder(self.checkpoint_folder if self.resume else None)

    def announce(self, plan: Plan, settings: Settings) -> None:
        for listener in self.listeners:
            listener.planned(plan, settings)
