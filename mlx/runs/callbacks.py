"""The user's own code inside a training run: callbacks that read, log and stop."""

import inspect
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, SupportsFloat

import torch

from mlx.base.components import plain, resolved_function
from mlx.base.distributed import from_all, is_main_process
from mlx.base.errors import listing, nearest, require
from mlx.base.own_modules import as_user_error, required_arguments
from mlx.members.settings import ResolvedSettings
from mlx.training.workspace import TrainingListener

if TYPE_CHECKING:
    from mlx.members.neural.loop import Loop

_HOOKS = ("on_train_begin", "on_step_end", "on_epoch_end", "on_train_end")


class TrainingState:
    """What a callback is given: the run as it stands, and the means to log and to stop.

    Attributes:
        member: The network that is training. It is "neural", unless `preset=` or `members=` adds others.
        step: The optimiser steps taken so far.
        epoch: The epoch that is under way or has just ended, counted from 1.
        metrics: The latest figure under each TensorBoard tag, such as "loss/total", "val/loss" and "val/map".
            The training loss is read every 25 steps and at the end of each epoch.
        is_best: Whether the last epoch was the best so far by `trainer.monitor`.
        settings: The `trainer.*` settings, with every default filled in.
        network: The torch module in training. Its `encoders` and `heads` have one entry for each fold model.
        optimizer: The torch optimiser. The schedule sets its learning rates before each step.
        folder: Where the run writes its files.
        is_main_process: Under `torchrun`, callbacks run in every process, and this is true in the first.
    """

    def __init__(self, loop: "Loop", folder: Path, member: str) -> None:
        self.member, self.step, self.epoch = member, loop.progress.step, loop.epochs_begun
        self.metrics: dict[str, float] = {}
        self.is_best, self.settings, self.folder = False, loop.settings, folder
        self.network: torch.nn.Module = loop.network
        self.optimizer: torch.optim.Optimizer = loop.torch_optimiser
        self.is_main_process = is_main_process()
        self._loop, self._stops = loop, False

    def log(self, name: str | Mapping[str, SupportsFloat], value: SupportsFloat | None = None) -> None:
        """Write a figure, or a dict of them, to TensorBoard and the trackers at this step."""
        figures: Mapping[str, Any] = name if isinstance(name, Mapping) else {name: value}
        with as_user_error("state.log takes a name and a number, or a dict of them"), torch.no_grad():
            numbers = {str(tag): float(figure) for tag, figure in figures.items()}
        self._loop.listener.measured(self.step, numbers)

    def stop(self) -> None:
        """End training after this step. The best weights so far are calibrated and saved as usual."""
        self._stops = True


class Callback:
    """Code of your own that runs during training. Override the methods that you need; each gets a `TrainingState`.

    Example:
        class StopWhenGood(mlx.Callback):
            def on_epoch_end(self, state):
                state.log("gap", state.metrics["val/loss"] - state.metrics["loss/total"])
                if state.metrics["val/map"] > 0.9:
                    state.stop()

        run = mlx.train(frame, text="body", labels="tags", callbacks=[StopWhenGood()])
    """

    def on_train_begin(self, state: TrainingState) -> None:
        """Called before the first step, and again when a run is resumed."""

    def on_step_end(self, state: TrainingState) -> None:
        """Called after each step of the optimiser."""

    def on_epoch_end(self, state: TrainingState) -> None:
        """Called after each epoch's validation."""

    def on_train_end(self, state: TrainingState) -> None:
        """Called once the best epoch's weights are back in the network, before calibration."""


class Callbacks(TrainingListener):
    """Passes a run's events on to callbacks. Each is an object with hooks, its class, a function or a dotted path."""

    def __init__(self, callbacks: Iterable[Any], folder: Path) -> None:
        self.folder = folder
        self.hooks: dict[str, list[Callable[[TrainingState], Any]]] = {name: [] for name in _HOOKS}
        for callback in callbacks:
            for name, hook in _hooks_of(callback).items():
                self.hooks[name].append(hook)

    def member_started(self, name: str) -> None:
        self.member = name

    def attached(self, loop: "Loop") -> None:
        self.loop, self.state = loop, TrainingState(loop, self.folder, self.member)

    def started(self, settings: ResolvedSettings, steps_per_epoch: int, first_step: int) -> None:
        self._call("on_train_begin")

    def stepped(self, step: int) -> None:
        self.state.step, self.state.epoch = step, self.loop.epochs_begun
        self._call("on_step_end")

    def measured(self, step: int, figures: dict[str, float]) -> None:
        self.state.metrics |= figures

    def validated(self, step: int, epoch: int, metrics: dict[str, float], is_best: bool) -> None:
        self.state.metrics |= {f"val/{name}": value for name, value in metrics.items()}
        self.state.is_best = is_best
        self._call("on_epoch_end")

    def finished(self, best_epoch: int, epochs: int) -> None:
        self._call("on_train_end")

    def _call(self, name: str) -> None:
        for hook in self.hooks[name]:
            hook(self.state)
        if self.hooks[name] and any(from_all(self.state._stops)):  # A process that stopped alone would hang the others.
            self.loop.stop()


def _hooks_of(given: Any) -> dict[str, Callable[[TrainingState], Any]]:
    callback = resolved_function(given) or given
    if isinstance(callback, type):
        with as_user_error(f"callbacks: {plain(given)} cannot be built without arguments"):
            callback = callback()
    title = f"callbacks: {plain(given) if callable(given) or isinstance(given, str) else type(given).__name__}"
    hooks = {name: getattr(callback, name) for name in dir(callback) if name.startswith("on_")}
    hooks = {name: hook for name, hook in hooks.items() if callable(hook)} or {"on_epoch_end": callback}
    require(all(map(callable, hooks.values())), f"{title} is no function, and has none of {listing(_HOOKS)}")
    for name, hook in hooks.items():
        require(name in _HOOKS, f"{title} has {name}, which mlx would never call; {nearest(name, _HOOKS)}")
        takes_one = required_arguments(hook) <= 1 <= len(inspect.signature(hook).parameters)
        require(takes_one, f"{title} must take one argument, the state of the run; see mlx.Callback")
    return {
        name: hook for name, hook in hooks.items() if getattr(hook, "__func__", None) is not getattr(Callback, name)
    }
