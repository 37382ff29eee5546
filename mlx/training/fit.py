"""From options and data to a calibrated model."""

import logging
from dataclasses import replace

import numpy as np

from mlx.base.distributed import from_main, together
from mlx.base.errors import listing, require
from mlx.calibration import Decider, HeldOut
from mlx.datasets import Splits, schema_of
from mlx.datasets.learned_rows import TRAINED, VALIDATED, LearnedRows, fold_uses
from mlx.members import Blend, Job, torchrun
from mlx.members.folds import Folds, labelled_rows
from mlx.members.self_taught import SelfTaughtMember
from mlx.members.similarity.names import NameMember
from mlx.model import Model, Support
from mlx.model.identity import derived_id
from mlx.training.adding_labels import add_labels
from mlx.training.feature_jobs import FeatureJobs
from mlx.training.fitted import Fitted
from mlx.training.idle_settings import warn_of_idle_settings, warn_of_settings_for_fine_tuning
from mlx.training.importance import input_importance
from mlx.training.leaderboard import leaderboard
from mlx.training.linking import with_links
from mlx.training.members import MemberFitting
from mlx.training.options import Options
from mlx.training.planning import make_plan
from mlx.training.rows import Rows, split
from mlx.training.warm_start import WarmStart
from mlx.training.workspace import Workspace

log = logging.getLogger(__name__)


def fit(options: Options, data: Splits, start: WarmStart | None = None, workspace: Workspace | None = None) -> Fitted:
    """Plan the run, train its members on shared folds, and fit the decider on their held-out scores.

    Args:
        start: A trained model to go on from. The data must have its columns.
    """
    workspace = workspace or Workspace()
    rows = Rows.of(data, start, workspace.stopped)
    plan = make_plan(options, rows, start, workspace.stopped)
    folds = split(rows, plan, start, workspace.stopped)
    if start and plan.kept_labels:
        warn_of_settings_for_fine_tuning(options.explicit_keys)
        return add_labels(plan, rows, folds, start, workspace)
    features = FeatureJobs(plan, rows, folds, start, workspace)
    warn_of_idle_settings(options.explicit_keys, features.plan, features.main)
    members = MemberFitting(features, workspace).run()
    return _finished(members, _fit_decider(members))


def _fit_decider(members: MemberFitting) -> Decider:
    plan, scores, job = members.plan, members.scores, members.job
    if plan.is_self_taught:
        ((name, held_out),) = scores.items()
        return Decider.of_log_odds(name, held_out, plan.architecture.decision.build())
    decider = Decider.fit(
        scores,
        plan.architecture.decision.build(),
        "calibrated" if job.shortlist else plan.blending,
        retained=[name for name in scores if members.recipes[name].is_main_network],
        is_distribution=members.fitted[next(iter(scores))].member.is_distribution,
        described=_described_labels(members),
    )
    for name in () if plan.sizes else scores.keys() - decider.weights.keys():
        log.info(f"the {name} member is left out: no share of it improves the held-out scores")
    if decider.rule.fits_on_training_rows:
        return decider.with_rule(decider.rule, _scores_of_training_rows(members.blend(decider.weights), job))
    return decider


def _described_labels(members: MemberFitting) -> dict[str, list[int]]:
    """The member that is best at going by descriptions, with the labels that have no training row."""
    labels, scores = members.job.train.truth, members.scores
    unseen = list(Support.of(labels).unseen)
    able = {name: fitted.member for name, fitted in members.fitted.items() if fitted.member.uses_descriptions}
    needs = "text, or images with a model such as CLIP, and either the names member or head=linear or instance"
    names = listing([labels.names[label] for label in unseen])
    require(able or not unseen, f"these labels have only a description, which needs {needs}: {names}")
    if labels.space.descriptions and not able:
        log.warning(f"data.descriptions has no effect, since it needs {needs}")
    if not unseen or members.job.shortlist:  # Shortlists have one calibration for all labels, which serves these too.
        return {}
    # A network's held-out scores show what it has learned of the other labels, and not how it goes by descriptions.
    best = max(
        able,
        key=lambda name: (
            isinstance(able[name], SelfTaughtMember),
            isinstance(able[name], NameMember),
            scores[name].validation_metrics()[1],
        ),
    )
    return {best: unseen}


def _scores_of_training_rows(blend: Blend, job: Job) -> HeldOut:
    seen = job.train[np.flatnonzero((job.fold_of_row < 0) | (job.settings.folds > 1))]
    scored = torchrun.score_together(blend, blend.prepare(seen.inputs), np.arange(len(seen)), None, False)
    return HeldOut(scored, seen.truth)


def _finished(members: MemberFitting, decider: Decider) -> Fitted:
    features, plan, job = members.features, members.plan, members.job
    blend, held_out = members.blend(decider.weights), decider.weights.blended(members.scores)
    decider = replace(decider, links=from_main(lambda: with_links(decider, blend, members.scores, job).links))
    importance = input_importance(features.jobs, blend)
    board = leaderboard(members, blend, decider.calibration.applied(held_out)) if plan.sizes else None
    for fitted in members.fitted.values():
        fitted.member.compact()
    head = blend.main_network.network.heads[0] if blend.main_network else None
    model = Model(
        plan.architecture.with_built_modules(job.encoder, head),
        schema_of(job.train),
        blend,
        decider,
        Support.of(job.train.truth),
        importance=importance,
        id=derived_id(
            held_out.scores if len(held_out.scores) else blend.leader.get_buffer("bias").cpu().numpy(),
            job.fold_of_row,
            *decider.rule.learned.values(),
        ),
        learned_rows=_learned_rows(job, features.start, blend),
    )
    return Fitted(model, plan, features.rows, job.fold_of_row, held_out, members.scores, board, _cached(members, blend))


def _cached(members: MemberFitting, blend: Blend) -> Folds | None:
    job, first = members.features.jobs[next(iter(blend.recipes.values())).features], blend.leader
    has_cache = job.encoder.frozen or (job.encoder.has_front and not getattr(first, "has_own_front", False))
    return job.folds if has_cache and job.prepared and not first.own_encoders() else None


def _learned_rows(job: Job, start: WarmStart | None, blend: Blend) -> LearnedRows:
    learned = start.model.learned_rows.passed_on(blend.folds) if start else LearnedRows()
    with together():
        if len(job.train):
            uses = fold_uses(job.fold_of_row, blend.learns_held_out_rows)
            learned = learned.with_rows(job.train, uses, blend.folds)
        if job.pool and job.pool.labels and len(rows := labelled_rows(job.pool)):
            learned = learned.with_rows(job.pool[rows], TRAINED)
        learned = learned.with_rows(job.val, VALIDATED) if job.val else learned
    return learned or LearnedRows.of_digests({}, 0)  # Without any filter, it would pass for one of an earlier format.
