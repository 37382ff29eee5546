"""Keeping a run within `trainer.minutes`. Only the first process reads the clock, so that all decide alike."""

import math
import statistics
import time
import timeit
from dataclasses import dataclass, field
from functools import cache

import numpy as np

from mlx.base.distributed import from_main
from mlx.base.errors import MlxError
from mlx.members.listener import ENCODING, RunListener

_STEPS_TO_TIME = 3  # After the first, which warms up.
_WARM_UP_STEPS = 12  # Any of these may compile a kernel, which takes as long as hundreds of steps.
_SECONDS_TO_TIME = 1.0
_ROOM = 1.5
_WORTH_TRAINING = 4  # A member needs this many times as long as its closing work.
_MARGIN, _SECONDS_TO_SAVE = 0.04, 2.0


class OutOfTime(MlxError):
    """A member would not be finished in the time that is left."""


def enough_limit(minutes: float) -> str:
    return f"trainer.minutes={math.ceil(minutes) if minutes > 1 else math.ceil(10 * minutes) / 10:g} should let it in"


@cache
def seconds_of_a_pass() -> float:
    """Return how long this machine takes for each cell when it sorts scores, which is most of calibrating."""
    scores = np.random.default_rng(0).random(50_000, np.float32)
    return min(timeit.repeat(lambda: scores.argsort(kind="stable"), number=1, repeat=3)) / len(scores)


@dataclass
class Budget:
    """The time that a run has.

    Attributes:
        later_rows: The rows that the finished model will have to score within that time, which are the test rows.
        reserved: The seconds set aside for that, and for calibrating.
    """

    minutes: float | None = None
    later_rows: int = 0
    started: float = field(default_factory=time.monotonic)
    reserved: float = 0.0

    def seconds_left(self) -> float:
        if self.minutes is None:
            return math.inf
        end = self.started + 60 * self.minutes * (1 - _MARGIN) - _SECONDS_TO_SAVE - self.reserved
        return from_main(lambda: end - time.monotonic())

    def exceeded(self, lacking_seconds: float, reason: str = "it would not finish in time") -> OutOfTime:
        """Return the error for a member that lacks so much time. Earlier members take part of any that is added."""
        assert self.minutes
        return OutOfTime(f"{reason}; {enough_limit(_ROOM * (self.minutes + max(lacking_seconds, 0) / 60))}")

    def reserve(self, seconds: float) -> None:
        self.reserved = seconds

    def spend(self, seconds: float) -> None:
        """Count time that was taken before the run was resumed."""
        self.started -= seconds


@dataclass(frozen=True)
class Allowance:
    """One member's part of a budget.

    Attributes:
        spared: The seconds of the budget that it must leave to later members.
        may_give_up: There is, or can still be, a model without it.
    """

    budget: Budget = field(default_factory=Budget)
    spared: float = 0.0
    may_give_up: bool = False


class Pace:
    """Times a training loop.

    Args:
        closing_rows: The scoring that follows the last step, as the number of rows that would take as long to train on.
    """

    def __init__(self, allowance: Allowance, closing_rows: float) -> None:
        self.allowance, self.closing_rows = allowance, closing_rows
        self.last: float | None = None
        self.warm_up: list[float] = []  # The seconds of each of the first steps.
        self.steps = self.rows = 0
        self.seconds_after_warm_up = 0.0

    def steps_that_fit(self, rows: int) -> float:
        """Note a step over `rows` rows, and return how many more there is time for, validations included."""
        left = self.allowance.budget.seconds_left()
        if self.last is not None:
            self.steps, self.rows = self.steps + 1, self.rows + rows
            if self.steps <= _WARM_UP_STEPS:
                self.warm_up.append(self.last - left)
            else:
                self.seconds_after_warm_up += self.last - left
        self.last, left = left, left - self.allowance.spared
        if self.steps < _STEPS_TO_TIME and left > 0:
            return math.inf
        seconds = max(self._warm_up_seconds() + self.seconds_after_warm_up, 1e-9)
        closing = self.closing_rows * seconds / max(self.rows, 1)
        if self.steps <= _STEPS_TO_TIME and self.allowance.may_give_up and closing > 0.8 * left:
            raise self.allowance.budget.exceeded(_WORTH_TRAINING * closing - left)
        return (left - closing) * self.steps / seconds

    def _warm_up_seconds(self) -> float:
        """What the first steps would have taken without compiling. Until they are over, the quickest stands for all."""
        if len(self.warm_up) < _WARM_UP_STEPS:
            return len(self.warm_up) * min(self.warm_up, default=0)
        return sum(min(seconds, 2 * statistics.median(self.warm_up)) for seconds in self.warm_up)


class Deadline(RunListener):
    """Ends a member's long task as soon as its progress shows that it would overrun.

    Args:
        rows_to_encode: All the rows that a frozen encoder will have to get through.
    """

    def __init__(self, budget: Budget, rows_to_encode: int) -> None:
        self.budget, self.rows_to_encode, self.encoded = budget, rows_to_encode, 0
        self.task, self.first, self.done = ("", 0), (0, 0.0), 0

    def working(self, what: str, done: int, total: int) -> None:
        left = self.budget.seconds_left()
        if (what, total) != self.task or done < self.done:
            self.encoded += self.task[1] if self.task[0] == ENCODING else 0
            self.task, self.first = (what, total), (done, left)
        self.done, (done_before, left_before) = done, self.first
        if done < total and done > done_before and left_before - left > _SECONDS_TO_TIME:
            to_do = (max(total, self.rows_to_encode - self.encoded) if what == ENCODING else total) - done
            if (needed := to_do * (left_before - left) / (done - done_before)) > left:
                raise self.budget.exceeded(needed - left)
