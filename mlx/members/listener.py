"""The events through which a run reports its progress. `mlx.Callback` is the simpler way in for users."""

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

from mlx.members.settings import ResolvedSettings

if TYPE_CHECKING:
    from mlx.calibration import HeldOut
    from mlx.members.neural.loop import Loop


ENCODING = "encoding once"  # The task of running a frozen encoder over the rows.


class RunListener:
    """Receives a run's events; the defaults do nothing. The progress bar and TensorBoard are two such receivers."""

    def member_started(self, name: str) -> None:
        """The events that follow are this member's."""

    def member_finished(self, name: str, metrics: dict[str, float], seconds: float) -> None:
        """With `preset=` or `members=`: a member has been fitted, with these metrics on the held-out rows."""

    def stage_started(self, name: str) -> None:
        """The member's network goes through the loop once more, and the events that follow are of that stage."""

    def attached(self, loop: "Loop") -> None:
        """The training loop has been built, and will call this listener."""

    def started(self, settings: ResolvedSettings, steps_per_epoch: int, first_step: int) -> None:
        """The first step is about to run. `first_step` is past 0 in a resumed run."""

    def working(self, what: str, done: int, total: int) -> None:
        """A long task outside the epochs has advanced."""

    def stepped(self, step: int) -> None:
        """The optimiser has taken a step."""

    def measured(self, step: int, figures: dict[str, float]) -> None:
        """`figures` has the loss terms, learning rates, gradient norms, memory and throughput since the last call."""

    def scored(self, step: int, held_out: "HeldOut") -> None:
        """The held-out rows have these scores, and the network still has the weights that gave them."""

    def validated(self, step: int, epoch: int, metrics: dict[str, float], is_best: bool) -> None:
        """An epoch has ended, with these metrics on the held-out rows."""

    def finished(self, best_epoch: int, epochs: int) -> None:
        """The last epoch has ended, and the best one's weights are back in place."""


class RunListeners(RunListener):
    """Passes each call on to several listeners, in order."""

    def __init__(self, listeners: Iterable[RunListener]) -> None:
        self.listeners = list(listeners)

    def __getattribute__(self, name: str) -> Any:
        if name.startswith("_") or name not in vars(RunListener):
            return super().__getattribute__(name)
        return lambda *arguments: [getattr(listener, name)(*arguments) for listener in self.listeners]
