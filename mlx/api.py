"""The commands as Python functions, which take frames and data sets as well as files. `mlx` exports them."""

import signal
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, nullcontext
from dataclasses import fields, replace
from pathlib import Path
from typing import Any

import pandas as pd
import torch

from mlx import evaluation, training
from mlx.base.components import CONFIGS, Choice, Trust, as_list, builtin_config
from mlx.base.errors import listing, nearest, require
from mlx.base.outputs import output_file
from mlx.datasets import ReadOptions
from mlx.datasets.frames import is_instance
from mlx.datasets.modalities import modalities
from mlx.datasets.parsing.table import cell_text
from mlx.datasets.sources import Sources, named_files, plain_settings
from mlx.display import console, summaries
from mlx.display.progress import Display
from mlx.evaluation import Evaluation
from mlx.labelling import audit as auditing
from mlx.members.neural.checkpoints import Interrupted
from mlx.model import Model, as_model
from mlx.model.saving import is_model_folder
from mlx.runs import records
from mlx.training import Run, Settings
from mlx.training import compare as comparing
from mlx.training.compare import Comparison
from mlx.training.entries import Candidates
from mlx.training.reuse import evaluate_files

Columns = str | Sequence[str] | None
_SPLIT_OF_KEY = {"train": "train", "validation": "val", "valid": "val", "val": "val", "dev": "val", "test": "test"}


def train(
    data: Any = None,
    *,
    val: Any = None,
    test: Any = None,
    text: Columns = None,
    image: str | None = None,
    features: Columns = None,
    labels: Columns = None,
    encoder: Choice | None = None,
    head: Choice | None = None,
    loss: Choice | None = None,
    decision: Choice | None = None,
    preset: Choice | None = None,
    members: Sequence[Choice] | None = None,
    out: str | Path | None = None,
    seed: int = 0,
    callbacks: Iterable[Any] = (),
    trackers: Iterable[str] = (),
    init: Model | Run | str | Path | None = None,
    keep_labels: bool | None = None,
    trust: Trust = (),
    extra_members: Sequence[Choice] = (),
    resume: bool = False,
    overwrite: bool = False,
    progress: bool = True,
    **settings: Any,
) -> Run:
    """Train, calibrate and save a model, as `mlx train` does.

    Args:
        data: The training rows: a path, a DataFrame, a list of dicts, a Hugging Face `Dataset` or a torch `Dataset`.
            A `DatasetDict` also brings its validation and test rows. Without data, the run is the demo.
        val: Validation rows, in any of those forms. By default, rows are held out of `data`.
        test: Test rows, which are only measured.
        text: The column or columns of text.
        image: The column of image paths or images.
        features: The feature columns, or "*" for all that have no other role. Without `text` and `image`, all are.
        labels: The column with each row's labels, or a list of 0/1 columns. By default it is "labels".
        encoder: An encoder's name, a pretrained model such as "facebook/dinov2-small", or a torch module.
            A dict gives options, with the choice under "_target_".
        head: A head's name, class or dict of options, or a torch module. The default is "linear", or
            "instance" for bags, series and windows.
        loss: A loss's name or dict of options, a torch loss, or a function of logits and targets.
        decision: A decision rule's name or dict of options. The default is "balanced_f1".
        preset: "best" trains and blends the members that suit the data, within `minutes=` if that is given.
        members: The members to train and blend, such as `["neural", "kernel", "cocoa"]`. A dict gives one options.
        out: The run's folder. By default it is a new one under runs/.
        seed: Fixes the folds, the first weights and the order of the rows.
        callbacks: `Callback` objects, or functions that get the `TrainingState` after each epoch.
        trackers: Any of "mlflow" and "wandb". TensorBoard is always written.
        init: A model, a run or the folder of either, to go on training from.
        keep_labels: By default, those of `init`'s labels that `data` lacks stay as they were. With `True` all of them
            do, unless `data` clearly improves one. With `False` the new model has only the labels of `data`.
        trust: Your own classes that `init` uses; see `mlx.load`.
        extra_members: `Member` classes of your own, to blend with the built-in ones.
        resume: Go on with the stopped run in `out`. Give the same arguments as at its start.
        overwrite: Replace the run in `out`.
        progress: Print the progress and the summary. Without it, notes go to the "mlx" logger.
        settings: Any `trainer.*` or `data.*` setting by its last name, such as `epochs=5` or `group="customer"`,
            or together as `trainer={...}`. With several inputs, also `text_encoder`, `image_encoder` and
            `feature_encoder`. `benchmark="yeast"` stands for `data=yeast`.

    Returns:
        A `Run`, with the `model` and its `metrics`.

    Raises:
        MlxError: The data or a setting is wrong. The message names the place and the cause.

    Example:
        run = mlx.train(frame, text=["title", "body"], features=["channel"], labels="tags", test=other)
        run.metrics["test"]["macro_f1"]
        run.model.predict_frame(other)
    """
    columns = {"text": text, "image": image, "features": features, "labels": labels}
    reading, trainer, choices = _sorted(train, _splits(data, val, test) | columns | settings)
    parts = {"encoder": encoder, "head": head, "loss": loss, "decision": decision}
    choices |= {name: choice for name, choice in parts.items() if choice is not None}
    if init is not None and not isinstance(init, str | Path):
        init = as_model(init)
    options: dict[str, Any] = {"seed": seed, "init": init, "trust": trust, "resume": resume, "overwrite": overwrite}
    options |= {"callbacks": callbacks, "trackers": trackers, "extra_members": extra_members}
    options |= {"preset": preset, "members": members, "keep_labels": keep_labels}
    with _running(progress):
        with closing(Display(is_demo=reading.get("train") is None)) if progress else nullcontext() as display:
            run = training.train(reading, out, settings=Settings.of(trainer), monitor=display, **options, **choices)
        if progress:
            summaries.show_run(run, in_python=True)
    return run


def evaluate(
    model: Model | Run | str | Path,
    data: Any,
    *,
    out: str | Path | None = None,
    overwrite: bool = False,
    trust: Trust = (),
    **settings: Any,
) -> Evaluation:
    """Measure a model on labelled rows, as `mlx evaluate` does.

    Args:
        model: A `Model`, a `Run`, or the folder of either.
        data: The rows, in any form that `mlx.train` takes. They are read as the training data was.
        out: A folder for metrics.json and the report. By default nothing is written.
        overwrite: Replace the results in `out`.
        trust: Your own classes that a saved model uses; see `mlx.load`.
        settings: Any `data.*` setting by its last name, such as `labels="tags"`, for data that differs.

    Returns:
        An `Evaluation`, with the `metrics` and a frame `by_label`. If the model has learned some of the rows, its
        `unseen` is the evaluation of the others.

    Example:
        result = mlx.evaluate(run.model, december)
        result.metrics["macro_f1"]
        result.by_label.sort_values("f1")
    """
    model = as_model(model, trust=trust)
    sources = Sources.of(_reading_only(evaluate, {"test": data} | settings), model.reading)
    if out:
        return evaluate_files(model, sources, out, overwrite).evaluations["test"]
    return evaluation.measure(records.with_learned_rows(model), sources.read("test", "test", model.schema))


def compare(
    data: Any = None,
    *,
    val: Any = None,
    test: Any = None,
    encoders: Candidates = (),
    heads: Candidates = (),
    losses: Candidates = (),
    baselines: Sequence[str] = (),
    seeds: int = 3,
    metric: str = "macro_f1",
    encoder: Choice | None = None,
    decision: Choice | None = None,
    out: str | Path | None = None,
    overwrite: bool = False,
    progress: bool = True,
    **settings: Any,
) -> Comparison:
    """Train several models on the same folds and rank them on validation rows, as `mlx compare` does.

    Each of `encoders`, `heads` and `losses` is a list of what `mlx.train` takes, or a dict that gives each a name.
    If none of them and no baseline is given, the entries are those of the command.

    Args:
        data: The training rows, in any form that `mlx.train` takes.
        val: Validation rows. By default, rows are held out of `data`.
        test: Test rows, which are measured but never rank the entries.
        encoders: Each is tried with every head.
        heads: The default is "linear" alone.
        losses: Each is tried with the first entry that takes a loss.
        baselines: Any of scikit-learn's "logistic", "chains", "tree" and "extra_trees".
        seeds: How many times each entry is trained.
        metric: What ranks the entries.
        encoder: The encoder of all entries, or with `encoders` a dict of options for those that have them.
        decision: The decision rule of all entries.
        out: The folder for the runs. Entries that it holds already are not trained again.
        overwrite: Train every entry anew, in place of the results in `out`.
        progress: Print each result and the leaderboard.
        settings: As for `mlx.train`, such as `text="body"` or `epochs=5`.

    Returns:
        A `Comparison`, with the `leaderboard` as a frame and the folder of the `best` model.

    Example:
        done = mlx.compare(frame, text="body", labels="tags", heads=["linear", "cocoa"], baselines=["logistic"])
        done.leaderboard
        model = mlx.load(done.best)
    """
    reading, trainer, choices = _sorted(compare, _splits(data, val, test) | settings)
    entries: dict[str, Any] = {"encoders": encoders, "heads": heads, "losses": losses, "baselines": as_list(baselines)}
    if any(entries.values()):
        entries["heads"] = heads or ["linear"]
    else:
        entries = {name: builtin_config("compare")[name] for name in entries}
    options: dict[str, Any] = {"seeds": seeds, "metric": metric, "encoder": encoder, "overwrite": overwrite}
    options |= {} if decision is None else {"decision": decision}
    options |= {"on_result": summaries.show_seconds} if progress else {}
    with _running(progress):
        done = comparing.compare(
            Sources.of(reading), out, settings=Settings.of(trainer), **entries, **options, **choices
        )
        if progress:
            summaries.show_comparison(done)
    return done


def audit(
    model: Any,
    data: Any = None,
    *,
    top: int = 1000,
    out: str | Path | None = None,
    overwrite: bool = False,
    seed: int = 0,
    trust: Trust = (),
    **settings: Any,
) -> pd.DataFrame:
    """List the labels that are likeliest to be wrong, as `mlx audit` does. No row is judged by a model that saw it.

    Args:
        model: A `Model`, a `Run`, or the folder of either. Labelled rows may take its place, and then five fold
            models are trained on them.
        data: The model's own training rows, which are judged by their held-out scores, or labelled rows that it has
            never seen. Without them, the run's held-out rows are listed without their inputs.
        top: The most cells to list.
        out: A CSV file to write as well, for a person to fill in and for `answers=` to read.
        overwrite: Replace `out`, even if someone has changed it.
        seed: Of the fold models, where no model is given.
        trust: Your own classes that a saved model uses; see `mlx.load`.
        settings: Any `data.*` setting by its last name. Where no model is given, also any `trainer.*` setting.

    Returns:
        A frame with the most doubtful cell first: the row's `id`, the `label`, what was `given`, the `doubt` from 0
        to 1, and the row's `input`. For a frame without a column of ids, `id` holds its index, or if that repeats,
        the row's position.

    Example:
        doubts = mlx.audit(run, frame, top=50)
        frame.loc[doubts["id"]]
    """
    rows = model if data is None else data
    files = named_files(plain_settings({"input": rows if isinstance(rows, str | Path) else None} | settings))
    sheet = output_file(out, files, (".csv",), overwrite) if out else None
    if data is None and not (isinstance(model, Model | Run) or is_model_folder(model)):
        reading, trainer, choices = _sorted(audit, {"train": model} | settings)
        require(not choices, f"mlx.audit chooses its own encoders; to use {listing(choices)}, audit a run that has it")
        with _running(progress=False):
            audited = auditing.cross_fitted(Sources.of(reading), seed, **trainer)
    else:
        model = as_model(model, trust=trust)
        require(model.folder or data is not None, "this model has no run with held-out scores; give it labelled rows")
        model, folder = records.with_learned_rows(model), records.run_folder(model)
        sources = Sources.of(_reading_only(audit, {"input": data} | settings), model.reading)
        if data is not None and folder and auditing.is_the_runs_data(model, folder, sources):
            sources = replace(sources, paths=sources.paths | {"train": sources.paths["input"], "input": None})
        audited = auditing.scored_by(model, folder, sources)
    lines, _ = auditing.audit(audited, sheet, top, overwrite)
    doubts = pd.DataFrame(lines, columns=auditing.Doubt._fields).drop(columns=["answer", "key"])
    if isinstance(rows, pd.DataFrame):  # Ids are stored as text, but dates and tuples should come back as they were.
        index = {cell_text(own): own for own in rows.index if not isinstance(own, str | int)}
        doubts["id"] = [index.get(own, own) for own in doubts["id"]]
    return doubts


@contextmanager
def _running(progress: bool) -> Iterator[None]:
    """Leave the caller's random numbers alone, and turn a stop into what Python would have raised for the signal."""
    with console.showing_notes() if progress else nullcontext(), torch.random.fork_rng(devices=[]):
        try:
            yield
        except Interrupted as stop:
            advice = f"stopped and saved; to go on, call again with out={str(stop.folder)!r} and resume=True"
            if stop.signal_number == signal.SIGINT:
                raise KeyboardInterrupt(advice) from None
            console.say(f"Training was {advice}.")
            raise SystemExit(128 + stop.signal_number) from None


def _splits(data: Any, val: Any, test: Any) -> dict[str, Any]:
    given = {"train": data}
    if is_instance(data, "datasets", "DatasetDict"):
        given = {_SPLIT_OF_KEY.get(name, name): rows for name, rows in data.items()}
        is_clear = len(given) == len(data) and "train" in given and given.keys() <= {"train", "val", "test"}
        require(is_clear, f"the DatasetDict has the splits {listing(data)}; pass data, val= and test= one by one")
    return given | {split: rows for split, rows in {"val": val, "test": test}.items() if rows is not None}


def _sorted(function: Any, settings: dict[str, Any]) -> tuple[dict[str, Any], dict[str, Any], dict[str, Any]]:
    """Sort flat arguments into the `data.*` settings, the `trainer.*` settings and the inputs' encoders."""
    given = {name: value for name, value in settings.items() if value is not None}
    trainer = given.pop("trainer", {})
    require(isinstance(trainer, Mapping), "trainer= must be a dict of settings, such as {'epochs': 5}")
    groups = (
        {*builtin_config("data/files"), *(modalities().keys() - {"combined"} - set(vars(ReadOptions())))},
        {own.name for own in fields(Settings)},
        {own.encoder_setting for own in modalities().values()},
    )
    known = set().union(*groups)
    for name in given:
        advice = nearest(name, [*function.__kwdefaults__, *sorted(known)])
        require(name in known, f"mlx.{function.__name__} has no argument {name!r}; {advice}")
    reading, named, encoders = ({name: given[name] for name in given if name in group} for group in groups)
    require(not named.keys() & trainer, f"{listing(named.keys() & trainer)} is given both by itself and in trainer=")
    if name := reading.pop("benchmark", None):
        names = sorted(file.stem for file in (CONFIGS / "data").glob("*.yaml") if file.stem != "files")
        require(name in names, f"there is no benchmark {name!r}; {nearest(str(name), names)}")
        reading = {key: own for key, own in builtin_config(f"data/{name}").items() if key != "defaults"} | reading
    return reading, {**trainer, **named}, encoders


def _reading_only(function: Any, settings: dict[str, Any]) -> dict[str, Any]:
    reading, trainer, encoders = _sorted(function, settings)
    advice = "for another device or precision, open the model with mlx.load"
    require(not trainer | encoders, f"{listing(trainer | encoders)} has no effect on a trained model; {advice}")
    return reading
