"""The one training loop. The fold models go through it side by side, and stop together."""

import math
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch
from accelerate import Accelerator
from torch import Tensor

from mlx.errors import MlxError, require
from mlx.losses import Loss
from mlx.members import cluster
from mlx.members.folds import Folds
from mlx.members.monitor import Monitor
from mlx.members.neural.batches import BatchSource, SlicedBatches, Step
from mlx.members.neural.checkpoints import Checkpoints, Interrupted, deferred_signals
from mlx.members.neural.network import Network
from mlx.members.neural.optimisation import Weights, averaged, build_optimiser, rate_factor, snapshot
from mlx.members.settings import ResolvedSettings

STEPS_BETWEEN_READINGS = 25  # Reading a loss makes the host wait for a GPU, so it is not done at every step.
MOST_BAD_STEPS = 20
_DIVERGED = "lower trainer.lr, or try trainer.precision=fp32"


@dataclass
class Progress:
    step: int = 0
    best_merit: float = -math.inf
    best_epoch: int = 0
    best: Weights | None = None
    average: Weights | None = None
    finished: bool = False


class Loop:
    """Trains `network` in place, and leaves it with the weights that did best on the held-out rows.

    Args:
        sources: One batch source for each fold. By default they slice the inputs that `folds` has prepared.
    """

    def __init__(
        self,
        network: Network,
        folds: Folds,
        settings: ResolvedSettings,
        seed: int,
        accelerator: Accelerator,
        monitor: Monitor,
        checkpoints: Checkpoints | None = None,
        sources: Sequence[BatchSource] = (),
    ) -> None:
        self.network, self.folds, self.settings = network, folds, settings
        self.accelerator, self.monitor, self.checkpoints = accelerator, monitor, checkpoints
        self.adamw = build_optimiser(network, settings)
        self.parameters = [parameter for group in self.adamw.param_groups for parameter in group["params"]]
        self.parallel, self.optimiser = accelerator.prepare(network, self.adamw)
        if settings.compile:
            for encoder in network.encoders:
                encoder.compile(dynamic=folds.inputs.lengths is not None or None)
        self.sources = sources or [SlicedBatches(folds, k, settings, seed, network.device) for k in range(folds.count)]
        self.steps_per_epoch = self.sources[0].steps_per_epoch
        self.progress = Progress()
        self.bad_steps = torch.zeros((), device=network.device)
        self.start_reading()

    def run(self, resume: bool = False) -> None:
        if resume and self.checkpoints and (state := self.checkpoints.read()):
            self.restore(state)
        progress = self.progress
        self.monitor.started(self.settings, self.steps_per_epoch, progress.step)
        with deferred_signals(active=self.checkpoints is not None) as signals:
            while not progress.finished:
                epoch, done = divmod(progress.step, self.steps_per_epoch)
                for batches in self.start_epoch(epoch, done):
                    self.step(batches, epoch)
                    end_of_epoch = progress.step % self.steps_per_epoch == 0
                    if end_of_epoch or progress.step % STEPS_BETWEEN_READINGS == 0:
                        self.report()
                    if end_of_epoch:
                        self.validate(epoch + 1)
                    self.save_if_due(end_of_epoch, signals)
        assert progress.best is not None
        self.network.load_state_dict(progress.best)
        self.accelerator.unwrap_model(self.parallel, keep_fp32_wrapper=False)
        self.monitor.finished(progress.best_epoch, progress.step // self.steps_per_epoch)

    def start_epoch(self, epoch: int, first_step: int = 0) -> Iterator[tuple[Step, ...]]:
        """Return the epoch's steps from `first_step` on, each with a part for every fold."""
        self.network.train()
        for module in self.network.heads.modules():
            if isinstance(module, Loss):
                module.epoch = epoch
        self.start_reading()
        return zip(*(source.epoch(epoch, first_step) for source in self.sources), strict=True)

    def step(self, batches: tuple[Step, ...], epoch: int) -> None:
        settings, steps = self.settings, self.settings.epochs * self.steps_per_epoch
        for group in self.adamw.param_groups:
            group["lr"] = group["peak_lr"] * rate_factor(self.progress.step, steps, settings.schedule, settings.warmup)
        loss = self.backward(batches, epoch)
        if settings.clip:  # The norm is taken over all the folds' gradients at once.
            loss = loss + 0 * self.accelerator.clip_grad_norm_(self.parameters, settings.clip * len(batches) ** 0.5)
        bad = (~loss.isfinite()).float()
        if self.accelerator.num_processes > 1:
            bad = self.accelerator.reduce(bad, "sum").clamp(max=1)
        self.bad_steps = (self.bad_steps + 1) * bad
        if self.network.device.type != "mps" and self.accelerator.scaler is None:
            self.adamw.found_inf = bad  # type: ignore[attr-defined]  # The fused kernel then skips the step itself.
            self.optimiser.step()
        elif self.accelerator.scaler or not bad:
            self.optimiser.step()
        self.adamw.zero_grad()
        self.progress.step += 1
        self.monitor.stepped(self.progress.step)

    def backward(self, batches: tuple[Step, ...], epoch: int) -> Tensor:
        """Add up the gradient of each fold's mean loss, over the micro-batches that fall to this process."""
        total = torch.zeros((), device=self.network.device)
        for done, by_fold in enumerate(zip(*(step.micro_batches for step in batches), strict=True), start=1):
            with self.accelerator.no_sync(self.parallel) if done < self.settings.accumulate else nullcontext():
                losses = self.parallel([(own.inputs, own.targets) for own in by_fold])
                terms: dict[str, Any] = {
                    name: sum(own.weight * found[name] for own, found in zip(by_fold, losses, strict=True))
                    for name in losses[0]
                }
                loss: Any = sum(terms.values())
                self.accelerator.backward(loss)
            for name, term in terms.items():
                self.sums[name] += term.detach() / len(batches)
            total = total + loss.detach()
        self.rows_seen += sum(step.rows for step in batches)
        return total

    def start_reading(self) -> None:
        self.sums: dict[str, Any] = defaultdict(float)
        self.rows_seen, self.reading_step, self.reading_time = 0, self.progress.step, time.perf_counter()

    def report(self) -> None:
        if self.bad_steps >= min(MOST_BAD_STEPS, self.settings.epochs * self.steps_per_epoch):
            raise MlxError(f"the loss has not been finite for {int(self.bad_steps)} steps in a row; {_DIVERGED}")
        steps = self.progress.step - self.reading_step
        terms = {f"loss/{name}": float(total) / steps for name, total in self.sums.items()}
        rates = {f"learning_rate/{group['part']}": group["lr"] for group in self.adamw.param_groups}
        speed = self.rows_seen / (time.perf_counter() - self.reading_time)
        figures = {"loss/total": sum(terms.values()), **terms, **rates, "throughput/rows_per_second": speed}
        self.monitor.measured(self.progress.step, figures)
        self.start_reading()

    def validate(self, epoch: int) -> None:
        """Judge the weights, or their moving average, on the held-out rows; keep the best; decide whether to stop."""
        network, folds, progress, settings = self.network, self.folds, self.progress, self.settings
        cluster.share_buffers(network)
        live = snapshot(network) if settings.averaging else None
        if live:
            decay = min(settings.averaging, (epoch - 1) / (epoch + 2))  # The first epochs are soon left behind.
            progress.average = averaged(progress.average, live, network, decay)
            network.load_state_dict(progress.average)
        with self.accelerator.autocast():
            for fold, (head, rows) in enumerate(zip(network.heads, folds.training_rows, strict=True)):
                head.refresh(folds.training_labels[fold], partial(network.pooled, folds.inputs, rows, fold))
            held_out = folds.held_out(network)
        require(np.isfinite(held_out.scores).all(), f"the scores are not finite after epoch {epoch}; {_DIVERGED}")
        metrics, merit = held_out.validation_metrics(network.heads[0].is_distribution)
        if is_best := merit > progress.best_merit:
            progress.best_merit, progress.best_epoch, progress.best = merit, epoch, snapshot(network)
        progress.finished = epoch >= settings.epochs or epoch - progress.best_epoch >= settings.patience
        if live:
            network.load_state_dict(live)
        self.monitor.validated(progress.step, epoch, metrics, is_best)

    def save_if_due(self, end_of_epoch: bool, signals: list[int]) -> None:
        if self.checkpoints is None:
            return
        if self.accelerator.num_processes > 1 and not end_of_epoch and self.progress.step % STEPS_BETWEEN_READINGS:
            return  # Processes must agree on when to save, which is too slow to ask at every step.
        due = self.progress.finished or self.checkpoints.due(end_of_epoch)
        answers = cluster.from_all((due, signals[:1]))
        received = [number for _, numbers in answers for number in numbers]
        if answers[0][0] or received:
            self.checkpoints.write(self.state())
        if received:
            raise Interrupted(received[0])

    def state(self) -> dict[str, Any]:
        if self.progress.finished:  # Only the best weights are still of use.
            return {"progress": vars(self.progress) | {"average": None}}
        device, scaler = self.network.device, self.accelerator.scaler
        random = [torch.get_rng_state()]
        if device.type != "cpu":
            random.append(torch.get_device_module(device).get_rng_state(device))
        return {
            "progress": vars(self.progress),
            "weights": self.network.state_dict(),
            "optimiser": self.adamw.state_dict(),
            "scaler": scaler and scaler.state_dict(),
            "random": cluster.from_all(random),
        }

    def restore(self, state: dict[str, Any]) -> None:
        self.progress = Progress(**state["progress"])
        if self.progress.finished:
            return
        self.network.load_state_dict(state["weights"])
        self.adamw.load_state_dict(state["optimiser"])
        if state["scaler"] and self.accelerator.scaler:
            self.accelerator.scaler.load_state_dict(state["scaler"])
        host, *on_gpu = state["random"][self.accelerator.process_index]
        torch.set_rng_state(host)
        if on_gpu and self.network.device.type != "cpu":
            torch.get_device_module(self.network.device).set_rng_state(on_gpu[0], self.network.device)
