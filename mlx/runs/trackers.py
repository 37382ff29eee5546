"""A run's record in MLflow and in Weights & Biases, through Accelerate's trackers."""

import logging
import os
import re
from abc import abstractmethod
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any, ClassVar

from mlx.base.errors import first_line, nearest, require, require_extra
from mlx.base.own_modules import as_user_error
from mlx.members import torchrun
from mlx.members.listener import RunListener
from mlx.runs.tensorboard import flattened

log = logging.getLogger(__name__)

_PROJECT = "mlx"  # Unless MLFLOW_EXPERIMENT_NAME or WANDB_PROJECT names another.


def _safe_name(name: str) -> str:
    """Replace the characters that MLflow refuses in the name of a setting or a metric."""
    return re.sub(r"[^\w./ -]", "_", name.replace("@", "_at_"))


class Tracker(RunListener):
    """Sends a run's settings and the figures of TensorBoard to one service.

    A service that fails after the start is dropped with a warning, since the run matters more than its record.

    Attributes:
        run_id: The service's id for the run, with which a resumed run goes on in the same record.
    """

    name: ClassVar[str]
    run_id: str
    service: Any  # Accelerate's tracker.

    @abstractmethod
    def open(self, title: str, earlier_id: str | None) -> None: ...

    @abstractmethod
    def end(self, has_failed: bool) -> None: ...

    @contextmanager
    def recording(self, title: str, earlier_id: str | None) -> Iterator[None]:
        from accelerate import PartialState

        with torchrun.fresh_accelerate_state():
            PartialState()  # Accelerate's trackers ask it which process they are in.
            with as_user_error(f"trackers=[{self.name}] cannot start"):
                self.open(title, earlier_id)
            self.is_resumed, self.is_dropped, has_failed = bool(earlier_id), False, True
            try:
                yield
                has_failed = False
            finally:
                with self._forgiving():
                    self.end(has_failed)

    def configure(self, config: dict[str, Any]) -> None:
        if not self.is_resumed:  # MLflow refuses to change a setting.
            settings = {_safe_name(key): value for key, value in flattened(config).items()}
            with self._forgiving():
                self.service.store_init_configuration(settings)

    def measured(self, step: int, figures: dict[str, float]) -> None:
        if not self.is_dropped:
            with self._forgiving():
                self.send(step, {_safe_name(tag): float(value) for tag, value in figures.items()})

    def send(self, step: int, figures: dict[str, float]) -> None:
        self.service.log(figures, step=step)

    @contextmanager
    def _forgiving(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # Each service has errors of its own.
            log.warning(f"{self.name} failed, and gets no more figures of this run: {first_line(error)}")
            self.is_dropped = True


class MLflow(Tracker):
    name = "mlflow"

    def open(self, title: str, earlier_id: str | None) -> None:
        import mlflow
        from accelerate.tracking import MLflowTracker

        is_nested = mlflow.active_run() is not None
        self.service = MLflowTracker(_PROJECT, run_id=earlier_id, nested_run=is_nested, run_name=title)
        self.service.start()
        self.run_id = self.service.tracker.info.run_id

    def end(self, has_failed: bool) -> None:
        import mlflow

        mlflow.end_run("FAILED" if has_failed else "FINISHED")


class WeightsAndBiases(Tracker):
    name = "wandb"

    def open(self, title: str, earlier_id: str | None) -> None:
        from accelerate.tracking import WandBTracker

        project = os.environ.get("WANDB_PROJECT", _PROJECT)
        self.service = WandBTracker(project, name=title, id=earlier_id, resume=earlier_id and "allow")
        self.service.start()
        self.service.tracker.define_metric("*", step_metric="step")
        self.run_id = self.service.tracker.id

    def send(self, step: int, figures: dict[str, float]) -> None:
        # W&B drops a step that is lower than its last, as a resumed run's can be, so the step goes in as a figure.
        self.service.log(figures | {"step": step})

    def end(self, has_failed: bool) -> None:
        self.service.tracker.finish(exit_code=int(has_failed))


def named_trackers(names: Iterable[str]) -> list[Tracker]:
    """Return the trackers that `trackers=` names. TensorBoard is always written, so naming it changes nothing."""
    known: dict[str, type[Tracker]] = {MLflow.name: MLflow, WeightsAndBiases.name: WeightsAndBiases}
    wanted = [name for name in dict.fromkeys(names) if name != "tensorboard"]
    for name in wanted:
        require(name in known, f"there is no tracker {name!r}; {nearest(str(name), known)}")
        require_extra(name, name, user=f"trackers=[{name}]")
    return [known[name]() for name in wanted]
