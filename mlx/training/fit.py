"""From data sets to a calibrated model: folds, members, blend, calibration, rule."""

import logging
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch

from mlx.base.components import Choice, Component
from mlx.base.distributed import from_all, from_main, together
from mlx.base.errors import listing, require
from mlx.base.hardware import Inference, pick_device
from mlx.calibration import Calibration, HeldOut, Rule
from mlx.calibration.weights import Weight, calibrated_weights, greedy_weights
from mlx.datasets import Dataset, schema_of
from mlx.datasets.copies import first_rows
from mlx.datasets.learned_rows import TRAINED, VALIDATED, LearnedRows, fold_uses
from mlx.encoders import Encoder
from mlx.encoders.frozen import Encodings
from mlx.encoders.origins import Origins
from mlx.heads.base import has_many_labels
from mlx.members import Blend, Job, torchrun
from mlx.members.architecture import Architecture
from mlx.members.blend import OWN, MemberRecipe
from mlx.members.budget import Allowance, Budget
from mlx.members.folds import assign_folds, labelled_rows
from mlx.members.kept import KEPT
from mlx.members.listener import ENCODING, RunListener
from mlx.members.neural.checkpoints import FORMAT_VERSION, StoppedRun
from mlx.members.settings import ResolvedSettings, Settings
from mlx.model import Model, Support, derived_id
from mlx.model.migrations.checkpoints import folds_of_release_0_1, resumed_architecture, resumed_settings
from mlx.training.encodings import choose_augmentation, encoding_cache, fit_encoder, preprocessing_rows
from mlx.training.held_out_rows import validation_rows
from mlx.training.idle_settings import warn_of_idle_settings
from mlx.training.importance import input_importance
from mlx.training.leaderboard import leaderboard
from mlx.training.lineup import LABEL_TREE, Lineup, named_recipes, setting_for_neural
from mlx.training.many_labels import check_shortlists, for_label_tree, recipe_for, saved_label_tree
from mlx.training.member_checkpoints import MemberCheckpoints
from mlx.training.members import MemberFitting
from mlx.training.presets import Best, Sizes, chosen_preset
from mlx.training.sole_labels import kept_member, labels_to_keep, unflattered, with_structure, with_unseen_labels
from mlx.training.warm_start import WarmStart

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Fitted:
    """A trained model, and the raw held-out scores that its calibration and rule were fitted on.

    Attributes:
        held_out: The training rows that have a fold, then the validation rows.
        fold_of_row: [training rows] the fold that each was held out in, or -1.
        by_member: Each fitted member's own scores of the same rows, also if it earned no share of the blend.
        leaderboard: With `preset=` or `members=`, how each member did and what it cost.
        val: The validation rows that were used: those of the given ones that are labelled, and were not trained on.
    """

    model: Model
    held_out: HeldOut
    fold_of_row: np.ndarray
    settings: ResolvedSettings
    by_member: dict[str, HeldOut] = field(default_factory=dict)
    leaderboard: pd.DataFrame | None = None
    val: Dataset | None = None


def fit(
    train: Dataset,
    val: Dataset | None = None,
    architecture: Architecture | None = None,
    settings: Settings | None = None,
    seed: int = 0,
    monitor: RunListener | None = None,
    checkpoint_folder: Path | None = None,
    resume: bool = False,
    encodings: dict[Any, Encodings] | None = None,
    start: WarmStart | None = None,
    *,
    extra_members: Sequence[Choice] = (),
    typed: Collection[str] = (),
    preset: Choice | None = None,
    members: Sequence[Choice] | None = None,
    budget: Budget | None = None,
) -> Fitted:
    """Train the members on shared folds, blend them, calibrate the blend and fit the decision rule.

    Args:
        resume: Go on from the checkpoint in `checkpoint_folder`, if there is one.
        encodings: A dict in which several calls share a frozen encoder's outputs for the same rows.
        start: A trained model to fine-tune, whose preprocessing is kept. The data must have its columns.
        extra_members: Members of your own, to fit after the built-in ones.
        typed: The settings that the user gave by name. One that has no effect is reported even at its default.
        preset, members: "best" to choose the members by the data, or the members themselves; see `mlx.train`.
        budget: The time for the whole run, if it began before this call. By default it is `settings.minutes` from now.
    """
    architecture = architecture or (start and start.model.architecture) or Architecture.choose(train.inputs.kinds)
    settings, monitor = settings or Settings(), monitor or RunListener()
    budget, (chooser, members) = budget or Budget(settings.minutes), chosen_preset(preset, members)
    _check(train, val, architecture, seed)
    check_shortlists(train.truth, architecture, settings)
    if start and len(start.labels_at_stake(train.truth)):
        start.check_keeping(architecture, train.truth, settings.shortlist_for(len(train.truth.names)))
    for_neural = setting_for_neural(architecture, bool(start and start.has_network))
    has_neural = not members or "neural" in named_recipes(members)
    require(has_neural or not for_neural, f"{for_neural} is for the neural member, which members= leaves out")
    device = torchrun.join(pick_device(settings.device))
    if stopped := StoppedRun.in_folder(checkpoint_folder if resume else None):
        architecture = resumed_architecture(architecture, stopped)
    is_of_earlier_release = bool(stopped and stopped.version < FORMAT_VERSION)
    learned = start.model.learned_rows if start else LearnedRows()
    with together():
        val = val if is_of_earlier_release else validation_rows(val, train, learned)
        origins = Origins(hides_rows=False) if is_of_earlier_release else Origins(first_rows(train.copies))
        uses = learned.uses(train)
    is_settled = for_neural or start or (stopped and not stopped.sizes)
    without_network = None if is_settled else for_label_tree(train, architecture, settings, typed, members)
    tree: Choice = LABEL_TREE
    if start and not start.has_network:
        without_network, tree = architecture, saved_label_tree(start.model, for_neural, members)
    if without_network:
        architecture, chooser, members = without_network, chooser or Best(), members if chooser else [tree]
    sizes = Sizes(**stopped.sizes) if chooser and stopped and stopped.sizes else None
    if chooser and not sizes:
        named = members and {name for key, own in named_recipes(members).items() for name in (key, own.encoding)}
        arguments = (train, val, architecture, settings, budget.later_rows, named or None, bool(for_neural))
        sizes = replace(from_all(chooser.sizes(*arguments))[0], label_tree=bool(without_network))
    architecture = chooser.own_architecture(architecture, sizes) if chooser and sizes else architecture
    torch.manual_seed(seed)

    encoder = architecture.build_encoder()
    count = _fold_count(train, encoder, settings, start, sizes)
    fold_of_row = _stopped_folds(train, val, settings, seed, count, stopped)
    if fold_of_row is None:
        fold_of_row = assign_folds(train, count, settings.val_size, val is not None, seed)
        fold_of_row = start.keep_folds(train, uses, fold_of_row, count, val is not None) if start else fold_of_row
    is_from_release_0_1, rows = bool(stopped and stopped.is_from_release_0_1), preprocessing_rows(fold_of_row, count)
    if not start:
        fit_encoder(encoder, train.inputs, origins, rows)
        monitor.settled(architecture := architecture.for_fitted(encoder))
    else:
        start.restore(encoder)
        if start.model.label_space.strangers(train.truth.names) and not is_from_release_0_1:
            with encoder.knowing(origins[rows]):
                encoder.grow(train.inputs[rows])
    if architecture.head.is_wrapper:  # It should fail now, and not after a frozen encoder has run.
        with torch.random.fork_rng(devices=[]):
            architecture.build_head(encoder.width, len(train.truth.names))
    chosen = replace(settings, folds=count).resolved(recipe_for(encoder, architecture, train.truth), device)
    chosen = resumed_settings(chosen, settings, stopped) if stopped else chosen
    # A frozen encoder takes the fastest precision, even where the heads that follow it train in fp32.
    precision = chosen.precision if is_from_release_0_1 else settings.precision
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
        cache=encoding_cache(architecture, encoding, device, encodings, partial(monitor.working, ENCODING)),
        previous=start.previous((uses >= TRAINED) & (fold_of_row >= 0)) if start else None,
        checkpoint_folder=checkpoint_folder,
        resume=resume,
        inference=Inference("fp32" if settings.precision == "auto" else settings.precision, chosen.eval_batch_size),
        allowance=Allowance(budget),
        origins=origins,
    )
    lineup = chooser.lineup(job, sizes, members, extra_members) if chooser and sizes else Lineup.plain(extra_members)
    lineup = replace(lineup, needs_neural=bool(for_neural))
    warn_of_idle_settings(job, settings, typed, lineup)
    if any(own.is_network and own.encoding == OWN for own in lineup.recipes.values()):
        choose_augmentation(job)
    return _finish(job, _fit_members(job, settings, lineup, sizes), start)


def _fit_members(job: Job, given: Settings, lineup: Lineup, sizes: Sizes | None) -> MemberFitting:
    folder = job.checkpoint_folder
    checkpoints = MemberCheckpoints(folder, job, lineup, sizes) if folder and sizes else None
    if sizes:
        job.monitor.lined_up(list(lineup.recipes), job.settings)
    fitting = MemberFitting(job, given, lineup, checkpoints)
    fitting.run()
    for own in fitting.encodings.jobs.values():
        _warn_of_skipped_rows(own)
    return fitting


def _finish(job: Job, fitting: MemberFitting, start: WarmStart | None) -> Fitted:
    """Blend the fitted members, calibrate the blend, and fit the rule. Labels of the `start` model may be kept."""
    at_stake = start.labels_at_stake(job.train.truth) if start else np.empty(0, int)
    earlier = start.model if start and len(at_stake) else None
    by_member = {name: own.held_out for name, own in sorted(fitting.fitted.items(), key=lambda own: own[0] != "neural")}
    is_plain, members = fitting.lineup.is_plain, {name: own.member for name, own in fitting.fitted.items()}
    weights = (
        greedy_weights(by_member)
        if is_plain and not job.shortlist
        else from_main(partial(calibrated_weights, by_member, kept=["neural"]))
    )
    calibration = Calibration.fit(weights.blended(by_member), members[next(iter(weights))].is_distribution)
    weights = with_unseen_labels(weights, members, by_member, job, len(earlier.labels) if earlier else 0)
    for name in by_member.keys() - weights.keys() if is_plain else ():
        log.info(f"the {name} member is left out: no share of it improves the held-out scores")
    blend, kept = fitting.blend(weights).eval(), np.empty(0, int)
    importance = input_importance(fitting.encodings.jobs, blend)
    if earlier:
        new_scores = calibration.applied(weights.blended(by_member))
        its_scores = unflattered((member := kept_member(earlier, job)).fit(job), new_scores, job)
        if len(kept := labels_to_keep(earlier, at_stake, its_scores, new_scores)):
            by_member[KEPT], weights = its_scores, weights.with_weight(KEPT, Weight(0.0, sole=tuple(kept.tolist())))
            parts = (
                {**blend.members, KEPT: member},
                blend.recipes | {KEPT: MemberRecipe(Component.of("member", KEPT))},
            )
            blend = Blend(blend.encoder, *parts, weights, blend.folds, blend.others).infer_with(job.inference).eval()
    held_out = weights.blended(by_member)
    calibration = with_structure(calibration, job.train.truth, weights, held_out)
    rule, support = _fit_rule(job, blend, calibration, held_out), Support.of(job.train.truth)
    if earlier:
        rule.keep(earlier.rule, kept)
        support = support.with_earlier(earlier.support, kept.tolist())

    board = None if is_plain else leaderboard(fitting, blend, calibration.applied(held_out))
    for own in fitting.fitted.values():
        own.member.compact()
    head = blend.leader.network.heads[0] if "neural" in weights else None
    architecture = job.architecture.with_built_modules(job.encoder, head)
    model = Model(architecture, schema_of(job.train), blend, calibration, rule, support, importance=importance)
    model.id = derived_id(held_out.scores, job.fold_of_row, *rule.learned.values())
    model.learned_rows = _learned_rows(job, start, blend)
    return Fitted(model, held_out, job.fold_of_row, job.settings, by_member, board, job.val)


def _learned_rows(job: Job, start: WarmStart | None, blend: Blend) -> LearnedRows:
    folds = job.settings.folds
    learned = start.model.learned_rows.passed_on(folds) if start else LearnedRows()
    with together():
        learned = learned.with_rows(job.train, fold_uses(job.fold_of_row, blend.learns_held_out_rows), folds)
        return learned.with_rows(job.val, VALIDATED) if job.val else learned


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
        (loss := architecture.loss.build()).check(labels)
        is_shares = loss.is_distribution and labels.space.parents
        require(
            not is_shares, f"loss={architecture.loss.name} learns shares that add up to 1, which a hierarchy rules out"
        )
    rule.check(labels.names)


def _fold_count(
    train: Dataset, encoder: Encoder, settings: Settings, start: WarmStart | None, sizes: Sizes | None
) -> int:
    rows = labelled_rows(train)
    units = len(rows) if train.groups is None else len(set(train.groups[rows]))
    is_large = len(train) > 100_000 or has_many_labels(len(train.truth.names))
    usual = start.model.folds if start and start.model.encoder.trains_quickly else 5
    wanted = (sizes and sizes.folds) or (usual if (sizes or encoder.trains_quickly) and not is_large else 1)
    return settings.folds or min(start.model.folds if start and sizes else wanted, units)


def _stopped_folds(
    train: Dataset, val: Dataset | None, settings: Settings, seed: int, count: int, stopped: StoppedRun | None
) -> np.ndarray | None:
    """A resumed run keeps its folds, which an image that was replaced since could otherwise shift."""
    if not stopped or stopped.identity["trainer.folds"] != count:
        return None
    if stopped.fold_of_row is None:
        return folds_of_release_0_1(train, count, settings.val_size, val is not None, seed)
    return stopped.fold_of_row if len(stopped.fold_of_row) == len(train) else None


def _warn_of_skipped_rows(job: Job) -> None:
    for dataset, inputs in [(job.train, job.folds.inputs), (job.val, job.folds.val_inputs)] if job.prepared else []:
        if dataset and inputs and len(rows := np.unique(np.concatenate(from_all(inputs.skipped_rows())))):
            log.warning(
                f"{dataset.source}: skipped the unreadable inputs of {len(rows):,} rows: {listing(dataset.ids[rows])}"
            )


def _fit_rule(job: Job, blend: Blend, calibration: Calibration, held_out: HeldOut) -> Rule:
    rule = job.architecture.decision.build().within(calibration.hierarchy)
    if rule.fits_on_training_rows:
        seen = job.train[np.flatnonzero((job.fold_of_row < 0) | (job.settings.folds > 1))]
        scored = torchrun.score_together(blend, blend.prepare(seen.inputs), np.arange(len(seen)), None, False)
        held_out = HeldOut(scored, seen.truth)
    return rule.fit(calibration.applied(held_out))
