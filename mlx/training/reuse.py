"""What `mlx evaluate` and `mlx calibrate` do: a new folder of results for a model that is trained already."""

import logging
import shutil
from dataclasses import replace
from pathlib import Path

from mlx.calibration import Calibration
from mlx.components import Choice, Component
from mlx.datasets import read
from mlx.datasets.files import existing
from mlx.datasets.sources import Sources
from mlx.errors import listing, require
from mlx.evaluation import evaluate, score
from mlx.model import Model
from mlx.training import folders, records
from mlx.training.results import write_results
from mlx.training.run import Run

log = logging.getLogger(__name__)


def evaluate_files(model: Model, sources: Sources, out: str | Path | None = None, overwrite: bool = False) -> Run:
    """Measure a model on the "test" file, and on the "val" file if there is one, and write the results to `out`."""
    folder, paths = folders.output_folder(out), dict(sources.paths)
    folders.refuse_finished(folder, overwrite)
    if sources.is_benchmark and not paths["test"] and sources.path("train").endswith(".mat"):
        sources = replace(sources, paths=paths | {"test": paths["train"]})
    roles = [role for role in ("val", "test") if sources.paths[role]] or ["test"]
    datasets = {role: read(sources.path(role), sources.options, role, model.schema) for role in roles}
    evaluations = {role: evaluate(model, score(model, dataset)) for role, dataset in datasets.items()}
    with folders.exclusive(folder):
        folders.clear(folder, folders.RESULTS)
        write_results(folder, model, evaluations, datasets[roles[-1]].ids.tolist(), datasets[roles[-1]].inputs)
    return Run(folder, model, evaluations)


def recalibrate(
    model: Model,
    run_folder: Path,
    sources: Sources,
    decision: Choice = "balanced_f1",
    out: str | Path | None = None,
    probabilities: bool = False,
    overwrite: bool = False,
) -> Run:
    """Fit another decision rule, and save the model with it in `out`.

    Args:
        run_folder: The run that the model came from. Its held-out scores are used if `sources` has no "val" file.
        probabilities: Also fit the calibration anew.
    """
    folder, decision = folders.output_folder(out), Component.of("decision", decision)
    folders.refuse_finished(folder, overwrite)
    folders.refuse_model(folder, overwrite)
    # A named benchmark brings its training file along, which must not be taken for new data.
    roles = ["val"] if sources.is_benchmark else ["val", "train", "input"]
    given = [role for role in roles if sources.paths[role]]
    require(len(given) < 2, "give the rows to fit on as one file, with data.val=")
    if given:
        role = "train" if given == ["train"] else "val"
        rows = read(sources.path(given[0]), sources.options, role, model.schema)
        scored, ids, inputs = score(model, rows, model.decodes), rows.ids.tolist(), rows.inputs
        require(scored.labels.positive_counts.any(), f"{sources.paths[given[0]]}: has no positive label to fit on")
        if absent := model.names(scored.labels.positive_counts == 0):
            log.warning(f"{sources.paths[given[0]]}: has no positive to fit these labels' cuts on: {listing(absent)}")
    else:
        require(
            not decision.build().fits_on_training_rows, "decision.rows=train needs the training file, as data.train="
        )
        require((run_folder / records.SCORES).exists(), f"{run_folder}: has no held-out scores; give data.val=")
        record = records.read(run_folder, model.labels)
        scored, ids, inputs = record.held_out, record.ids, None
    log.info(f"fitting decision={decision.name} on {len(scored.labels):,} {'given' if given else 'held-out'} rows")
    if probabilities:
        model = replace(model, calibration=Calibration.fit(scored, model.calibration.distribution))
    model = model.with_rule(decision, scored)

    evaluations = {"val": evaluate(model, scored, fitted_here=True)}
    if path := sources.paths["test"]:
        test = read(path, sources.options, "test", model.schema)
        seen = any(existing(path).samefile(existing(sources.path(role))) for role in given)
        evaluations["test"] = evaluate(model, score(model, test), fitted_here=seen)
        ids, inputs = test.ids.tolist(), test.inputs
    with folders.exclusive(folder):
        model.save(folder / "model")
        if folder.resolve() != run_folder.resolve():  # So that the new folder can be calibrated again.
            folders.clear(folder, (records.SCORES, records.SPLITS))
            for name in (name for name in (records.SCORES, records.SPLITS) if (run_folder / name).exists()):
                shutil.copyfile(run_folder / name, folder / name)
        folders.clear(folder, folders.RESULTS)
        write_results(folder, model, evaluations, ids, inputs)
    return Run(folder, model, evaluations)
