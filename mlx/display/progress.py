"""What a training run prints as it goes: its data and plan, progress bars, and a line for each epoch."""

import shlex
import time
from pathlib import Path

from mlx.base.components import resolved_function
from mlx.base.distributed import process_count
from mlx.base.errors import listing
from mlx.base.hardware import pick_device
from mlx.datasets import Splits
from mlx.display import console
from mlx.display.bars import NotebookBar, TerminalBar
from mlx.display.summaries import figure, show_data
from mlx.members.architecture import Architecture
from mlx.training import ResolvedSettings, RunListener

_SECONDS_BETWEEN_LINES = 2
_LONG_WAIT = 0.25


class Display(RunListener):
    def __init__(self, is_demo: bool = False) -> None:
        self.bar, self.is_demo = NotebookBar() if console.IN_NOTEBOOK else TerminalBar(), is_demo
        self.figures: dict[str, float] = {}
        self.last_line = 0.0
        self.members: list[str] = []

    def planned(self, splits: Splits, architecture: Architecture, folder: Path) -> None:
        if self.is_demo:
            console.say(
                "No data.train given, so this is the demo: which handwritten digits appear in a picture?", "bold"
            )
        show_data(splits.named())
        console.say(" ".join(f"{setting}={part.title}" for setting, part in architecture.components.items()), "bold")
        self.folder = folder

    def lined_up(self, members: list[str], settings: ResolvedSettings) -> None:
        self.members = members
        folds = f"{settings.folds} folds" if settings.folds > 1 else "one set of held-out rows"
        limit = f", within {settings.minutes:g} minutes" if settings.minutes else ""
        console.say(f"Fitting these members on {folds}{limit}: {listing(members, len(members))}.")
        if "neural" not in members:
            console.say("The neural member is not among them, so the head and the loss above are not used.")
        self._say_where_to_watch()

    def member_started(self, name: str) -> None:
        self.figures, self.last_line = {}, time.monotonic()
        place = f" ({self.members.index(name) + 1} of {len(self.members)})" if name in self.members else ""
        console.say(f"{name}{place}", "bold")

    def member_finished(self, name: str, metrics: dict[str, float], seconds: float) -> None:
        console.say(f"Held-out map {figure(metrics['map'])}, in {seconds:.1f} s.")

    def _say_where_to_watch(self) -> None:
        console.say(f"To watch: tensorboard --logdir {shlex.quote(str(self.folder / 'tensorboard'))}")

    def started(self, settings: ResolvedSettings, steps_per_epoch: int, first_step: int) -> None:
        self.steps_per_epoch, self.epochs = steps_per_epoch, settings.epochs
        # The figure that picks the best epoch is shown too. A function's goes by the name "monitor".
        monitored = "monitor" if resolved_function(settings.monitor) else str(settings.monitor)
        self.shown = list(dict.fromkeys(["loss", "map", "lrap" if monitored == "auto" else monitored]))
        self.is_on_gpu = pick_device(settings.device).type != "cpu"
        models = f"{settings.folds} fold models" if settings.folds > 1 else "one model"
        devices = f"{process_count()} x " * (process_count() > 1) + str(pick_device(settings.device))
        length = f"in batches of {settings.batch_size:,} rows, for at most {settings.epochs} epochs"
        console.say(f"Training {models} on {devices} in {settings.precision}, {length}.")
        if settings.input_lrs:
            rates = [*settings.input_lrs.items(), ("the head", settings.lr)]
            console.say(f"Learning rates: {listing(f'{name} {rate:.2g}' for name, rate in rates)}.")
        if not self.members:
            self._say_where_to_watch()
        if first_step:
            console.say(f"Resuming after step {first_step:,}.")

    def working(self, what: str, done: int, total: int) -> None:
        self.bar.show(what, done, total)

    def stepped(self, step: int) -> None:
        epoch, done = divmod(step - 1, self.steps_per_epoch)
        self.working(f"epoch {epoch + 1}/{self.epochs}", done + 1, self.steps_per_epoch)

    def measured(self, step: int, figures: dict[str, float]) -> None:
        self.figures |= figures

    def validated(self, step: int, epoch: int, metrics: dict[str, float], is_best: bool) -> None:
        if time.monotonic() - self.last_line > _SECONDS_BETWEEN_LINES:
            self.last_line = time.monotonic()
            figures = (f"{name} {figure(metrics[name], 4 if name == 'loss' else 3)}" for name in self.shown)
            parts = [f"epoch {epoch:3}", f"val {'  '.join(figures)}"]
            if "loss/total" in self.figures:  # A resumed run may start with a validation.
                parts.insert(1, f"loss {self.figures['loss/total']:.4f}")
                parts.append(f"{self.figures['throughput/rows_per_second']:,.0f} rows/s")
            console.say("  ".join(parts + ["best"] * is_best))

    def finished(self, best_epoch: int, epochs: int) -> None:
        console.say(f"Kept the weights of epoch {best_epoch}, out of {epochs}.")
        share = self.figures.get("throughput/share_waiting_for_data")
        if share is not None and (not self.members or (share > _LONG_WAIT and self.is_on_gpu)):
            advice = "; more trainer.workers or trainer.cache_gb may help" * (share > _LONG_WAIT and self.is_on_gpu)
            console.say(f"Training spent {share:.0%} of its time waiting for data{advice}.")

    def close(self) -> None:
        self.bar.close()
