"""`mlx calibrate`: fitting a saved model's decider anew, without training its members again."""

import logging
import shutil
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from mlx.base.components import Choice, Component, Trust, as_list
from mlx.base.errors import MlxError, listing, nearest, require
from mlx.calibration import HeldOut
from mlx.calibration.cross_fitting import parts_of
from mlx.calibration.weights import calibrated_weights
from mlx.datasets import Dataset
from mlx.datasets.answers import answered_rows, read_sheet
from mlx.datasets.learned_rows import VALIDATED
from mlx.datasets.sources import Sources
from mlx.evaluation import Evaluation, by_split, evaluate, measure, score
from mlx.model import Model
from mlx.model.relabelling import relabelled, relabelled_scores
from mlx.runs import folders, records
from mlx.runs.run import Run
from mlx.tasks.arguments import AnyModel, opened
from mlx.tasks.results import write_results
from mlx.training.fitted import labels_fitted_elsewhere
from mlx.training.held_out_rows import unlearned_rows
from mlx.training.warm_start import changed

log = logging.getLogger(__name__)


def calibrate(
    model: AnyModel,
    data: Any = None,
    *,
    decision: Choice | None = None,
    probabilities: bool = False,
    members: Sequence[str] | None = None,
    test: Any = None,
    out: str | Path | None = None,
    overwrite: bool = False,
    trust: Trust = (),
    **settings: Any,
) -> Run:
    """Fit a model's decision rule anew, and save the model with it, as `mlx calibrate` does.

    Args:
        model: A `Model`, a `Run`, or the folder of either.
        data: Labelled rows to fit on, which the model has not learned. By default its run's held-out scores are used.
        decision: Another rule, or a dict of other options for the model's own. By default the rule stays as it is.
        probabilities: Also fit the calibration anew, as for data that has drifted.
        members: Keep only these members of a blend. Their weights and the calibration are then fitted anew.
        test: Test rows, which are only measured.
        out: The folder for the new model and its results. By default it is a new one under runs/.
        overwrite: Replace the results in `out`.
        trust: Your own classes that a saved model uses; see `mlx.load`.
        settings: Any `data.*` setting by its last name. `label_map=` renames, merges and retires the model's labels.

    Returns:
        A `Run`, with the new `model` and its `metrics`.

    Example:
        precise = mlx.calibrate(run, decision={"_target_": "precision", "target": 0.9}).model
    """
    model, sources = opened(calibrate, model, trust, {"val": data, "test": test} | settings)
    names = None if members is None else as_list(members)
    return calibrate_files(model, sources, decision, out, probabilities, overwrite, names)


def calibrate_files(
    model: Model,
    sources: Sources,
    decision: Choice | None,
    out: str | Path | None,
    probabilities: bool,
    overwrite: bool,
    members: Sequence[str] | None,
) -> Run:
    folder = folders.output_folder(out)
    folders.refuse_finished(folder, overwrite)
    folders.refuse_model(folder, overwrite)
    written = {"model", *folders.RESULTS, *folders.RECORDS} - {
        "members.csv",
        "plan.json",
        folders.SAMPLES,
        folders.POOL_VECTORS,
    }
    folders.refuse_clashes(folder, written, overwrite, sources.protected_files())
    model, kept, run_folder = (
        records.with_learned_rows(model),
        _kept_members(model, members, changed(model.architecture.decision, decision, "decision")),
        records.run_folder(model),
    )
    has_record = model.support.rows > 1 and records.are_of(model, run_folder)
    record = records.read(run_folder, model) if run_folder and has_record else None
    before, model = model, relabelled(model, sources.options.label_map)
    rule = changed(model.architecture.decision, decision, "decision")
    require(not (kept and sources.options.label_map), "give members= and data.label_map= in two steps")
    if record and model.id != before.id:
        record = replace(record, held_out=relabelled_scores(record.held_out, before, model), by_member={})
    rows = _given_rows(model, sources, rule)
    sources.check_label_names([rows] if rows else [], before.label_space)
    only_relabels = bool(sources.options.label_map) and not (rows or decision or probabilities)
    evaluations: dict[str, Evaluation] = {}
    ids: list[Any] = []
    inputs = rows.inputs if rows else None
    if record or not only_relabels:
        if rows:
            fitting = _on_given_rows(model, rows, kept)
            model = replace(model, learned_rows=model.learned_rows.with_rows(rows, VALIDATED))
        else:
            fitting = _on_held_out_rows(model, record, run_folder, rule, kept)
        merged = _merged_labels(before, model)
        model, evaluations["val"] = (
            _refitted_in(model, fitting, merged)
            if only_relabels
            else _refitted(model, fitting, rule, kept, probabilities, merged)
        )
        ids = [fitting.ids[row] for row in np.flatnonzero(fitting.parts >= 0)]
    if sources.paths["test"]:
        test = sources.read("test", "test", model.schema)
        evaluations |= by_split("test", measure(model, test))
        ids, inputs = test.ids.tolist(), test.inputs
    with (
        folders.exclusive(folder),
        folders.publishing(folder, overwrite, (*folders.RESULTS, *folders.RECORDS)) as draft,
    ):
        model.save(draft / "model")
        if run_folder and record and (record.by_member or not kept):  # To calibrate again from here.
            shutil.copyfile(run_folder / records.SPLITS, draft / records.SPLITS)
            held_out = model.blend.weights.blended(record.by_member) if kept else record.held_out
            records.write_scores(draft, model, held_out, record.by_member)
        write_results(draft, model, evaluations, ids, inputs)
    return Run(folder, replace(model, folder=folder / "model"), evaluations)


class _Fitting(NamedTuple):
    """The raw scores to fit on. `parts` is as `parts_of` returns, and the `fixed` labels keep what they can."""

    scored: HeldOut
    by_member: dict[str, HeldOut]
    parts: np.ndarray
    ids: list[Any]
    fixed: np.ndarray
    rows: Dataset | None = None


def _on_given_rows(model: Model, rows: Dataset, kept: list[str]) -> _Fitting:
    alone = {name: replace(model, blend=model.blend.alone(name)) for name in kept}
    by_member = {name: score(member, rows, member.decodes) for name, member in alone.items()}
    scored = next(iter(by_member.values())) if kept else score(model, rows, model.decodes)
    parts = parts_of(scored, np.empty(0, int), rows.units)
    return _Fitting(scored, by_member, parts, rows.ids.tolist(), _unproven_labels(model, rows), rows)


def _on_held_out_rows(
    model: Model, record: records.Record | None, folder: Path | None, rule: Component, kept: list[str]
) -> _Fitting:
    require(not rule.build().fits_on_training_rows, "decision.rows=train needs the training file, as data.train=")
    if not record or (kept and not record.by_member):
        whose = "each member" if record else "this model"
        raise MlxError(f"{folder or 'the model'}: has no held-out scores of {whose}; give data.val=")
    fixed = labels_fitted_elsewhere(model, record.held_out)
    return _Fitting(record.held_out, record.by_member, record.parts, record.ids, fixed)


def _merged_labels(before: Model, after: Model) -> np.ndarray:
    parts = after.blend.merges[-1].parts if len(after.labels) < len(before.labels) else []
    return np.flatnonzero([len(own) > 1 for own in parts])


def _with_maps_of(model: Model, fitting: _Fitting, merged: np.ndarray) -> tuple[Model, np.ndarray]:
    """The model with a calibration of their own for the merged labels, and all the labels that keep theirs."""
    others = np.setdiff1d(np.arange(len(model.labels)), np.setdiff1d(merged, fitting.fixed))
    return replace(model, decider=model.decider.recalibrated(fitting.scored, others)) if len(merged) else model, others


def _refitted_in(model: Model, fitting: _Fitting, merged: np.ndarray) -> tuple[Model, Evaluation]:
    """Only the merged labels are fitted anew. The others decide as they did."""
    model, others = _with_maps_of(model, fitting, merged)
    if len(merged) and model.rule.fits_cuts:
        model = replace(model, decider=model.decider.with_rule(model.rule, fitting.scored, others))
    return _judged(model, fitting, True)


def _refitted(
    model: Model, fitting: _Fitting, rule: Component, kept: list[str], probabilities: bool, merged: np.ndarray
) -> tuple[Model, Evaluation]:
    scored = fitting.scored
    log.info(f"fitting decision={rule.name} on {len(scored.labels):,} {'given' if fitting.rows else 'held-out'} rows")
    if kept:
        model, scored = _of_members(model, {name: fitting.by_member[name] for name in kept})
    elif probabilities:
        model = replace(model, decider=model.decider.recalibrated(scored, fitting.fixed))
    else:
        model = _with_maps_of(model, fitting, merged)[0]
    if not model.decider.links:  # As in a model of an earlier release, or one that learned from no labels.
        model = replace(model, decider=model.decider.with_links(scored))
    was_calibrated_here = bool(probabilities or kept or not fitting.rows)
    return _judged(model.with_rule(rule, scored), fitting._replace(scored=scored), was_calibrated_here)


def _judged(model: Model, fitting: _Fitting, was_calibrated_here: bool) -> tuple[Model, Evaluation]:
    """The model with a profile that follows its new decisions, and its cross-fitted figures."""
    scored, by_member, parts, _, fixed, rows = fitting
    prediction = model.decider.cross_fitted(scored, parts, by_member, fixed, was_calibrated_here)
    judged, other_labels = scored[np.flatnonzero(parts >= 0)], rows.other_labels if rows else None
    evaluation = evaluate(model, judged, model.rule.fits_on_training_rows, prediction, other_labels)
    profile = model.profile and model.profile.with_decisions(model.labels, model.decider(scored.scored), scored.labels)
    return replace(model, profile=profile), replace(evaluation, units=rows.units if rows else None)


def _of_members(model: Model, by_member: dict[str, HeldOut]) -> tuple[Model, HeldOut]:
    """The model with only these members, weighed and calibrated anew, and its scores."""
    weights = calibrated_weights(by_member, by_member)
    scored = weights.blended(by_member)
    decider = replace(model.decider, weights=weights).recalibrated(scored, np.empty(0, int))
    return replace(model, blend=model.blend.with_weights(weights), decider=decider, importance={}), scored


def _unproven_labels(model: Model, rows: Dataset) -> np.ndarray:
    if len(unproven := model.unproven_labels(rows.truth)):
        names = listing([model.schema.labels[label] for label in unproven])
        log.warning(
            f"{rows.source}: has too few positives of these labels, which keep what they can of their fit: {names}"
        )
    return unproven


def _given_rows(model: Model, sources: Sources, decision: Component) -> Dataset | None:
    """The rows of the file to fit on, without those that the model has trained on, unless the rule asks for them."""
    # A named benchmark brings its training file along, which must not be taken for new data.
    given = [role for role in (["val"] if sources.is_benchmark else ["val", "train", "input"]) if sources.paths[role]]
    require(len(given) < 2, "give the rows to fit on as one file, with data.val=")
    require(given or not sources.answers, "data.answers needs the rows that they are about, as data.input=")
    if not given:
        return None
    if sources.answers:
        unlabelled, sheets = sources.read(given[0], "input", model.schema), list(map(read_sheet, sources.answers))
        rows = answered_rows(unlabelled, sheets, model.schema, sources.options, f"is of no row of {unlabelled.source}")
    else:
        rows = sources.read(given[0], "train" if given == ["train"] else "val", model.schema)
    if not decision.build().fits_on_training_rows:
        rows = unlearned_rows(rows, model.learned_rows, "fit on; without data.val=, the run's held-out scores are used")
    require(rows.truth.positive_counts.any(), f"{rows.source}: has no positive label to fit on")
    return rows


def _kept_members(model: Model, members: Sequence[str] | None, decision: Component) -> list[str]:
    """The members to keep, in the model's order; none if all of them stay."""
    if members is None:
        return []
    require(members, f"members is empty; the model has {listing(model.members, 20)}")
    for name in members:
        require(name in list(model.members), f"the model has no member {name!r}; {nearest(str(name), model.members)}")
    alone = [name for name in model.members if name not in model.blend.weights or model.blend.weights[name].sole]
    require(not alone, f"members cannot be chosen in this model, since {listing(alone)} scores some labels alone")
    require(not model.blend.is_amended, "members cannot be chosen in this model, since its labels have been changed")
    has_sets = any(model.blend.members[name].decodes for name in members)
    require(
        has_sets or not decision.build().needs_sets,
        f"decision={decision.name} takes the neural member's label sets, so keep that member",
    )
    return [name for name in model.members if name in members] if set(members) != set(model.members) else []
