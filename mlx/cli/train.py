"""`mlx train`."""

import shlex
import sys
from contextlib import ExitStack
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import numpy as np
import yaml

from mlx.architecture import Architecture
from mlx.calibration import HeldOut, Scored
from mlx.cli import console, folders, init, summaries
from mlx.cli.launch import Config
from mlx.cli.overrides import COMPONENTS
from mlx.cli.progress import Display
from mlx.cli.results import REPORT, write_results
from mlx.cli.sources import Sources
from mlx.components import Component, checked_options
from mlx.datasets import Dataset, Splits
from mlx.datasets.demo import ROWS, write_demo
from mlx.errors import require
from mlx.evaluation import Evaluation, evaluate
from mlx.hardware import pick_device
from mlx.model import Model
from mlx.storage import replacing
from mlx.training import Fitted, Settings, cluster, fit, records
from mlx.training.checkpoints import FILE_NAME, Interrupted


def run(config: Config) -> float:
    """Returns the validation macro-F1, for a sweeper to maximise."""
    settings = Settings(**checked_options(Settings, config["trainer"], "trainer"))
    Component.of("head", config["head"])  # A typo should not have to wait for the data to be read.
    cluster.join(pick_device(settings.device))
    folder = cluster.from_all(folders.output_folder(config["out"]))[0]
    _check_folder(folder, config)
    config = _with_demo(config, folder)
    start = init.open_start(config, folder) if config["init"] else None
    sources = init.sources(config, start.model) if start else Sources.of(config["data"])
    splits = sources.splits(config["seed"], start.model.schema if start else None)
    choices = init.choices(config, start.model) if start else [config[group] for group in COMPONENTS]
    architecture = Architecture.choose(splits.train.inputs.kind, *choices)
    require(not splits.test or splits.test.truth.known_counts.any(), f"{sources.paths['test']}: every label is unknown")
    for dataset in (splits.val, splits.test):
        if start and dataset:
            start.warn_if_learned(dataset)
    summaries.show_data(splits.named())
    was_finished = config["resume"] and (folder / "metrics.json").exists()

    def on_start(chosen: Settings) -> None:
        _announce(architecture, chosen, folder)
        if not was_finished:
            with replacing(folder / "config.yaml") as draft:
                complete = _complete(config, architecture, chosen) | {"overrides": config["overrides"]}
                draft.write_text(yaml.safe_dump(complete, allow_unicode=True, sort_keys=False), encoding="utf-8")
        if config["overwrite"]:  # Only now, so that a run which cannot even start destroys nothing.
            folders.clear(folder, (*folders.RESULTS, FILE_NAME, "tensorboard"))

    with ExitStack() as stack:
        display = None
        if cluster.is_main_process():
            stack.enter_context(folders.exclusive(folder))
            display = Display(folder / "tensorboard", on_start)
            stack.callback(display.close)
        try:
            fitted = fit(
                splits.train,
                splits.val,
                architecture,
                settings,
                config["seed"],
                display,
                folder,
                config["resume"],
                start=start,
            )
        except Interrupted as interruption:
            console.say(f"Stopped and saved. To go on: mlx train resume=true {shlex.quote(f'out={folder}')}")
            sys.exit(128 + interruption.signal_number)
        if display:
            display.bar.stop()
        model = replace(fitted.model, reading=sources.for_model())
        if display and not was_finished:
            model.save(folder / "model")
            records.write(folder, fitted, splits, start.passed_on(len(model.network.heads)) if start else None)
        evaluations = evaluate_run(model, fitted, splits)
        if display and not was_finished:
            display.conclude(model, _complete(config, architecture, fitted.settings), evaluations)
            write_run_results(folder, model, evaluations, fitted, splits)
    summaries.show_results(evaluations)
    console.say()
    console.say(f"The run had already finished: {folder}" if was_finished else f"Saved {folder / 'model'}", "bold")
    console.say(f"To see where it is wrong, open {folder / REPORT}")
    console.say(f"To tag new rows: mlx predict {shlex.quote(f'model={folder}/model')} data.input=FILE out=tags.jsonl")
    return evaluations["val"].metrics["macro_f1"]


def _check_folder(folder: Path, config: Config) -> None:
    require(not (config["resume"] and config["overwrite"]), "give resume=true or overwrite=true, not both")
    require(config["out"] or not config["resume"], "resume=true needs the folder of the run, as out=")
    if folder.exists() and cluster.is_main_process():
        with folders.exclusive(folder):
            pass
    has_checkpoint = (folder / FILE_NAME).exists()
    if not (config["resume"] and has_checkpoint):
        folders.refuse_finished(folder, config["overwrite"])
        advice = "say resume=true to go on with it, or overwrite=true"
        require(config["overwrite"] or not has_checkpoint, f"{folder}: holds an unfinished run; {advice}")
        folders.refuse_model(folder, config["overwrite"])


def _with_demo(config: Config, folder: Path) -> Config:
    if config["data"]["train"]:
        return config
    given = [key for key in ("val", "test", "text", "image", "labels", "root", "answers") if config["data"][key]]
    require(not config["init"], "init= needs the new data, as data.train=")
    require(not given, f"data.{given and given[0]} is set, but data.train is not; name the training file")
    console.say("No data.train given, so this is the demo: which handwritten digits appear in a picture?", "bold")
    if cluster.is_main_process():
        write_demo(folder / "demo")
    cluster.from_all(None)  # The other processes wait for the files.
    data = config["data"] | {split: str(folder / "demo" / f"{split}.csv") for split in ROWS} | {"image": "image"}
    encoder = config["encoder"]
    if not encoder["_target_"] and not encoder.keys() & {"name", "frozen", "pretrained"}:
        encoder = {"augment": []} | encoder | {"_target_": "cnn"}
    return config | {"data": data, "encoder": encoder}


def _announce(architecture: Architecture, settings: Any, folder: Path) -> None:
    parts = " ".join(f"{group}={part.name}" for group, part in vars(architecture).items() if part)
    models = f"{settings.folds} fold models" if settings.folds > 1 else "one model"
    devices = f"{cluster.process_count()} x " * (cluster.process_count() > 1) + str(pick_device(settings.device))
    console.say(parts, "bold")
    console.say(f"Training {models} on {devices} in {settings.precision}, for at most {settings.epochs} epochs.")
    console.say(f"To watch: tensorboard --logdir {shlex.quote(str(folder / 'tensorboard'))}")


def _complete(config: Config, architecture: Architecture, settings: Settings) -> Config:
    """The settings with every automatic choice filled in."""
    parts = {group: part and {"_target_": part.name, **part.options} for group, part in vars(architecture).items()}
    data = {key: value for key, value in config["data"].items() if value is not None and key != "benchmark"}
    return {"data": data, **parts, "trainer": asdict(settings), "seed": config["seed"], "init": config["init"]}


def evaluate_run(model: Model, fitted: Fitted, splits: Splits) -> dict[str, Evaluation]:
    val = fitted.held_out[-len(splits.val) :] if splits.val else fitted.held_out
    evaluations = {"val": evaluate(model, val, fitted_here=True)}
    if splits.test:
        evaluations["test"] = evaluate(model, _score_together(model, splits.test))
    return evaluations


def write_run_results(
    folder: Path, model: Model, evaluations: dict[str, Evaluation], fitted: Fitted, splits: Splits
) -> None:
    last = splits.test or splits.val or splits.train[np.flatnonzero(fitted.fold_of_row >= 0)]
    write_results(folder, model, evaluations, last.ids.tolist(), last.inputs)


def _score_together(model: Model, dataset: Dataset) -> HeldOut:
    own = list(model.raw_chunks(dataset.inputs[cluster.own_share(np.arange(len(dataset)))]))
    return HeldOut(Scored.joined([chunk for chunks in cluster.from_all(own) for chunk in chunks]), dataset.truth)
