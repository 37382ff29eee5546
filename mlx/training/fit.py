"""From data sets to a calibrated model: folds, members, blend, calibration, rule."""

import logging
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch

from mlx.architecture import Architecture
from mlx.calibration import Calibration, HeldOut, Rule
from mlx.components import Choice, Component, builtin
from mlx.datasets import Dataset, schema_of
from mlx.encoders import Encoder
from mlx.encoders.frozen import EncodingCache, Encodings
from mlx.errors import listing, require
from mlx.hardware import Inference, fastest_precision, pick_device
from mlx.heads.base import has_many_labels
from mlx.members import Blend, Job, cluster
from mlx.members.blend import fit_weights
from mlx.members.folds import assign_folds
from mlx.members.monitor import Monitor
from mlx.members.neural.checkpoints import StoppedRun
from mlx.members.settings import ResolvedSettings, Settings
from mlx.model import Model, Support
from mlx.processes import from_all, together
from mlx.training.idle_settings import warn_of_idle_settings
from mlx.training.importance import input_importance
from mlx.training.resuming import resumed_architecture, resumed_settings
from mlx.training.warm_start import WarmStart

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Fitted:
    """A trained model, and the raw held-out scores that its calibration and rule were fitted on.

    Attributes:
        held_out: The training rows that have a fold, then the validation rows.
        fold_of_row: [training rows] the fold that each was held out in, or -1.
        by_member: Each fitted member's own scores of the same rows, also if it earned no share of the blend.
    """

    model: Model
    held_out: HeldOut
    fold_of_row: np.ndarray
    settings: ResolvedSettings
    by_member: dict[str, HeldOut] = field(default_factory=dict)


def fit(
    train: Dataset,
    val: Dataset | None = None,
    architecture: Architecture | None = None,
    settings: Settings | None = None,
    seed: int = 0,
    monitor: Monitor | None = None,
    checkpoint_folder: Path | None = None,
    resume: bool = False,
    encodings: dict[Any, Encodings] | None = None,
    start: WarmStart | None = None,
    *,
    extra_members: Sequence[Choice] = (),
    typed: Collection[str] = (),
) -> Fitted:
    """Train the members on shared folds, blend them, calibrate the blend and fit the decision rule.

    Args:
        resume: Go on from the checkpoint in `checkpoint_folder`, if there is one.
        encodings: A dict in which several calls share a frozen encoder's outputs for the same rows.
        start: A trained model to fine-tune, whose preprocessing is kept. The data must have its columns.
        extra_members: Members of your own, to fit after the built-in ones.
        typed: The settings that the user gave by name. One that has no effect is reported even at its default.
    """
    architecture = architecture or (start and start.model.architecture) or Architecture.choose(train.inputs.kinds)
    settings, monitor = settings or Settings(), monitor or Monitor()
    _check(train, val, architecture, seed)
    device = cluster.join(pick_device(settings.device))
    if stopped := StoppedRun.in_folder(checkpoint_folder if resume else None):
        architecture = resumed_architecture(architecture, stopped)
    torch.manual_seed(seed)

    encoder = architecture.build_encoder()
    count, fold_of_row = _make_folds(train, val, encoder, settings, seed, start, stopped)
    encoder = _fit_preprocessing(encoder, train, fold_of_row, count, start)
    if architecture.head.is_wrapper:  # It should fail now, and not after a frozen encoder has run.
        with torch.random.fork_rng(devices=[]):
            architecture.build_head(encoder.width, len(train.truth.names))
    chosen = replace(settings, folds=count).resolved(encoder.recipe(len(train)), device)
    chosen = resumed_settings(chosen, settings, stopped) if stopped else chosen
    # A frozen encoder takes the fastest precision, even where the heads that follow it train in fp32.
    precision = chosen.precision if stopped and stopped.is_from_release_0_1 else settings.precision
    encoding = replace(settings, precision=precision, eval_batch_size=chosen.eval_batch_size)
    job = Job(
        train=train,
        val=val,
        fold_of_row=fold_of_row,
        architecture=architecture,
        encoder=encoder,
        settings=chosen,
        seed=seed,
        device=device,
        monitor=monitor,
        cache=encoding_cache(architecture, encoding, device, encodings, partial(monitor.working, "encoding once")),
        previous=start.previous(train) if start else None,
        checkpoint_folder=checkpoint_folder,
        resume=resume,
        inference=Inference("fp32" if settings.precision == "auto" else settings.precision, chosen.eval_batch_size),
    )
    warn_of_idle_settings(job, settings, typed)
    recipes, members, by_member = _fit_members(job, extra_members)
    _warn_of_skipped_rows(job)
    blend, held_out = _fit_blend(job, recipes, members, by_member)
    calibration = Calibration.fit(held_out, blend.leader.is_distribution)
    rule = _fit_rule(job, blend, calibration, held_out)

    importance = input_importance(job, blend)
    for member in members.values():
        member.compact()
    architecture = architecture.with_built_modules(encoder, blend.leader.network.heads[0])
    model = Model(
        architecture, schema_of(train), blend.eval(), calibration, rule, Support.of(train.truth), importance=importance
    )
    return Fitted(model, held_out, fold_of_row, job.settings, by_member)


def encoding_cache(architecture: Architecture, settings: Settings, device: torch.device, *rest: Any) -> EncodingCache:
    """Return a cache for an architecture's frozen encoders. `rest` is the cache's `store` and `progress`."""
    precision = fastest_precision(device) if settings.precision == "auto" else settings.precision
    options: dict[str, Any] = {
        "inference": Inference(precision, settings.eval_batch_size),
        "gigabytes": settings.cache_gb,
    }
    encoders = [own for own in architecture.components.values() if own.group == "encoder"]
    recipe = [(own.name, own.identity(), own.constants) for own in encoders]
    return EncodingCache(device, recipe, getattr(architecture.head.cls, "uses_tokens", False), *rest, **options)


def _check(train: Dataset, val: Dataset | None, architecture: Architecture, seed: int) -> None:
    """Refuse what cannot work, before any time goes into it."""
    labels, rule = train.truth, architecture.decision.build()
    require(labels.positive_counts.any(), f"{train.source}: has no positive label to learn from")
    if val is not None:
        require(val.truth.positive_counts.any(), f"{val.source}: has no positive label to validate on")
    has_negatives = labels.known_counts.sum() > labels.positive_counts.sum() or (labels.matrix.data < 1).any()
    require(
        has_negatives or not labels.unknown.nnz,
        f"{train.source}: has no known negative to learn from; if a blank means no, say data.blank=negative",
    )
    require(0 <= seed < 2**32, f"seed must lie between 0 and {2**32 - 1}")
    if architecture.loss:
        architecture.loss.build().check(labels)
    rule.check(labels.names)
    rule.check_listing(has_many_labels(len(labels.names)))


def _make_folds(
    train: Dataset,
    val: Dataset | None,
    encoder: Encoder,
    settings: Settings,
    seed: int,
    start: WarmStart | None,
    stopped: StoppedRun | None,
) -> tuple[int, np.ndarray]:
    """The number of fold models, and the fold that each training row is held out in."""
    units = len(train) if train.groups is None else len(set(train.groups))
    is_large = len(train) > 100_000 or has_many_labels(len(train.truth.names))
    usual = start.model.folds if start and start.model.encoder.trains_quickly else 5
    count = settings.folds or (min(usual, units) if encoder.trains_quickly and not is_large else 1)
    stored = stopped.fold_of_row if stopped and stopped.identity["trainer.folds"] == count else None
    if stored is not None and len(stored) == len(train):  # An image that was replaced since could shift them all.
        return count, stored
    with together():
        joins_copies = not (stopped and stopped.is_from_release_0_1)
        fold_of_row = assign_folds(train, count, settings.val_size, val is not None, seed, joins_copies)
    return count, start.keep_folds(train, fold_of_row, count) if start else fold_of_row


def _fit_preprocessing(
    encoder: Encoder, train: Dataset, fold_of_row: np.ndarray, count: int, start: WarmStart | None
) -> Encoder:
    """Preprocessing never sees a hold-out. Fold models share one, which sees their inputs but no labels."""
    if start:
        start.restore(encoder)
    else:
        encoder.fit(train.inputs if count > 1 else train.inputs[np.flatnonzero(fold_of_row < 0)])
    return encoder


def _fit_members(job: Job, extra: Sequence[Choice]) -> tuple[dict[str, Component], dict[str, Any], dict[str, HeldOut]]:
    """The recipe, the fitted member and its held-out scores, by name, for each member that the job calls for."""
    members: dict[str, Any] = {}
    recipes, held_out = {}, {}
    choices = [Component.of("member", choice) for choice in [*builtin("member"), *extra]]
    for recipe in sorted(choices, key=lambda recipe: not getattr(recipe.cls, "leads", False)):
        name, member = recipe.name.rpartition(".")[2], recipe.build()
        require(name not in members, f"two members are called {name!r}")
        if not member.is_wanted(job):
            continue
        many = members and has_many_labels(len(job.train.truth.names))
        if obstacle := "scores cannot be blended for this many labels" if many else member.obstacle(job):
            log.info(f"the {name} member is left out: {obstacle}")
            continue
        recipes[name], members[name], held_out[name] = recipe, member, member.fit(job)
    return recipes, members, held_out


def _warn_of_skipped_rows(job: Job) -> None:
    for dataset, inputs in [(job.train, job.folds.inputs), (job.val, job.folds.val_inputs)]:
        if dataset and inputs and len(rows := np.unique(np.concatenate(from_all(inputs.skipped_rows())))):
            log.warning(
                f"{dataset.source}: skipped the unreadable inputs of {len(rows):,} rows: {listing(dataset.ids[rows])}"
            )


def _fit_blend(
    job: Job, recipes: dict[str, Component], members: dict[str, Any], by_member: dict[str, HeldOut]
) -> tuple[Blend, HeldOut]:
    weights, held_out = fit_weights(by_member)
    for name in members.keys() - weights.keys():
        log.info(f"the {name} member is left out: no share of it improves the held-out scores")
    return Blend(job.encoder, members, recipes, weights).infer_with(job.inference), held_out


def _fit_rule(job: Job, blend: Blend, calibration: Calibration, held_out: HeldOut) -> Rule:
    rule = job.architecture.decision.build()
    if rule.fits_on_training_rows:
        seen = job.train[np.flatnonzero((job.fold_of_row < 0) | (job.settings.folds > 1))]
        scored = cluster.score_together(blend, blend.prepare(seen.inputs), np.arange(len(seen)), None, False)
        held_out = HeldOut(scored, seen.truth)
    return rule.fit(calibration.applied(held_out))
