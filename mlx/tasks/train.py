"""`mlx train`: from files to a run's folder."""

import copy
import logging
import time
from collections.abc import Iterable, Mapping, Sequence
from contextlib import ExitStack, closing
from dataclasses import replace
from pathlib import Path
from typing import Any

from mlx.base.components import Choice, Trust, as_list
from mlx.base.distributed import from_all, is_main_process, together
from mlx.base.errors import require
from mlx.base.hardware import pick_device
from mlx.base.ownership import REPLACEMENT, record
from mlx.base.storage import remove
from mlx.datasets import Dataset
from mlx.datasets.demo import ROWS, write_demo
from mlx.datasets.sources import Sources, described, plain_settings
from mlx.display import console, summaries
from mlx.display.progress import Display
from mlx.encoders.frozen import Store
from mlx.encoders.known_vectors import KnownVectors
from mlx.evaluation import Evaluation
from mlx.members import torchrun
from mlx.members.neural.checkpoints import MEMBERS_FOLDER, Interrupted, StoppedRun
from mlx.model import Model, as_model, load
from mlx.model.relabelling import relabelled
from mlx.model.saving import is_model_folder
from mlx.report.samples import Samples
from mlx.runs import folders, records
from mlx.runs.callbacks import Callbacks
from mlx.runs.destination import check_same_results, working_folder
from mlx.runs.recorder import Recorder
from mlx.runs.run import Run
from mlx.runs.trackers import named_trackers
from mlx.tasks.arguments import Columns, sorted_settings, split_settings
from mlx.tasks.results import evaluate_run, write_run_results
from mlx.tasks.running import running
from mlx.training.fit import fit
from mlx.training.fitted import Fitted
from mlx.training.options import Options
from mlx.training.profiles import with_profile
from mlx.training.warm_start import WarmStart
from mlx.training.workspace import TrainingListener, Workspace

log = logging.getLogger(__name__)

_MOST_ROWS_SAMPLED = 5000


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
            A `DatasetDict` also brings its validation and test rows. Without data or `pool=`, it is the demo.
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
        init: A model, a run or the folder of either, to go on training from, with all its members.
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
    given = sorted_settings(train, split_settings(data, val, test) | columns | settings)
    components = given.encoders | {"encoder": encoder, "head": head, "loss": loss, "decision": decision}
    options = Options(components, given.trainer, preset, members, extra_members, seed, bool(as_list(callbacks)))
    with running(progress):
        run = run_training(
            given.data,
            options,
            out,
            init=init if isinstance(init, str | Path | None) else as_model(init),
            keep_labels=keep_labels,
            trust=trust,
            resume=resume,
            overwrite=overwrite,
            callbacks=callbacks,
            trackers=trackers,
            progress=progress,
        )
        if progress:
            summaries.show_run(run, in_python=True)
    return run


def run_training(
    data: Mapping[str, Any],
    options: Options,
    out: str | Path | None,
    *,
    init: Model | str | Path | None,
    keep_labels: bool | None,
    trust: Trust,
    resume: bool,
    overwrite: bool,
    callbacks: Iterable[Any],
    trackers: Iterable[str],
    progress: bool = True,
    overrides: Sequence[str] | None = None,
    encodings: Store | None = None,
) -> Run:
    """Read the data, fit a model, and write the run's folder. The command and `train` both come here.

    Args:
        data: The `data.*` settings by name. Without "train", the run is the demo.
        overrides: The command line to record in config.yaml, which `mlx train resume=true` repeats.
        encodings: Where the runs of a sweep share the output of frozen encoders and fronts.

    Raises:
        Interrupted: Ctrl-C or SIGTERM stopped it, after a checkpoint was written.
    """
    started, data = time.monotonic(), plain_settings(data)
    torchrun.join(pick_device(options.settings.device))
    folder = from_all(folders.output_folder(out))[0]
    work = working_folder(folder, out is not None, resume, overwrite, data)
    hooks, tracking = Callbacks(as_list(callbacks), work), named_trackers(as_list(trackers))
    stopped = StoppedRun.in_folder(work if resume else None)
    start = _warm_start(
        init, bool(keep_labels) if stopped and stopped.is_outdated else keep_labels, trust, folder, data
    )
    if is_demo := not (data.get("train") or data.get("pool")):
        data, options = _demo(data, options, folder)

    sources = Sources.of(data, start.model.reading if start else None)
    sources = sources.as_in_format(stopped.version) if stopped else sources
    if start:
        revived = {name: name for name in sources.options.new_labels or () if name in start.model.label_space.former}
        start = replace(start, model=relabelled(start.model, revived | (sources.options.label_map or {})))
    with together():
        splits = sources.splits(options.seed, *((start.model.schema, start.keep_labels) if start else ()))
    test = splits.test
    require(not test or test.truth.known_counts.any(), f"{test and test.source}: every label is unknown")
    was_finished = bool(stopped) and work == folder and (folder / "metrics.json").exists() and is_model_folder(folder)
    if was_finished:
        check_same_results(
            folder, (start.choices(options.components) if start else options.components), described(data)
        )

    given = {"data": described(data), "seed": options.seed, "init": init and _name(init)}
    given |= {} if keep_labels is None else {"keep_labels": keep_labels}
    recorder = Recorder(work, given, overrides, tracking, folder / REPLACEMENT if overwrite else None)
    known = KnownVectors(records.runs_beside(folder, start.model if start else None) if splits.pool else [])
    writes = is_main_process() and not was_finished
    with ExitStack() as stack:
        listeners: list[TrainingListener] = [recorder] if writes else []
        if is_main_process():
            stack.enter_context(folders.exclusive(folder))
        if writes:
            stack.enter_context(recorder.recording(folder.resolve().name, resume))
        if progress:
            if is_demo:
                console.say(
                    "No data.train given, so this is the demo: which handwritten digits appear in a picture?", "bold"
                )
            summaries.show_splits(splits)
            listeners.append(stack.enter_context(closing(Display(work))))
        try:
            listening = listeners if was_finished else [*listeners, hooks]
            workspace = Workspace(listening, work, resume, encodings, started, known)
            fitted = fit(options, splits, start, workspace)
        except Interrupted as stop:
            raise Interrupted(stop.signal_number, folder) from None
        reading = start.reading(sources.for_model(splits), splits.train.truth) if start else sources.for_model(splits)
        fitted = replace(fitted, model=replace(fitted.model, reading=reading, folder=folder / "model"))
        fitted = with_profile(fitted, known) if writes else fitted
        samples = _samples(fitted, known) if splits.pool and not len(splits.train) else None
        evaluations = _publish(fitted, test, recorder, folder, known, samples) if writes else evaluate_run(fitted, test)
    return Run(folder, fitted.model, evaluations, was_finished, fitted.leaderboard, samples and samples.frame())


def _samples(fitted: Fitted, known: KnownVectors) -> Samples:
    assert fitted.rows.pool
    pool = fitted.rows.pool[:: len(fitted.rows.pool) // _MOST_ROWS_SAMPLED + 1]
    return Samples.of(pool, fitted.model.scored_with(known, pool.inputs)[0], fitted.model.label_space)


def _publish(
    fitted: Fitted, test: Dataset | None, recorder: Recorder, folder: Path, known: KnownVectors, samples: Samples | None
) -> dict[str, Evaluation]:
    """Save the model before it is measured, so that a test row which cannot be scored loses nothing."""
    work = recorder.folder
    with folders.publishing(work, work != folder) as draft:
        fitted.model.save(draft / "model")
        records.write(draft, fitted, test)
        if fitted.rows.pool:
            known.save(draft)
        if samples:
            samples.write(draft / folders.SAMPLES)
    evaluations = evaluate_run(fitted, test)
    recorder.conclude(fitted.model, evaluations, fitted.validation_rows)
    with folders.publishing(work, work != folder) as draft:
        write_run_results(draft, fitted, evaluations, test)
    if work != folder:
        if not (work / MEMBERS_FOLDER).exists():
            remove(folder / MEMBERS_FOLDER)
        folders.publish(work, folder, True, folders.RESULTS)
    return evaluations


def _name(init: Model | str | Path) -> str:
    return f"the model {init.id}" if isinstance(init, Model) else str(init)


def _warm_start(
    init: Model | str | Path | None, keep_labels: bool | None, trust: Trust, out: Path, data: Mapping[str, Any]
) -> WarmStart | None:
    require(keep_labels in (None, True, False), f"keep_labels must be true or false, not {keep_labels!r}")
    if not init:
        require(not keep_labels, "keep_labels needs init=, the model whose labels are to be kept")
        return None
    require(data.get("train") or data.get("pool"), "init= needs the new data, as data.train=")
    model = copy.deepcopy(init.on_cpu()) if isinstance(init, Model) else load(init, "cpu", trust)
    is_replaced = records.run_folder(model) == out.resolve()
    require(not is_replaced, f"out={out}: holds the init model, which training would replace")
    labels = model.reading.labels
    if not data.get("labels") and isinstance(labels, list) and not all("*" in name for name in labels):
        log.info("the label columns are those of the init model; to add one, name those of this file with data.labels=")
    return WarmStart(records.with_learned_rows(model), keep_labels)


def _demo(data: Mapping[str, Any], options: Options, folder: Path) -> tuple[dict[str, Any], Options]:
    """Write the demo's files, and return the data settings and options that train on them."""
    given = [key for key in ("val", "test", "text", "image", "features", "labels", "root", "answers") if data.get(key)]
    require(not given, f"data.{given and given[0]} is set, but data.train is not; name the training file")
    if is_main_process():
        write_demo(folder / "demo")
        record(folder / "demo")
    from_all(None)  # The other processes wait for the files.
    encoder = options.components.get("encoder") or {}
    if (
        isinstance(encoder, Mapping)
        and not encoder.get("_target_")
        and not encoder.keys() & {"name", "frozen", "pretrained"}
    ):
        encoder = {"augment": [], **encoder, "_target_": "cnn"}
    files = {split: str(folder / "demo" / f"{split}.csv") for split in ROWS}
    return {**data, **files, "image": "image"}, replace(options, components={**options.components, "encoder": encoder})
