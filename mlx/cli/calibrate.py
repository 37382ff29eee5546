"""`mlx calibrate`."""

import logging
import shutil
from dataclasses import replace

from mlx.calibration import Calibration
from mlx.cli import console, folders, summaries
from mlx.cli.launch import Config
from mlx.cli.results import write_results
from mlx.cli.saved import open_model
from mlx.components import Component
from mlx.datasets import read
from mlx.datasets.files import existing
from mlx.errors import listing, require
from mlx.evaluation import evaluate, score
from mlx.model import model_folder
from mlx.training import records

log = logging.getLogger(__name__)


def run(config: Config) -> None:
    folder, decision = folders.output_folder(config["out"]), Component.of("decision", config["decision"])
    folders.refuse_finished(folder, config["overwrite"])
    folders.refuse_model(folder, config["overwrite"])
    model, sources = open_model(config)
    run_folder, decodes = model_folder(config["model"]).resolve().parent, model.network.heads[0].decodes()

    # A named benchmark brings its training file along, which must not be taken for new data.
    roles = ["val"] if config["data"]["benchmark"] else ["val", "train", "input"]
    given = [role for role in roles if sources.paths[role]]
    require(len(given) < 2, "give the rows to fit on as one file, with data.val=")
    if given:
        role = "train" if given == ["train"] else "val"
        rows = read(sources.path(given[0]), sources.options, role, model.schema)
        scored, ids, inputs = score(model, rows, decodes), rows.ids.tolist(), rows.inputs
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
    console.say(f"Fitting decision={decision.name} on {len(scored.labels):,} {'given' if given else 'held-out'} rows.")
    if config["probabilities"]:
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
        if folder.resolve() != run_folder:  # So that the new folder can be calibrated again.
            folders.clear(folder, (records.SCORES, records.SPLITS))
            for name in (name for name in (records.SCORES, records.SPLITS) if (run_folder / name).exists()):
                shutil.copyfile(run_folder / name, folder / name)
        folders.clear(folder, folders.RESULTS)
        write_results(folder, model, evaluations, ids, inputs)
    summaries.show_results(evaluations)
    console.say(f"Saved {folder / 'model'}", "bold")
