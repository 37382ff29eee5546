"""Fitting a run's members one after another, and leaving out those that cannot be had."""

import gc
import logging
import signal
import time
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from functools import partial

import numpy as np
import torch

from mlx.base.distributed import from_all, process_count
from mlx.base.errors import MlxError, UnreadableInput, first_line, listing, require
from mlx.calibration.weights import Weight, Weights
from mlx.members import Blend, Job, Member
from mlx.members.blend import OWN, MemberRecipe
from mlx.members.budget import Allowance, Deadline, OutOfTime
from mlx.members.listener import ENCODING, RunListeners
from mlx.members.neural.checkpoints import Interrupted, StoppedRun
from mlx.members.settings import Settings
from mlx.model.migrations.checkpoints import resumed_settings
from mlx.training.encodings import EncodingJobs
from mlx.training.lineup import FINE_TUNED, Lineup, named_recipes
from mlx.training.member_checkpoints import FittedMember, MemberCheckpoints

log = logging.getLogger(__name__)

# The share of the time that is left which a network may take: before fine-tuning, and before other members.
_SHARE_BEFORE_FINE_TUNING, _SHARE_BEFORE_OTHERS = 0.1, 0.5
_SECONDS_TO_CALIBRATE_A_CELL = 2e-6
_MOST_TIMED_ROWS, _SECONDS_OF_TIMING = 256, 0.5


class MemberFitting:
    """Fits the members of a lineup on the job's folds.

    Attributes:
        fitted: The members that are there, by name.
        left_out: The reason for each of the others.
    """

    def __init__(self, job: Job, given: Settings, lineup: Lineup, checkpoints: MemberCheckpoints | None = None) -> None:
        self.job, self.given, self.lineup, self.checkpoints = job, given, lineup, checkpoints
        self.encodings = EncodingJobs(job, given, lineup, checkpoints.loaded if checkpoints else {})
        self.recipes, self.budget = dict(lineup.recipes), job.allowance.budget
        self.fitted: dict[str, FittedMember] = {}
        self.left_out = dict(lineup.passed_over)

    def run(self) -> None:
        try:
            for position, name in enumerate(self.lineup.recipes, start=1):
                self._take_turn(name, list(self.lineup.recipes)[position:])
            if not self.fitted and self.lineup.falls_back and "neural" not in self.recipes:
                self.recipes |= named_recipes(["neural"])
                self._take_turn("neural", [])
        except KeyboardInterrupt:
            if self.checkpoints:
                raise Interrupted(signal.SIGINT) from None
            raise
        reasons = (f"{name}: {reason}" for name, reason in self.left_out.items())
        require(self.fitted, f"none of the members could be fitted ({listing(reasons)})")
        if self.checkpoints:
            self.checkpoints.left_out = self.left_out
            self.checkpoints.write()

    def blend(self, weights: Weights) -> Blend:
        members = {name: own.member for name, own in self.fitted.items()}
        parts = (members, self.recipes, weights, self.job.settings.folds, self.encodings.others())
        return Blend(self.job.encoder, *parts).infer_with(self.job.inference)

    def _take_turn(self, name: str, later: list[str]) -> None:
        member, checkpoints = self.recipes[name].member.build(), self.checkpoints
        if self.lineup.is_plain and not member.is_wanted(self.job):
            return
        if checkpoints and checkpoints.has(name):
            with self._own_random_numbers(name):
                self.fitted[name] = checkpoints.restore(name, member, self._job_of(name, Allowance()))
            log.info(f"the {name} member was finished before the run stopped")
            self.budget.spend(self.fitted[name].seconds)
        elif checkpoints and checkpoints.left_out is not None:
            self.left_out[name] = checkpoints.left_out[name]
        elif reason := self._attempt(name, member, self._allowance(name, later)):
            self.left_out[name] = reason
            log.log(
                logging.INFO if self.lineup.is_plain else logging.WARNING, f"the {name} member is left out: {reason}"
            )
        self._reserve_time()

    def _allowance(self, name: str, later: list[str]) -> Allowance:
        if self.lineup.is_plain:
            later = [own for own in later if self.recipes[own].member.build().is_wanted(self.job)]
        is_slow = [self.recipes[own].encoding == FINE_TUNED or own == "neural" for own in later]
        share = _SHARE_BEFORE_FINE_TUNING if any(is_slow) else _SHARE_BEFORE_OTHERS if later else 1
        spared = (1 - share) * max(self.budget.seconds_left(), 0) if self.budget.minutes else 0
        has_a_network_to_come = any(is_slow) or (self.lineup.falls_back and "neural" not in self.recipes)
        is_needed = name == "neural" and self.lineup.needs_neural
        return Allowance(self.budget, spared, not is_needed and (bool(self.fitted) or has_a_network_to_come))

    def _attempt(self, name: str, member: Member, allowance: Allowance) -> str | None:
        """Fit one member, or return why it is left out. The run's own network must not fail, as in a plain run."""
        try:
            with self._own_random_numbers(name):
                self._fit(name, member, allowance)
        except (MlxError, MemoryError, RuntimeError) as error:
            lacks_memory = isinstance(error, MemoryError | torch.OutOfMemoryError) or "can't allocate" in str(error)
            is_its_own = isinstance(error, MlxError | torch.linalg.LinAlgError)
            # Several processes cannot agree to go on once one of them has run out.
            is_excused = isinstance(error, _Obstacle | OutOfTime) or (
                not self.lineup.is_plain and (process_count() == 1 if lacks_memory else is_its_own and name != "neural")
            )
            if not is_excused or isinstance(error, UnreadableInput) or (name == "neural" and self.lineup.needs_neural):
                raise
            reason = "it ran out of memory; try a lower trainer.batch_size" if lacks_memory else first_line(error)
        else:
            return None
        self.fitted.pop(name, None)
        gc.collect()  # A loop's parts refer to each other, and would keep its memory from the next member.
        return reason

    def _fit(self, name: str, member: Member, allowance: Allowance) -> None:
        if obstacle := self._obstacle_to_blending(name, member):
            raise _Obstacle(obstacle)
        if allowance.may_give_up and self.budget.seconds_left() <= 0:
            raise OutOfTime("trainer.minutes was used up before its turn")
        started, is_announced = time.monotonic(), not self.lineup.is_plain
        if is_announced:
            self.job.monitor.member_started(name)
        job = self._job_of(name, allowance)
        if obstacle := self._obstacle_to_sharing(name, job) or member.obstacle(job):
            raise _Obstacle(obstacle)
        held_out = member.fit(job)
        self.fitted[name] = FittedMember(member, held_out, time.monotonic() - started, 0.0)
        if is_announced or self.budget.minutes:
            self.fitted[name] = replace(
                self.fitted[name], seconds_a_row=self.time_a_row(self.blend(Weights({name: Weight()})))
            )
        if self.checkpoints:
            self.checkpoints.write()
            self.checkpoints.keep(name, self.fitted[name])
        if is_announced:
            self.job.monitor.member_finished(name, held_out.validation_metrics()[0], self.fitted[name].seconds)

    def _obstacle_to_blending(self, name: str, member: Member) -> str | None:
        loss = self.job.architecture.loss
        if name != "neural" and loss and loss.build().is_distribution:
            return f"loss={loss.name} learns distributions, which only the neural member can"
        if self.job.shortlist and not member.can_shortlist:
            return "it scores every label, and this run keeps shortlists; see trainer.shortlist"
        return None

    def _obstacle_to_sharing(self, name: str, job: Job) -> str | None:
        recipe = self.recipes[name]
        if recipe.head and recipe.encoding == OWN and "neural" in self.recipes and not job.encoder.can_be_shared:
            return f"the neural member fine-tunes the encoder, so it cannot be shared; try frozen_{name}"
        return None

    def _job_of(self, name: str, allowance: Allowance) -> Job:
        recipe: MemberRecipe = self.recipes[name]
        job, monitor = self.encodings.job(recipe.encoding), self.job.monitor
        if self.budget.minutes and allowance.may_give_up:
            rows = len(job.train) + len(job.val or ()) + self.budget.later_rows
            monitor = RunListeners([monitor, Deadline(self.budget, rows)])
        job.cache.progress = partial(monitor.working, ENCODING)
        job = replace(job, architecture=recipe.architecture(job.architecture), monitor=monitor, allowance=allowance)
        if recipe.head or recipe.encoding != OWN:
            job = replace(job, previous=None)
        if self.checkpoints:
            job = replace(job, checkpoint_folder=self.checkpoints.folder / name)
            if stopped := StoppedRun.in_folder(job.checkpoint_folder if job.resume else None):
                job = replace(job, settings=resumed_settings(job.settings, self.given, stopped))
        return job

    @contextmanager
    def _own_random_numbers(self, name: str) -> Iterator[None]:
        """So that no member depends on which others were fitted, and the run's own network is that of a plain run."""
        with nullcontext() if self.lineup.is_plain else torch.random.fork_rng(devices=[]):
            if not self.lineup.is_plain and name != "neural":
                torch.default_generator.manual_seed(self.job.seed + zlib.crc32(name.encode()))
            yield

    def time_a_row(self, blend: Blend) -> float:
        """Return the seconds that a blend takes from a row to its scores, on as many rows as are quick to time."""
        inputs, rows = self.job.train.inputs, 4
        while True:
            sample, started = inputs[np.linspace(0, len(inputs) - 1, rows).astype(int)], time.perf_counter()
            blend.score_rows(blend.prepare(sample), np.arange(rows))
            seconds = time.perf_counter() - started
            if rows >= _MOST_TIMED_ROWS or (rows > 4 and seconds > _SECONDS_OF_TIMING / 4):
                return from_all(seconds / rows)[0]
            rows *= 4

    def _reserve_time(self) -> None:
        """Members of one encoding share most of their work, so the slowest of them stands for all."""
        slowest: dict[str, float] = {}
        for name, own in self.fitted.items():
            encoding = self.recipes[name].encoding
            slowest[encoding] = max(slowest.get(encoding, 0), own.seconds_a_row)
        cells = sum(own.held_out.scores.size for own in self.fitted.values())
        self.budget.reserve(self.budget.later_rows * sum(slowest.values()) + _SECONDS_TO_CALIBRATE_A_CELL * cells)


class _Obstacle(MlxError):
    """A member does not suit this run."""
