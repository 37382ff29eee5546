"""What `mlx evaluate` and `mlx calibrate` do: a new folder of results for a model that is trained already."""

import logging
import shutil
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from mlx.base.components import Choice, Component
from mlx.base.errors import listing, nearest, require
from mlx.calibration.weights import calibrated_weights
from mlx.datasets import Dataset
from mlx.datasets.learned_rows import VALIDATED
from mlx.datasets.sources import Sources
from mlx.evaluation import Evaluation, by_split, evaluate, measure, score
from mlx.model import Model
from mlx.runs import folders, records
from mlx.runs.run import Run
from mlx.tasks.results import write_results
from mlx.training.cross_fitting import cross_fitted_prediction, labels_fitted_elsewhere, parts_of, recalibrated
from mlx.training.held_out_rows import unlearned_rows
from mlx.training.warm_start import changed

log = logging.getLogger(__name__)


def evaluate_files(model: Model, sources: Sources, out: str | Path | None = None, overwrite: bool = False) -> Run:
    """Measure a model on the "test" file, and on the "val" file if there is one, and write the results to `out`."""
    folder, paths, model = folders.output_folder(out), dict(sources.paths), records.with_learned_rows(model)
    folders.refuse_finished(folder, overwrite)
    folders.refuse_clashes(folder, set(folders.RESULTS) - {"members.csv"}, overwrite, sources.protected_files())
    if sources.is_benchmark and not paths["test"] and str(sources.path("train")).endswith(".mat"):
        sources = replace(sources, paths=paths | {"test": paths["train"]})
    evaluations: dict[str, Evaluation] = {}
    for role in [role for role in ("val", "test") if sources.paths[role]] or ["test"]:
        dataset = sources.read(role, role, model.schema)
        evaluations |= by_split(role, measure(model, dataset))
    with folders.exclusive(folder), folders.publishing(folder, overwrite, folders.RESULTS) as draft:
        write_results(draft, model, evaluations, dataset.ids.tolist(), dataset.inputs)
    return Run(folder, model, evaluations)


def recalibrate(
    model: Model,
    run_folder: Path,
    sources: Sources,
    decision: Choice | None = None,
    out: str | Path | None = None,
    probabilities: bool = False,
    overwrite: bool = False,
    members: Sequence[str] | None = None,
) -> Run:
    """Fit the decision rule anew, and save the model with it in `out`.

    Args:
        run_folder: The run that the model came from. Its held-out scores are used if `sources` has no "val" file.
        decision: Another rule, or a mapping of other options for the model's own. By default that stays as it is.
        probabilities: Also fit the calibration anew.
        members: Keep only these members of a blend. Their weights and the calibration are then fitted anew.
    """
    folder, decision = folders.output_folder(out), changed(model.architecture.decision, decision, "decision")
    folders.refuse_finished(folder, overwrite)
    folders.refuse_model(folder, overwrite)
    written = {"model", *folders.RESULTS, *folders.RECORDS} - {"members.csv"}
    folders.refuse_clashes(folder, written, overwrite, sources.protected_files())
    model, kept = records.with_learned_rows(model), _kept_members(model, members, decision)
    record = records.read(run_folder, model) if records.are_of(model, run_folder) else None
    if rows := _given_rows(model, sources, decision):
        alone = {name: replace(model, blend=model.blend.alone(name)) for name in kept}
        by_member = {name: score(own, rows, own.decodes) for name, own in alone.items()}
        scored = next(iter(by_member.values())) if kept else score(model, rows, model.decodes)
        parts, ids = parts_of(scored, np.empty(0, int), rows.units), rows.ids.tolist()
        model = replace(model, learned_rows=model.learned_rows.with_rows(rows, VALIDATED))
    else:
        require(
            not decision.build().fits_on_training_rows, "decision.rows=train needs the training file, as data.train="
        )
        require(record, f"{run_folder}: has no held-out scores of this model; give data.val=")
        assert record
        require(not kept or record.by_member, f"{run_folder}: has no held-out scores of each member; give data.val=")
        scored, by_member = record.held_out, record.by_member
        parts, ids = record.parts, record.ids
    log.info(f"fitting decision={decision.name} on {len(scored.labels):,} {'given' if rows else 'held-out'} rows")
    unproven = model.unproven_labels(scored.labels) if rows else labels_fitted_elsewhere(model, scored.labels)
    if rows and len(unproven):
        names = listing([model.labels[label] for label in unproven])
        log.warning(
            f"{rows.source}: has too few positives of these labels, which keep what they can of their fit: {names}"
        )
    if kept:
        weights = calibrated_weights({name: by_member[name] for name in kept}, kept)
        model, scored = (
            replace(model, blend=model.blend.with_weights(weights), importance={}),
            weights.blended(by_member),
        )
    if probabilities or kept:
        model = replace(model, calibration=recalibrated(model.calibration, scored, unproven[: 0 if kept else None]))
    model = model.with_rule(decision, scored)

    judged, is_recalibrated = np.flatnonzero(parts >= 0), bool(probabilities or kept or not rows)
    prediction = cross_fitted_prediction(model, scored, parts, by_member, unproven, is_recalibrated)
    is_trained_on = decision.build().fits_on_training_rows
    evaluations = {
        "val": evaluate(model, scored[judged], is_trained_on, prediction, rows.other_labels if rows else None)
    }
    ids, inputs = [ids[row] for row in judged], rows.inputs if rows else None
    if sources.paths["test"]:
        test = sources.read("test", "test", model.schema)
        evaluations |= by_split("test", measure(model, test))
        ids, inputs = test.ids.tolist(), test.inputs
    with (
        folders.exclusive(folder),
        folders.publishing(folder, overwrite, (*folders.RESULTS, *folders.RECORDS)) as draft,
    ):
        model.save(draft / "model")
        if record and (record.by_member or not kept):  # To calibrate again from here.
            shutil.copyfile(run_folder / records.SPLITS, draft / records.SPLITS)
            held_out = model.blend.weights.blended(record.by_member) if kept else record.held_out
            records.write_scores(draft, model, held_out, record.by_member)
        write_results(draft, model, evaluations, ids, inputs)
    return Run(folder, replace(model, folder=folder / "model"), evaluations)


def _given_rows(model: Model, sources: Sources, decision: Component) -> Dataset | None:
    """The rows of the file to fit on, without those that the model has trained on, unless the rule asks for them."""
    # A named benchmark brings its training file along, which must not be taken for new data.
    given = [role for role in (["val"] if sources.is_benchmark else ["val", "train", "input"]) if sources.paths[role]]
    require(len(given) < 2, "give the rows to fit on as one file, with data.val=")
    if not given:
        return None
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
    alone = [name for name, weight in model.blend.weights.items() if weight.sole]
    require(not alone, f"members cannot be chosen in this model, since {listing(alone)} scores some labels alone")
    needs_neural = decision.build().needs_sets and "neural" not in members
    require(not needs_neural, f"decision={decision.name} takes the neural member's label sets, so keep that member")
    return [name for name in model.members if name in members] if set(members) != set(model.members) else []
