"""Fitting a run's members one after another, and leaving out those that cannot be had."""

import gc
import logging
import signal
import time
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import Self

import numpy as np
import torch

from mlx.base.distributed import from_all, process_count
from mlx.base.errors import MlxError, UnreadableInput, first_line, listing, require
from mlx.base.member_names import FINE_TUNED
from mlx.calibration import HeldOut
from mlx.calibration.weights import Weight, Weights
from mlx.datasets.learned_rows import TRAINED
from mlx.members import Blend, Job, Member
from mlx.members.budget import Allowance, Deadline, OutOfTime, seconds_of_a_pass
from mlx.members.features import MAIN
from mlx.members.listener import ENCODING, RunListeners
from mlx.members.neural.checkpoints import Interrupted, StoppedRun
from mlx.training.feature_jobs import FeatureJobs, resumed
from mlx.training.member_checkpoints import FittedMember, MemberCheckpoints
from mlx.training.workspace import Workspace

log = logging.getLogger(__name__)

# The share of the time that is left which a network may take: before fine-tuning, and before other members.
_SHARE_BEFORE_FINE_TUNING, _SHARE_BEFORE_OTHERS = 0.1, 0.5
# What follows the members, in sorts of the cells that it works on.
_PASSES_TO_DECIDE, _PASSES_FOR_A_MEMBER, _PASSES_TO_MEASURE = 9, 4, 6
_MOST_TIMED_ROWS, _SECONDS_OF_TIMING = 256, 0.5


class MemberFitting:
    """Fits the members of a plan, each on its features and all on the same folds.

    Attributes:
        fitted: The members that are there, by name.
        left_out: The reason for each of the others.
    """

    def __init__(self, features: FeatureJobs, workspace: Workspace) -> None:
        self.features, self.plan, self.job = features, features.plan, features.main
        self.recipes, self.budget = dict(self.plan.members), self.job.allowance.budget
        self.fitted: dict[str, FittedMember] = {}
        self.left_out = dict(self.plan.passed_over)
        self.checkpoints = MemberCheckpoints.of(self.plan, self.job)
        if self.checkpoints:
            features.loaded = self.checkpoints.loaded
        workspace.announce(self.plan, self.job.settings)

    def run(self) -> Self:
        if any(recipe.is_network and recipe.features == MAIN for recipe in self.recipes.values()):
            self.job.choose_augmentation(self.job.encoder)
        self._reserve_time()
        try:
            for position, name in enumerate(self.plan.members, start=1):
                self._take_turn(name, list(self.plan.members)[position:])
            for name in () if self.fitted else self.plan.fallback:
                self.recipes[name] = self.plan.fallback[name]
                self._take_turn(name, [])
        except KeyboardInterrupt:
            if self.checkpoints:
                raise Interrupted(signal.SIGINT) from None
            raise
        reasons = (f"{name}: {reason}" for name, reason in self.left_out.items())
        require(self.fitted, f"none of the members could be fitted ({listing(reasons)})")
        if self.checkpoints:
            self.checkpoints.left_out = self.left_out
            self.checkpoints.write()
        self.features.warn_of_skipped_rows()
        return self

    @property
    def scores(self) -> dict[str, HeldOut]:
        """Each fitted member's raw held-out scores, with the main network's first."""
        names = sorted(self.fitted, key=lambda name: not self.recipes[name].is_main_network)
        return {name: self.fitted[name].held_out for name in names}

    def blend(self, weights: Weights) -> Blend:
        members = {name: fitted.member for name, fitted in self.fitted.items()}
        blend = Blend(self.features.fitted(), members, self.recipes, weights, self.plan.folds)
        return blend.infer_with(self.job.inference).eval()

    def _take_turn(self, name: str, later: list[str]) -> None:
        member, checkpoints = self.recipes[name].member.build(), self.checkpoints
        if checkpoints and checkpoints.has(name):
            with self._own_random_numbers(name):
                self.fitted[name] = checkpoints.restore(name, member, self._job_of(name, Allowance()))
            log.info(f"the {name} member was finished before the run stopped")
            self.budget.spend(self.fitted[name].seconds)
        elif checkpoints and checkpoints.left_out and name in checkpoints.left_out:
            self.left_out[name] = checkpoints.left_out[name]
        elif reason := self._attempt(name, member, self._allowance(name, later)):
            self.left_out[name] = reason
            level = logging.WARNING if self.plan.sizes else logging.INFO
            log.log(level, f"the {name} member is left out: {reason}")
        self._reserve_time()

    def _allowance(self, name: str, later: list[str]) -> Allowance:
        is_slow = any(
            (recipe.features == FINE_TUNED and recipe.is_network) or recipe.is_main_network
            for recipe in map(self.recipes.__getitem__, later)
        )
        share = _SHARE_BEFORE_FINE_TUNING if is_slow else _SHARE_BEFORE_OTHERS if later else 1
        spared = (1 - share) * max(self.budget.seconds_left(), 0) if self.budget.minutes else 0
        has_other_model = bool(self.fitted) or is_slow or bool(self.plan.fallback.keys() - self.recipes.keys())
        return Allowance(self.budget, spared, has_other_model and name not in self.plan.required)

    def _attempt(self, name: str, member: Member, allowance: Allowance) -> str | None:
        """Fit one member, or return why it is left out."""
        try:
            with self._own_random_numbers(name):
                self._fit(name, member, allowance)
        except (MlxError, MemoryError, RuntimeError) as error:
            if not self._is_excused(name, error):
                raise
            reason = (
                "it ran out of memory; try a lower trainer.batch_size" if _lacks_memory(error) else first_line(error)
            )
        else:
            return None
        self.fitted.pop(name, None)
        gc.collect()  # A loop's parts refer to each other, and would keep its memory from the next member.
        return reason

    def _is_excused(self, name: str, error: Exception) -> bool:
        """Whether the run goes on without the member that raised this."""
        if name in self.plan.required or isinstance(error, UnreadableInput):
            return False
        if process_count() > 1:  # They could not agree to go on after an error that only some of them saw.
            return isinstance(error, _Obstacle | OutOfTime)
        if _lacks_memory(error):
            return True
        if self.recipes[name].is_main_network:  # Its errors are about the user's own settings.
            return isinstance(error, _Obstacle | OutOfTime)
        return isinstance(error, MlxError | torch.linalg.LinAlgError)

    def _fit(self, name: str, member: Member, allowance: Allowance) -> None:
        if obstacle := self._obstacle_to_blending(name, member):
            raise _Obstacle(obstacle)
        if allowance.may_give_up and (left := self.budget.seconds_left()) <= 0:
            slowest = max((fitted.seconds for fitted in self.fitted.values()), default=0)
            raise self.budget.exceeded(slowest - left, "the time was used up before its turn")
        started = time.monotonic()
        self.job.listener.member_started(name)
        try:
            job = self._job_of(name, allowance)
        except UnreadableInput:
            raise
        except MlxError as error:  # Its features cannot be loaded, which all processes have been told.
            raise _Obstacle(str(error)) from error
        if obstacle := self._obstacle_to_sharing(name, job) or member.obstacle(job):
            raise _Obstacle(obstacle)
        held_out = member.fit(job)
        self.fitted[name] = fitted = FittedMember(member, held_out, time.monotonic() - started, 0.0)
        if self.plan.sizes or self.budget.minutes:
            self.fitted[name] = replace(fitted, seconds_a_row=self.time_a_row(self.blend(Weights({name: Weight()}))))
        if self.checkpoints:
            self.checkpoints.write()
            self.checkpoints.keep(name, self.fitted[name])
        if self.plan.sizes:
            self.job.listener.member_finished(name, held_out.validation_metrics()[0], fitted.seconds)

    def _obstacle_to_blending(self, name: str, member: Member) -> str | None:
        loss = self.job.architecture.loss
        if not member.leads and loss and loss.build().is_distribution:
            return f"loss={loss.name} learns distributions, which only the neural member can"
        if self.job.shortlist and not member.can_shortlist:
            return "it scores every label, and this run keeps shortlists; see trainer.shortlist"
        return None

    def _obstacle_to_sharing(self, name: str, job: Job) -> str | None:
        recipe = self.recipes[name]
        if recipe.head and recipe.features == MAIN and self.plan.main_network and not job.encoder.can_be_shared:
            return f"the neural member fine-tunes the encoder, so it cannot be shared; try frozen_{name}"
        return None

    def _job_of(self, name: str, allowance: Allowance) -> Job:
        recipe, start = self.recipes[name], self.features.start
        job, listener = self.features.job(recipe.features), self.job.listener
        if self.budget.minutes and allowance.may_give_up:
            rows = len(job.train) + len(job.val or ()) + self.budget.later_rows
            listener = RunListeners([listener, Deadline(self.budget, rows)])
        job.cache.progress = partial(listener.working, ENCODING)
        job = replace(job, architecture=recipe.architecture(job.architecture), listener=listener, allowance=allowance)
        if start:
            knows_held_out_rows = bool((self.features.rows.uses[job.fold_of_row >= 0] >= TRAINED).any())
            job = replace(job, previous=start.previous(name, job.train.truth, knows_held_out_rows))
        if self.checkpoints:
            folder = self.checkpoints.folder / name
            settings = resumed(job.settings, self.plan.settings, StoppedRun.in_folder(folder if job.resume else None))
            job = replace(job, checkpoint_folder=folder, settings=settings)
        return job

    @contextmanager
    def _own_random_numbers(self, name: str) -> Iterator[None]:
        """So that no member depends on which others were fitted, and the main network is the same in every plan."""
        with torch.random.fork_rng(devices=[]):
            if not self.recipes[name].is_main_network:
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
        """Members on the same features share most of their work, so the slowest of them stands for all."""
        if not self.budget.minutes:
            return
        slowest: dict[str, float] = {}
        for name, fitted in self.fitted.items():
            features = self.recipes[name].features
            slowest[features] = max(slowest.get(features, 0), fitted.seconds_a_row)
        self.budget.reserve(self.budget.later_rows * sum(slowest.values()) + self._closing_seconds())

    def _closing_seconds(self) -> float:
        """About how long it will take to blend, calibrate and measure, with the next member too."""
        job, labels = self.job, self.job.train.truth
        rows, width = int((job.fold_of_row >= 0).sum()) + len(job.val or ()), job.shortlist or len(labels.names)
        members = min(len(self.fitted) + 1, len(self.plan.members))
        passes = _PASSES_TO_DECIDE * (1.5 if labels.space.parents else 1) + _PASSES_FOR_A_MEMBER * members * (
            members > 1
        )
        return seconds_of_a_pass() * width * (rows * passes + self.budget.later_rows * _PASSES_TO_MEASURE)


def _lacks_memory(error: Exception) -> bool:
    return isinstance(error, MemoryError | torch.OutOfMemoryError) or "can't allocate" in str(error)


class _Obstacle(MlxError):
    """A member does not suit this run."""
