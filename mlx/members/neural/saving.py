"""A training loop's state, and when it is saved."""

import copy
import math
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from mlx.base.distributed import from_all, process_count, process_index
from mlx.base.errors import UnreadableInput, require
from mlx.members.neural.checkpoints import Checkpoints, Interrupted
from mlx.members.neural.network import Network
from mlx.members.neural.optimisation import Weights
from mlx.members.neural.signals import deferred_signals

_SECONDS_FOR_A_STEP = 5


@dataclass
class Progress:
    step: int = 0
    best_merit: float = -math.inf
    best_epoch: int = 0
    best: Weights | None = None
    average: Weights | None = None
    finished: bool = False
    awaits_validation: bool = False
    stopping: bool = False  # A callback has asked to stop, or time is up.
    skipped_steps: float = 0.0  # The steps of the schedule that were passed over for lack of time.
    trains_whole: bool = False  # The run has gone on from the top blocks to the whole network.


class _Boundary(NamedTuple):
    """The state that a step or a validation changes while it runs, as it was when the last one ended."""

    progress: Progress
    random: list[list[np.ndarray]]
    weights: Weights


class Saver:
    """Writes a loop's checkpoints. They are always of the last boundary between steps, which it keeps at hand.

    The first process can therefore write one at any moment and by itself: in the middle of a slow step, or after
    another process has died. The encoders' `fixed` weights never change, and are left out.
    """

    def __init__(
        self,
        network: Network,
        optimiser: torch.optim.Optimizer,
        scaler: torch.GradScaler | None,
        checkpoints: Checkpoints | None,
        **extra: Tensor,
    ) -> None:
        self.network, self.optimiser, self.scaler = network, optimiser, scaler
        self.checkpoints, self.extra = checkpoints, extra
        weights = network.encoders.named_parameters("encoders", remove_duplicate=False)
        self.fixed = {name for name, weight in weights if not weight.requires_grad}
        self.statistics = {
            name: buffer
            for owner, module in network.named_modules()
            if getattr(module, "track_running_stats", False)
            for name, buffer in module.named_buffers(owner)
        }
        self.kept_statistics = {name: buffer.clone() for name, buffer in self.statistics.items()}
        self.boundary: _Boundary | None = None
        self.changed = threading.Condition()

    @contextmanager
    def guarding(self) -> Iterator[list[int]]:
        """Yield a list that collects signals. Save if one waits too long, or if a file or another process fails."""
        with deferred_signals(self.checkpoints is not None, self._write_once_possible) as signals:
            try:
                yield signals
            except UnreadableInput as error:
                advice = "mend or replace it, or say data.unreadable=skip"
                if self._write():
                    advice = f"training is saved up to here, so {advice}, and go on with resume=true"
                raise UnreadableInput(f"{error}; {advice}") from error
            except RuntimeError as error:  # As when another process is gone.
                if process_count() > 1 and not isinstance(error, torch.OutOfMemoryError) and self._device_answers():
                    self._write()
                raise

    def _device_answers(self) -> bool:
        """Whether the weights can be read. A GPU that waits for a dead peer would block that until NCCL gives up."""
        device = self.network.device
        if device.type == "cuda" and not torch.cuda.current_stream(device).query():
            time.sleep(_SECONDS_FOR_A_STEP)
            return torch.cuda.current_stream(device).query()
        return True

    def leave_boundary(self, unchanged: Weights | None = None) -> None:
        """Call this before the weights change. If they will be put back, pass a copy of them as `unchanged`."""
        with self.changed:
            self.boundary = self.boundary._replace(weights=unchanged) if self.boundary and unchanged else None

    def mark(self, progress: Progress, news: object = None) -> list[Any]:
        """Note that this is a boundary. All processes call it, and get each other's `news` in the same exchange."""
        all_news, random = zip(*from_all((news, self._random_state())), strict=True)
        with self.changed:
            if self.statistics:
                torch._foreach_copy_(list(self.kept_statistics.values()), list(self.statistics.values()))
            self.boundary = _Boundary(copy.copy(progress), list(random), self.kept_statistics)
            self.changed.notify()
        return list(all_news)

    def at_boundary(self, progress: Progress, signals: list[int], end_of_epoch: bool) -> None:
        """Save if that is due, and stop if any process has had a signal."""
        if self.checkpoints is None:
            return
        news = self.mark(progress, (progress.finished or self.checkpoints.due(end_of_epoch), signals[:1]))
        received = [number for _, numbers in news for number in numbers]
        if news[0][0] or received:
            self._write()
        if received:
            from_all(None)  # torchrun kills the first process soon after any other ends.
            raise Interrupted(received[0])

    def _write_once_possible(self) -> None:
        with self.changed:
            if self.changed.wait_for(lambda: self.boundary, timeout=10):
                self._write()

    def _write(self) -> bool:
        with self.changed:
            if not (self.checkpoints and self.boundary and self.boundary.progress.step):
                return False
            self.checkpoints.write(self.state())
            return True

    def _random_state(self) -> list[np.ndarray]:
        device, states = self.network.device, [torch.get_rng_state()]
        if device.type != "cpu":
            states.append(torch.get_device_module(device).get_rng_state(device))
        return [state.numpy() for state in states]

    def _changing_weights(self) -> Weights:
        return {name: weight for name, weight in self.network.state_dict().items() if name not in self.fixed}

    def state(self) -> dict[str, Any]:
        assert self.boundary
        progress, random, weights = self.boundary
        if progress.finished:  # Only the best weights are still of use.
            return {"progress": vars(progress) | {"average": None}, **self.extra}
        return {
            "progress": vars(progress),
            "weights": self._changing_weights() | weights,
            "optimiser": self.optimiser.state_dict(),
            "scaler": self.scaler and self.scaler.state_dict(),
            "random": [list(map(torch.from_numpy, states)) for states in random],
            **self.extra,
        }

    def restore(self, state: dict[str, Any]) -> Progress:
        progress, device = Progress(**state["progress"]), self.network.device
        if progress.finished:
            return progress
        shapes = {name: weight.shape for name, weight in self._changing_weights().items()}
        is_same = shapes == {name: weight.shape for name, weight in state["weights"].items() if name not in self.fixed}
        require(is_same, "the run cannot be resumed, since the layers of its encoder or head have changed")
        self.load(state["weights"])
        for stored, group in zip(state["optimiser"]["param_groups"], self.optimiser.param_groups, strict=True):
            stored |= {name: group[name] for name in ("fused", "foreach") if name in group}  # They suit this device.
        self.optimiser.load_state_dict(state["optimiser"])
        progress.average = progress.average and {name: weight.to(device) for name, weight in progress.average.items()}
        if state["scaler"] and self.scaler:
            self.scaler.load_state_dict(state["scaler"])
        host, *on_gpu = state["random"][process_index()]
        torch.set_rng_state(host)
        if on_gpu and device.type != "cpu":
            torch.get_device_module(device).set_rng_state(on_gpu[0], device)
        return progress

    def load(self, weights: dict[str, Tensor]) -> None:
        """Load weights into the network, which may lack only those that never change."""
        lacking = set(self.network.load_state_dict(weights, strict=False).missing_keys) - self.fixed
        assert not lacking, lacking
