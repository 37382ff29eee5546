"""What the loop tells the outside world."""

from typing import Any


class Monitor:
    """Hears of a run's progress. This one ignores it; the command line draws it and writes it to TensorBoard."""

    def started(self, settings: Any, steps_per_epoch: int, first_step: int) -> None:
        """`settings` has nothing left to choose. `first_step` is past 0 in a resumed run."""

    def working(self, what: str, done: int, total: int) -> None:
        """Progress of a long stretch outside the epochs."""

    def stepped(self, step: int) -> None: ...

    def measured(self, step: int, figures: dict[str, float]) -> None:
        """Loss terms, learning rates and throughput since the last call."""

    def validated(self, step: int, epoch: int, metrics: dict[str, float], is_best: bool) -> None: ...

    def finished(self, best_epoch: int, epochs: int) -> None: ...
