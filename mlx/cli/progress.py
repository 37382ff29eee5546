"""Progress bars and a line for each epoch, on top of the record in TensorBoard."""

import time
from pathlib import Path
from typing import Any

from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn

from mlx.cli import console
from mlx.cli.summaries import figure
from mlx.training.tensorboard import TensorBoard

_SECONDS_BETWEEN_LINES = 2


class Display(TensorBoard):
    def __init__(self, folder: Path, on_start: Any) -> None:
        super().__init__(folder)
        columns = (TextColumn("{task.description}"), BarColumn(), MofNCompleteColumn(), TimeRemainingColumn())
        self.bar = Progress(*columns, console=console.out, transient=True, disable=not console.out.is_terminal)
        self.task, self.on_start = self.bar.add_task(""), on_start
        self.figures: dict[str, float] = {}
        self.last_line = 0.0

    def started(self, settings: Any, steps_per_epoch: int, first_step: int) -> None:
        self.on_start(settings)
        super().started(settings, steps_per_epoch, first_step)
        self.steps_per_epoch, self.epochs = steps_per_epoch, settings.epochs
        if first_step:
            console.say(f"Resuming after step {first_step:,}.")

    def working(self, what: str, done: int, total: int) -> None:
        self.bar.start()
        if done <= 1:
            self.bar.reset(self.task)
        self.bar.update(self.task, description=what, completed=done, total=total)

    def stepped(self, step: int) -> None:
        epoch, done = divmod(step - 1, self.steps_per_epoch)
        self.working(f"epoch {epoch + 1}/{self.epochs}", done + 1, self.steps_per_epoch)

    def measured(self, step: int, figures: dict[str, float]) -> None:
        super().measured(step, figures)
        self.figures |= figures

    def validated(self, step: int, epoch: int, metrics: dict[str, float], is_best: bool) -> None:
        super().validated(step, epoch, metrics, is_best)
        if time.monotonic() - self.last_line > _SECONDS_BETWEEN_LINES:
            self.last_line = time.monotonic()
            console.say(
                f"epoch {epoch:3}  loss {self.figures['loss/total']:.4f}  val map {figure(metrics['map'])}  "
                f"lrap {figure(metrics['lrap'])}  {self.figures['throughput/rows_per_second']:,.0f} rows/s"
                + "  best"
                * is_best
            )

    def finished(self, best_epoch: int, epochs: int) -> None:
        console.say(f"Kept the weights of epoch {best_epoch}, out of {epochs}.")

    def close(self) -> None:
        self.bar.stop()
        super().close()
