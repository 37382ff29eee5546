"""What a training run prints as it goes: its data and plan, progress bars, and a line for each epoch."""

import shlex
import time
from pathlib import Path

from mlx.base.components import resolved_function
from mlx.base.distributed import process_count
from mlx.base.errors import listing
from mlx.base.hardware import pick_device
from mlx.base.settings import Settings
from mlx.display import console
from mlx.display.bars import new_bar
from mlx.display.summaries import figure
from mlx.members.settings import ResolvedSettings
from mlx.training.plan import Plan
from mlx.training.workspace import TrainingListener

_SECONDS_BETWEEN_LINES = 2
_LONG_WAIT = 0.25


class Display(TrainingListener):
    def __init__(self, folder: Path) -> None:
        self.bar, self.folder = new_bar(), folder
        self.figures: dict[str, float] = {}
        self.last_line = 0.0
        self.members: list[str] = []  # Those that are announced one by one.

    def planned(self, plan: Plan, settings: Settings) -> None:
        parts = plan.architecture.components
        shown = (
            parts if plan.main_network else {key: part for key, part in parts.items() if key not in ("head", "loss")}
        )
        console.say(" ".join(f"{setting}={part.title}" for setting, part in shown.items()), "bold")
        folds = f"{plan.folds} folds" if plan.folds > 1 else "one set of held-out rows"
        if plan.updates:
            console.say("Plan: correct the init model in a linear layer, as if these rows had been among its own.")
            return
        if plan.kept_labels:
            console.say(f"Plan: keep the init model as it is, and learn the rest in a linear layer, on {folds}.")
            return
        if plan.is_self_taught:
            console.say("Plan: start from the labels' descriptions, learn from the pool, and then from any labels.")
            return
        limit = f", within {settings.minutes:g} minutes" if settings.minutes else ""
        start = ", going on from the init model" if plan.start else ""
        console.say(f"Plan: fit these members on {folds}{limit}{start}: {listing(plan.members, len(plan.members))}.")
        console.say(f"To watch: tensorboard --logdir {shlex.quote(str(self.folder / 'tensorboard'))}")
        self.members = list(plan.members) if plan.sizes else []

    def member_started(self, name: str) -> None:
        if self.members:
            self.figures, self.last_line = {}, time.monotonic()
            place = f" ({self.members.index(name) + 1} of {len(self.members)})" if name in self.members else ""
            console.say(f"{name}{place}", "bold")

    def member_finished(self, name: str, metrics: dict[str, float], seconds: float) -> None:
        console.say(f"Held-out map {figure(metrics['map'])}, in {seconds:.1f} s.")

    def started(self, settings: ResolvedSettings, steps_per_epoch: int, first_step: int) -> None:
        self.steps_per_epoch, self.epochs = steps_per_epoch, settings.epochs
        # The figure that picks the best epoch is shown too. A function's goes by the name "monitor".
        monitored = "monitor" if resolved_function(settings.monitor) else str(settings.monitor)
        self.shown = list(dict.fromkeys(["loss", "map", "lrap" if monitored == "auto" else monitored]))
        self.is_on_gpu = pick_device(settings.device).type != "cpu"
        models = f"{settings.folds} fold models" if settings.folds > 1 else "one model"
        devices = (f"{process_count()} x " if process_count() > 1 else "") + str(pick_device(settings.device))
        length = f"in batches of {settings.batch_size:,} rows, for at most {settings.epochs} epochs"
        console.say(f"Training {models} on {devices} in {settings.precision}, {length}.")
        if settings.input_lrs:
            rates = [*settings.input_lrs.items(), ("the head", settings.lr)]
            console.say(f"Learning rates: {listing(f'{name} {rate:.2g}' for name, rate in rates)}.")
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
            console.say("  ".join([*parts, "best"] if is_best else parts))

    def finished(self, best_epoch: int, epochs: int) -> None:
        kept = f"epoch {best_epoch}, out of {epochs}" if best_epoch else "the stage before, since no epoch did better"
        console.say(f"Kept the weights of {kept}.")
        share = self.figures.get("throughput/share_waiting_for_data")
        if share is not None and ((starves_gpu := share > _LONG_WAIT and self.is_on_gpu) or not self.members):
            advice = "; more trainer.workers or trainer.cache_gb may help" if starves_gpu else ""
            console.say(f"Training spent {share:.0%} of its time waiting for data{advice}.")

    def close(self) -> None:
        self.bar.close()


class StudentDisplay(Display):
    """A student's held-out rows have its teacher's scores for labels, so no figure but the loss means anything."""

    def planned(self, plan: Plan, settings: Settings) -> None:
        console.say(" ".join(f"{name}={part.title}" for name, part in plan.architecture.components.items()), "bold")

    def started(self, settings: ResolvedSettings, steps_per_epoch: int, first_step: int) -> None:
        super().started(settings, steps_per_epoch, first_step)
        self.shown = ["loss"]
