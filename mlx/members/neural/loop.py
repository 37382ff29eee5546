"""The one training loop. The fold models go through it side by side, and stop together."""

import logging
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import ExitStack, closing, nullcontext
from functools import partial
from typing import Any

import numpy as np
import torch
from accelerate import Accelerator
from torch import Tensor

from mlx.base.components import Choice, Component
from mlx.base.distributed import from_main, results_of_all
from mlx.base.errors import MlxError, require
from mlx.base.hardware import used_memory
from mlx.encoders import Encoder
from mlx.heads import Head
from mlx.losses import Loss
from mlx.members import torchrun
from mlx.members.budget import Pace
from mlx.members.folds import Folds
from mlx.members.listener import RunListener
from mlx.members.neural.batches import LoadedBatches, Step
from mlx.members.neural.checkpoints import Checkpoints
from mlx.members.neural.network import Network
from mlx.members.neural.optimisation import Schedule, averaged, build_optimiser, gradient_norms, snapshot
from mlx.members.neural.saving import Progress, Saver
from mlx.members.neural.sparse_updates import use_sparse_updates
from mlx.members.neural.validation import Validation
from mlx.members.settings import ResolvedSettings

log = logging.getLogger(__name__)

_STEPS_BETWEEN_REPORTS = 25  # Reading a loss makes the host wait for a GPU, so it is not done at every step.
_MOST_BAD_STEPS = 20
_DIVERGED = "lower trainer.lr, or try trainer.precision=fp32"


class Loop:
    """Trains `network` in place, and leaves it with the weights that did best on the held-out rows.

    Args:
        decision: The run's rule, for a `trainer.monitor` that depends on one.
        pace: Keeps the loop within `trainer.minutes`.
    """

    def __init__(
        self,
        network: Network,
        folds: Folds,
        settings: ResolvedSettings,
        seed: int,
        accelerator: Accelerator,
        listener: RunListener,
        checkpoints: Checkpoints | None = None,
        decision: Choice = "balanced_f1",
        pace: Pace | None = None,
    ) -> None:
        self.network, self.folds, self.settings = network, folds, settings
        self.accelerator, self.listener, self.checkpoints, self.pace = accelerator, listener, checkpoints, pace
        self.torch_optimiser = build_optimiser(network, settings)
        tables = use_sparse_updates(network, self.torch_optimiser) if settings.optimizer == "adamw" else set()
        groups = self.torch_optimiser.param_groups
        self.clipped = [weight for group in groups for weight in group["params"] if weight not in tables]
        self.parallel, self.optimiser = accelerator.prepare(network, self.torch_optimiser)
        is_fused = settings.optimizer == "adamw" and self.torch_optimiser.defaults["fused"]
        self.skips_bad_steps = is_fused and accelerator.scaler is None
        if settings.compile:
            for encoder in network.encoders:
                encoder.compile(dynamic=folds.inputs.lengths is not None or None)
        self.encoders = [module for module in network.modules() if isinstance(module, Encoder)]
        fold_of_row = torch.from_numpy(folds.fold_of_row).short()
        self.saver = Saver(network, self.torch_optimiser, accelerator.scaler, checkpoints, fold_of_row=fold_of_row)
        fewest_rows = 2 if self.saver.statistics else 1
        self.sources = [
            LoadedBatches(folds, fold, settings, seed, network.device, fewest_rows) for fold in range(folds.count)
        ]
        self.steps_per_epoch = self.sources[0].steps_per_epoch
        self.total_steps = settings.epochs * self.steps_per_epoch
        self.head_steps = int(settings.head_first * self.total_steps)  # In these, only the head trains.
        self.schedules = {delay: Schedule(settings, self.total_steps - delay) for delay in {0, self.head_steps}}
        rule = Component.of("decision", decision)
        self.validation = Validation(settings.monitor, rule, folds.labels, network.heads[0].is_distribution)
        self.progress = Progress()
        self.bad_steps = torch.zeros((), device=network.device)
        self.norms: dict[str, Tensor] = {}
        self.seconds_waiting = self.seconds_training = 0.0
        self.reset_report()

    def run(self, start: Progress | None = None, resume: bool = False) -> Progress:
        """Train from `start`. If that has a merit, it is that of the present weights, which an epoch must then beat."""
        self.progress = start or self.progress
        if self.progress.best_merit > -np.inf:
            self.progress.best = snapshot(self.network, self.saver.fixed)
        if resume and self.checkpoints and (state := self.checkpoints.read()):
            self.progress = self.saver.restore(state)
            del state
        progress = self.progress
        self.listener.attached(self)
        self.listener.started(self.settings, self.steps_per_epoch, progress.step)
        with ExitStack() as stack:
            for source in self.sources:
                stack.enter_context(closing(source))
            signals = stack.enter_context(self.saver.guarding())
            self.saver.mark(progress)
            while not progress.finished:
                epoch, done = divmod(progress.step, self.steps_per_epoch)
                if progress.awaits_validation:
                    self.validate(self.epochs_begun)
                    self.saver.at_boundary(progress, signals, end_of_epoch=True)
                    continue
                for batches in self.start_epoch(epoch, done):
                    self.step(batches, epoch)
                    if progress.awaits_validation or progress.step % _STEPS_BETWEEN_REPORTS == 0:
                        self.report()
                    self.saver.at_boundary(progress, signals, end_of_epoch=False)
                    if progress.stopping:
                        break
        assert progress.best is not None
        self.saver.load(progress.best)
        self.accelerator.unwrap_model(self.parallel, keep_fp32_wrapper=False)
        self.listener.finished(progress.best_epoch, self.epochs_begun)
        return progress

    @property
    def epochs_begun(self) -> int:
        return -(-self.progress.step // self.steps_per_epoch)

    def stop(self) -> None:
        """End training once the step or the validation that is under way has ended. All processes must call it."""
        self.progress.stopping = True

    def start_epoch(self, epoch: int, first_step: int = 0) -> Iterator[tuple[Step, ...]]:
        """Return the epoch's steps from `first_step` on, each with a part for every fold."""
        self.network.train()
        for module in self.network.heads.modules():
            if isinstance(module, Head | Loss):
                module.epoch = epoch
        self.reset_report()
        steps = zip(*(source.epoch(epoch, first_step) for source in self.sources), strict=True)
        return iter(partial(self.next_batches, steps), ())

    def next_batches(self, steps: Iterator[tuple[Step, ...]]) -> tuple[Step, ...]:
        """Wait for the next step's batches. If one process cannot read its own, all stop before the step."""
        started = time.perf_counter()
        batches: list[Step] = []

        def fetch() -> None:
            batches.extend(next(steps, ()))

        results_of_all(fetch) if self.folds.inputs.reads_files else fetch()
        self.seconds_waiting += time.perf_counter() - started
        return tuple(batches)

    def step(self, batches: tuple[Step, ...], epoch: int) -> None:
        settings, progress = self.settings, self.progress
        self.follow_schedule()
        loss = self.backward(batches, epoch)
        self.saver.leave_boundary()
        if any((progress.step + 1) % steps == 0 for steps in (_STEPS_BETWEEN_REPORTS, self.steps_per_epoch)):
            self.norms = gradient_norms(self.torch_optimiser, self.accelerator.scaler, len(batches))
        if settings.clip:  # The norm is taken over all the folds' gradients at once.
            loss = loss + 0 * self.accelerator.clip_grad_norm_(self.clipped, settings.clip * len(batches) ** 0.5)
        bad = (~loss.isfinite()).float()
        if self.accelerator.num_processes > 1:
            bad = self.accelerator.reduce(bad, "sum").clamp(max=1)
        self.bad_steps = (self.bad_steps + 1) * bad
        if self.skips_bad_steps:
            vars(self.torch_optimiser)["found_inf"] = bad  # The fused kernel then skips the step itself.
            self.optimiser.step()
        elif self.accelerator.scaler or not bad:
            self.optimiser.step()
        self.torch_optimiser.zero_grad()
        progress.step += 1
        self.listener.stepped(progress.step)
        if self.pace:
            self.keep_pace(self.pace, sum(step.rows for step in batches))
        progress.awaits_validation = progress.stopping or progress.step % self.steps_per_epoch == 0

    def keep_pace(self, pace: Pace, rows: int) -> None:
        """Where the steps that are left do not fit the time, go through the schedule faster, and stop at its end."""
        progress = self.progress
        left = self.total_steps - progress.step - progress.skipped_steps
        affordable = pace.steps_that_fit(rows)
        progress.skipped_steps += max(left / max(affordable, 1) - 1, 0)
        if progress.skipped_steps and min(left, affordable) < 1:
            log.info(f"trainer.minutes ends this training after {progress.step / self.steps_per_epoch:.1f} epochs")
            self.stop()

    def follow_schedule(self) -> None:
        """Set the learning rates for this step. While the head trains alone, no gradient goes into the encoder."""
        step = min(self.progress.step + int(self.progress.skipped_steps), self.total_steps - 1)
        for encoder in self.encoders:
            encoder.start_step(step / self.total_steps)
        for group in self.torch_optimiser.param_groups:
            delay = 0 if group["part"] == "head" else self.head_steps
            self.schedules[delay].apply(group, step - delay)
            if group["params"][0].requires_grad != (step >= delay):
                for parameter in group["params"]:
                    parameter.requires_grad_(step >= delay)

    def backward(self, batches: tuple[Step, ...], epoch: int) -> Tensor:
        """Add up the gradient of each fold's mean loss, over the micro-batches that fall to this process."""
        total = torch.zeros((), device=self.network.device)
        for done, by_fold in enumerate(zip(*(step.passes for step in batches), strict=True), start=1):
            with self.accelerator.no_sync(self.parallel) if done < self.settings.accumulate else nullcontext():
                parts = [(fold, batch) for fold, of_fold in enumerate(by_fold) for batch in of_fold]
                losses = self.parallel([(fold, batch.inputs, batch.targets) for fold, batch in parts])
                terms: dict[str, Any] = {
                    name: sum(batch.weight * found[name] for (_, batch), found in zip(parts, losses, strict=True))
                    for name in losses[0]
                }
                loss: Any = sum(terms.values())
                self.accelerator.backward(loss)
            for name, term in terms.items():
                self.sums[name] += term.detach() / len(batches)
            total = total + loss.detach()
        self.rows_seen += sum(step.rows for step in batches)
        return total

    def reset_report(self) -> None:
        self.sums: dict[str, Any] = defaultdict(float)
        self.rows_seen, self.reported_step, self.reported_time = 0, self.progress.step, time.perf_counter()

    def report(self) -> None:
        """Send the listener the mean losses, the rates and the speed since the last report."""
        if self.bad_steps >= min(_MOST_BAD_STEPS, self.total_steps):
            raise MlxError(f"the loss has not been finite for {int(self.bad_steps)} steps in a row; {_DIVERGED}")
        steps = self.progress.step - self.reported_step
        terms = {f"loss/{name}": float(total) / steps for name, total in self.sums.items()}
        rates = {f"learning_rate/{group['part']}": group["lr"] for group in self.torch_optimiser.param_groups}
        self.seconds_training += (seconds := time.perf_counter() - self.reported_time)
        throughput = {
            "throughput/rows_per_second": self.rows_seen / seconds,
            "throughput/share_waiting_for_data": self.seconds_waiting / self.seconds_training,
        }
        norms = {f"gradient_norm/{part}": float(norm) for part, norm in self.norms.items()}
        memory = {f"memory/{place}_gb": used / 1e9 for place, used in used_memory(self.network.device).items()}
        figures = {"loss/total": sum(terms.values()), **terms, **rates, **norms, **memory, **throughput}
        self.listener.measured(self.progress.step, figures)
        self.reset_report()

    def validate(self, epoch: int) -> None:
        """Judge the weights, or their moving average, on the held-out rows; keep the best; decide whether to stop."""
        network, folds, progress, settings = self.network, self.folds, self.progress, self.settings
        torchrun.share_buffers(network)
        if live := snapshot(network, self.saver.fixed) if settings.averaging else None:
            decay = min(settings.averaging, (epoch - 1) / (epoch + 2))  # The first epochs are soon left behind.
            progress.average = averaged(progress.average, live, network, decay)
            self.saver.leave_boundary(unchanged=live)
            self.saver.load(progress.average)
        with self.accelerator.autocast():
            for fold, (head, rows) in enumerate(zip(network.heads, folds.training_rows, strict=True)):
                head.refresh(folds.training_labels[fold], partial(network.pooled, folds.inputs, rows, fold))
            held_out = folds.held_out(network, self.validation.decodes)
        require(np.isfinite(held_out.scores).all(), f"the scores are not finite after epoch {epoch}; {_DIVERGED}")
        metrics, merit = from_main(partial(self.validation, held_out))
        with self.accelerator.autocast():
            self.listener.scored(progress.step, held_out)
        if is_best := merit > progress.best_merit:
            progress.best_merit, progress.best_epoch, progress.best = merit, epoch, snapshot(network, self.saver.fixed)
        progress.awaits_validation = False
        if live:
            self.saver.load(live)
        self.listener.validated(progress.step, epoch, metrics, is_best)
        has_stalled = epoch - progress.best_epoch >= settings.patience
        progress.finished = progress.stopping or has_stalled or epoch >= settings.epochs
