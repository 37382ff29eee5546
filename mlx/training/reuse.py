"""What `mlx evaluate` and `mlx calibrate` do: a new folder of results for a model that is trained already."""

import logging
import shutil
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from mlx.calibration import Calibration
from mlx.components import Choice, Component
from mlx.datasets.sources import Sources
from mlx.errors import listing, nearest, require
from mlx.evaluation import evaluate, score
from mlx.members.weights import calibrated_weights
from mlx.model import Model
from mlx.ownership import is_ours
from mlx.training import folders, records
from mlx.training.outcome import Run
from mlx.training.results import write_results

log = logging.getLogger(__name__)


def evaluate_files(model: Model, sources: Sources, out: str | Path | None = None, overwrite: bool = False) -> Run:
    """Measure a model on the "test" file, and on the "val" file if there is one, and write the results to `out`."""
    folder, paths = folders.output_folder(out), dict(sources.paths)
    folders.refuse_finished(folder, overwrite)
    if sources.is_benchmark and not paths["test"] and str(sources.path("train")).endswith(".mat"):
        sources = replace(sources, paths=paths | {"test": paths["train"]})
    roles = [role for role in ("val", "test") if sources.paths[role]] or ["test"]
    datasets = {role: sources.read(role, role, model.schema) for role in roles}
    evaluations = {role: evaluate(model, score(model, dataset)) for role, dataset in datasets.items()}
    with folders.publishing(folder, folders.RESULTS) as draft:
        write_results(draft, model, evaluations, datasets[roles[-1]].ids.tolist(), datasets[roles[-1]].inputs)
    return Run(folder, model, evaluations)


def recalibrate(
    model: Model,
    run_folder: Path,
    sources: Sources,
    decision: Choice = "balanced_f1",
    out: str | Path | None = None,
    probabilities: bool = False,
    overwrite: bool = False,
    members: Sequence[str] | None = None,
) -> Run:
    """Fit another decision rule, and save the model with it in `out`.

    Args:
        run_folder: The run that the model came from. Its held-out scores are used if `sources` has no "val" file.
        probabilities: Also fit the calibration anew.
        members: Keep only these members of a blend. Their weights and the calibration are then fitted anew.
    """
    folder, decision = folders.output_folder(out), Component.of("decision", decision)
    folders.refuse_finished(folder, overwrite)
    folders.refuse_model(folder, overwrite)
    kept = _kept_members(model, members, decision)
    # A named benchmark brings its training file along, which must not be taken for new data.
    roles = ["val"] if sources.is_benchmark else ["val", "train", "input"]
    given = [role for role in roles if sources.paths[role]]
    require(len(given) < 2, "give the rows to fit on as one file, with data.val=")
    if given:
        role = "train" if given == ["train"] else "val"
        rows = sources.read(given[0], role, model.schema)
        alone = {name: replace(model, blend=model.blend.alone(name)) for name in kept}
        by_member = {name: score(own, rows, own.decodes) for name, own in alone.items()}
        scored = next(iter(by_member.values())) if kept else score(model, rows, model.decodes)
        ids, inputs = rows.ids.tolist(), rows.inputs
        require(scored.labels.positive_counts.any(), f"{rows.source}: has no positive label to fit on")
        if absent := model.names(scored.labels.positive_counts == 0):
            log.warning(f"{rows.source}: has no positive to fit these labels' cuts on: {listing(absent)}")
    else:
        require(
            not decision.build().fits_on_training_rows, "decision.rows=train needs the training file, as data.train="
        )
        require((run_folder / records.SCORES).exists(), f"{run_folder}: has no held-out scores; give data.val=")
        record = records.read(run_folder, model.labels)
        scored, ids, inputs = record.held_out, record.ids, None
        require(not kept or record.by_member, f"{run_folder}: has no held-out scores of each member; give data.val=")
        by_member = {name: record.by_member[name] for name in kept}
    log.info(f"fitting decision={decision.name} on {len(scored.labels):,} {'given' if given else 'held-out'} rows")
    if kept:
        weights = calibrated_weights(by_member, kept)
        model, scored = (
            replace(model, blend=model.blend.with_weights(weights), importance={}),
            weights.blended(by_member),
        )
    if probabilities or kept:
        old, unknown = model.calibration, np.flatnonzero(scored.labels.known_counts == 0)
        fitted = Calibration.fit(scored, old.distribution)
        calibration = replace(old, slope=fitted.slope, offset=fitted.offset, curve=fitted.curve)
        if not kept:
            calibration = calibration.with_maps(unknown, old.slope[unknown], old.offset[unknown])
        model = replace(model, calibration=calibration)
    model = model.with_rule(decision, scored)

    evaluations = {"val": evaluate(model, scored, fitted_here=True)}
    if sources.paths["test"]:
        test = sources.read("test", "test", model.schema)
        seen = bool(given) and set(test.digests) <= set(rows.digests)
        evaluations["test"] = evaluate(model, score(model, test), fitted_here=seen)
        ids, inputs = test.ids.tolist(), test.inputs
    with folders.publishing(folder, (*folders.RESULTS, *folders.RECORDS)) as draft:
        model.save(draft / "model")
        for name in (name for name in folders.RECORDS if is_ours(run_folder / name)):  # To calibrate again from here.
            shutil.copyfile(run_folder / name, draft / name)
        if kept:
            _keep_records_of(model, draft)
        write_results(draft, model, evaluations, ids, inputs)
    return Run(folder, model, evaluations)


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


def _keep_records_of(model: Model, folder: Path) -> None:
    """Make the copied held-out scores those of a blend of fewer members, or remove them if that cannot be done."""
    has_records = all((folder / name).exists() for name in folders.RECORDS)
    if by_member := has_records and records.read(folder, model.labels).by_member:
        kept = {name: by_member[name] for name in model.members}
        records.write_scores(folder, model.blend.weights.blended(kept), kept)
    else:
        folders.clear(folder, folders.RECORDS)
