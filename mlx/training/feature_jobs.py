"""Fitting the features of a plan, each when its first member needs it, and the job that its members are given."""

import logging
from dataclasses import fields, replace
from functools import partial
from typing import Any, cast

import numpy as np
import torch

from mlx.base.distributed import from_all, outcome_of, process_count
from mlx.base.errors import MlxError, UnreadableInput, listing
from mlx.base.hardware import Inference, fastest_precision, pick_device
from mlx.base.member_names import DESCRIBED, FINE_TUNED
from mlx.base.settings import SCHEDULES, Settings
from mlx.datasets.checks.copies import first_rows
from mlx.datasets.pools import joined
from mlx.encoders import Encoder
from mlx.encoders.frozen import EncodingCache
from mlx.encoders.origins import Origins
from mlx.members import Job, torchrun
from mlx.members.architecture import Architecture
from mlx.members.budget import Allowance, Budget
from mlx.members.features import MAIN, FeatureSet
from mlx.members.listener import ENCODING, RunListeners
from mlx.members.neural.checkpoints import StoppedRun
from mlx.members.settings import ResolvedSettings, resolved
from mlx.model.migrations.checkpoints import stored_identity
from mlx.training.many_labels import recipe_for
from mlx.training.plan import Plan
from mlx.training.rows import Rows
from mlx.training.warm_start import WarmStart
from mlx.training.workspace import Workspace

log = logging.getLogger(__name__)

_EPOCHS_OF_TOP_BLOCKS = 3  # The fewest in a preset that has the time. A time limit shortens them to fit.


class FeatureJobs:
    """The main features are fitted at once, since they settle the default head and the `trainer.*` settings.

    Attributes:
        plan: With the head that suits what the main features found.
        on_pool: The name of the features whose preprocessing also sees the pool, and whose vectors are kept.
        loaded: Which of each name's architectures to use. It is filled in with the first that can be loaded.
    """

    def __init__(
        self, plan: Plan, rows: Rows, fold_of_row: np.ndarray, start: WarmStart | None, workspace: Workspace
    ) -> None:
        self.rows, self.fold_of_row, self.start, self.stopped = rows, fold_of_row, start, workspace.stopped
        # Preprocessing never sees a hold-out. Fold models share one, which sees their inputs but no labels.
        self.seen_rows = np.arange(len(fold_of_row)) if plan.folds > 1 else np.flatnonzero(fold_of_row < 0)
        self.seen_rows = self.seen_rows[self.seen_rows < len(fold_of_row) - rows.made_up]
        self.on_pool, self.known = MAIN if plan.is_self_taught else DESCRIBED, workspace.known_vectors
        self.loaded: dict[str, int] = {}
        self.failures: dict[str, MlxError] = {}
        torch.manual_seed(plan.seed)
        encoder = self._fitted(MAIN, plan.architecture)
        self.plan = plan if start else replace(plan, architecture=plan.architecture.for_fitted(encoder))
        self.jobs = {MAIN: self._main_job(encoder, workspace)}

    @property
    def main(self) -> Job:
        return self.jobs[MAIN]

    def job(self, features: str) -> Job:
        if features in self.failures:
            raise self.failures[features]
        if features not in self.jobs:
            self.jobs[features] = self._further_job(features, *self._first_that_loads(features))
        return self.jobs[features]

    def fitted(self) -> dict[str, FeatureSet]:
        return {name: FeatureSet(job.architecture, job.encoder) for name, job in self.jobs.items()}

    def warn_of_skipped_rows(self) -> None:
        for job in (job for job in self.jobs.values() if job.prepared):
            for dataset, inputs in [(job.train, job.folds.inputs), (job.val, job.folds.val_inputs)]:
                if dataset and inputs and len(rows := np.unique(np.concatenate(from_all(inputs.skipped_rows())))):
                    ids = listing(dataset.ids[rows])
                    log.warning(f"{dataset.source}: skipped the unreadable inputs of {len(rows):,} rows: {ids}")

    def _fitted(self, features: str, architecture: Architecture) -> Encoder:
        """A new encoder with its preprocessing, which is the init model's if that has features of this name."""
        encoder, inputs, rows = architecture.build_encoder(), self.rows.train.inputs, self.seen_rows
        if self.rows.pool and features == self.on_pool:
            together = joined([self.rows.train[rows], self.rows.pool])
            inputs, origins = together.inputs, Origins(first_rows(together.copies))
        else:
            inputs = inputs if features == MAIN else inputs.of_kinds(architecture.input_encoders)
            inputs, origins = inputs if len(rows) == len(inputs) else inputs[rows], self.rows.origins[rows]
        with encoder.with_origins(origins):
            if not self.start or features not in self.start.features:
                return encoder.fit(inputs)
            self.start.restore(features, encoder)
            if self.start.model.label_space.unknown_names(self.rows.train.truth.names) and not self._resumes_format_1:
                encoder.grow(inputs)
        return encoder

    @property
    def _resumes_format_1(self) -> bool:
        return bool(self.stopped and self.stopped.version == 1)

    def _main_job(self, encoder: Encoder, workspace: Workspace) -> Job:
        plan, train, given = self.plan, self.rows.train, self.plan.settings
        device, listener = torchrun.join(pick_device(given.device)), RunListeners(workspace.listeners)
        if plan.architecture.head.is_wrapper:  # It should fail now, and not after a frozen encoder has run.
            with torch.random.fork_rng(devices=[]):
                plan.architecture.build_head(encoder.width, len(train.truth.names))
        recipe = recipe_for(encoder, plan.architecture, train.truth)
        settings = resumed(resolved(replace(given, folds=plan.folds), recipe, device), given, self.stopped)
        # A frozen encoder takes the fastest precision, even where the heads that follow it train in fp32.
        precision = settings.precision if self._resumes_format_1 else given.precision
        for_cache = replace(given, precision=precision, eval_batch_size=settings.eval_batch_size)
        cache = encoding_cache(
            plan.architecture, for_cache, device, workspace.encodings, partial(listener.working, ENCODING)
        )
        self._suit_to_members(cache, MAIN, plan.architecture, encoder)
        budget = Budget(given.minutes, self.rows.test_rows)
        budget = budget if workspace.started is None else replace(budget, started=workspace.started)
        cache.seconds_left = budget.seconds_left
        return Job(
            train=train,
            val=self.rows.val,
            fold_of_row=self.fold_of_row,
            architecture=plan.architecture,
            encoder=encoder,
            settings=settings,
            seed=plan.seed,
            device=device,
            listener=listener,
            cache=cache,
            start_id=plan.start,
            checkpoint_folder=workspace.checkpoint_folder,
            resume=workspace.resume,
            inference=Inference("fp32" if given.precision == "auto" else given.precision, settings.eval_batch_size),
            allowance=Allowance(budget),
            given=given,
            origins=self.rows.origins,
            pool=self.rows.pool,
        )

    def _suit_to_members(
        self, cache: EncodingCache, features: str, architecture: Architecture, encoder: Encoder
    ) -> None:
        """Have the cache keep what the members of these features need."""
        recipes = [recipe for recipe in self.plan.members.values() if recipe.features == features]
        cache.with_tokens |= any(getattr(recipe.head.cls, "uses_tokens", False) for recipe in recipes if recipe.head)
        cache.known = self.known if features == self.on_pool and process_count() == 1 else None
        cache.may_use_device = not architecture.input_encoders and not self.plan.settings.workers
        is_plain = not architecture.input_encoders and not encoder.has_instances
        cache.with_vectors = is_plain and any(not recipe.is_network for recipe in recipes)

    def _first_that_loads(self, features: str) -> FeatureSet:
        candidates = list(enumerate(self.plan.features[features]))
        candidates = [candidates[self.loaded[features]]] if features in self.loaded else candidates
        for index, architecture in candidates:
            outcome = outcome_of(partial(self._fitted, features, architecture))
            if not (errors := [error for error in from_all(isinstance(outcome, MlxError) and outcome) if error]):
                self.loaded[features] = index
                names = (part.options.get("name") for part in architecture.components.values())
                if models := " and ".join(filter(None, names)):
                    log.info(f"the {features} members use {models}")
                return FeatureSet(architecture, cast(Encoder, outcome))
            if isinstance(error := errors[0], UnreadableInput):
                raise error
            if index != candidates[-1][0]:
                log.warning(f"{error}; a smaller model is tried for the {features} members")
        self.failures[features] = error
        raise error

    def _further_job(self, features: str, architecture: Architecture, encoder: Encoder) -> Job:
        main, given = self.main, self.plan.settings
        settings = resolved(replace(given, folds=self.plan.folds), encoder.recipe(len(main.train)), main.device)
        whole_epochs = self.plan.sizes.epochs if self.plan.sizes and features == FINE_TUNED else None
        if whole_epochs is not None and not given.epochs and not encoder.has_front:
            settings = replace(settings, epochs=min(settings.epochs, max(whole_epochs, 1)))
        elif whole_epochs is not None and not given.epochs and (whole_epochs or given.minutes):
            settings = replace(settings, epochs=max(settings.epochs, _EPOCHS_OF_TOP_BLOCKS))
        cache = encoding_cache(
            architecture, given, main.device, main.cache.store, partial(main.listener.working, ENCODING)
        )
        cache.with_tokens, cache.seconds_left = False, main.cache.seconds_left
        self._suit_to_members(cache, features, architecture, encoder)
        job = replace(main, architecture=architecture, encoder=encoder, settings=settings, cache=cache, prepared=[])
        self.jobs[features] = job = replace(job, whole_epochs=whole_epochs)
        job.choose_augmentation(encoder)
        return job


def resumed(chosen: ResolvedSettings, given: Settings, stopped: StoppedRun | None) -> ResolvedSettings:
    """Return the settings with a stopped run's value for each that the user left open, whatever today's device."""
    if not stopped:
        return chosen
    stored = stored_identity(stopped)
    unset = {item.name for item in fields(Settings) if getattr(given, item.name) is None} - {"folds"}
    if stored.get("trainer.schedule") not in SCHEDULES:  # A checkpoint must not choose the code to import.
        unset.discard("schedule")
    if given.precision == "auto" and stored.get("trainer.precision") != "fp16":  # A CPU has no fp16.
        unset.add("precision")
    if given.lr is None and given.encoder_lr is None:
        unset.add("input_lrs")
    return replace(chosen, **{name: stored[f"trainer.{name}"] for name in unset if f"trainer.{name}" in stored})


def encoding_cache(architecture: Architecture, settings: Settings, device: torch.device, *rest: Any) -> EncodingCache:
    """Return a cache for an architecture's frozen encoders. `rest` is the cache's `store` and `progress`."""
    precision = fastest_precision(device) if settings.precision == "auto" else settings.precision
    options: dict[str, Any] = {
        "inference": Inference(precision, settings.eval_batch_size),
        "gigabytes": settings.cache_gb,
    }
    encoders = [part for part in architecture.components.values() if part.group == "encoder"]
    recipe = [(encoder.name, encoder.identity(), encoder.constants) for encoder in encoders]
    return EncodingCache(device, recipe, getattr(architecture.head.cls, "uses_tokens", False), *rest, **options)
