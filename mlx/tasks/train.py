"""What `mlx train` does: from files to a run's folder."""

import copy
import logging
from collections.abc import Iterable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from numbers import Integral
from pathlib import Path
from typing import Any

from mlx.base.components import Choice, Trust, as_list
from mlx.base.distributed import from_all, is_main_process, together
from mlx.base.errors import listing, require
from mlx.base.hardware import pick_device
from mlx.base.ownership import REPLACEMENT, record
from mlx.base.storage import remove
from mlx.datasets.demo import ROWS, write_demo
from mlx.datasets.sources import Sources, described, plain_settings
from mlx.members import torchrun
from mlx.members.architecture import Architecture
from mlx.members.budget import Budget
from mlx.members.listener import RunListener, RunListeners
from mlx.members.neural.checkpoints import FORMAT_VERSION, Interrupted, StoppedRun
from mlx.members.settings import Settings
from mlx.model import Model, load
from mlx.model.saving import is_model_folder
from mlx.runs import folders, records
from mlx.runs.callbacks import Callbacks
from mlx.runs.destination import check_same_results, working_folder
from mlx.runs.run import Run
from mlx.tasks.results import evaluate_run, held_out_rows, write_run_results
from mlx.training.fit import fit
from mlx.training.lineup import LABEL_TREE
from mlx.training.presets import chosen_preset
from mlx.training.warm_start import WarmStart

log = logging.getLogger(__name__)


def train(
    data: Mapping[str, Any],
    out: str | Path | None = None,
    *,
    settings: Settings | None = None,
    seed: int = 0,
    init: Model | str | Path | None = None,
    trust: Trust = (),
    resume: bool = False,
    overwrite: bool = False,
    monitor: RunListener | None = None,
    overrides: Sequence[str] | None = None,
    callbacks: Iterable[Any] = (),
    trackers: Iterable[str] = (),
    extra_members: Sequence[Choice] = (),
    preset: Choice | None = None,
    members: Sequence[Choice] | None = None,
    keep_labels: bool | None = None,
    **choices: Choice | None,
) -> Run:
    """Read the data, fit a model, and write the run's folder.

    `mlx.train` is the same with flat arguments and printed progress, and describes the ones that are left out here.

    Args:
        data: The `data.*` settings by name. Without "train", the run is the demo.
        settings: The `trainer.*` settings.
        overrides: The command line to record in config.yaml, which `mlx train resume=true` repeats. None from Python.
        choices: `encoder`, `head`, `loss`, `decision`, `text_encoder` and so on; see `Architecture.choose`.

    Raises:
        Interrupted: Ctrl-C or SIGTERM stopped it, after a checkpoint was written.
    """
    from mlx.runs.recorder import Recorder  # TensorBoard is slow to import.
    from mlx.runs.trackers import named_trackers

    settings, data = settings or Settings(), plain_settings(data)
    require(isinstance(seed, Integral), f"seed must be a whole number, not {seed!r}")
    seed, budget = int(seed), Budget(settings.minutes)
    chosen_preset(preset, members)  # A typo should not have to wait for the data to be read.
    own_callbacks, own_trackers = Callbacks(as_list(callbacks)), named_trackers(as_list(trackers))
    torchrun.join(pick_device(settings.device))
    folder = from_all(folders.output_folder(out))[0]
    work = working_folder(folder, out is not None, resume, overwrite, data)
    require(keep_labels in (None, True, False), f"keep_labels must be true or false, not {keep_labels!r}")
    require(init or not keep_labels, "keep_labels needs init=, the model whose labels are to be kept")
    stopped = StoppedRun.in_folder(work if resume else None)
    if stopped and stopped.version < FORMAT_VERSION:
        keep_labels = bool(keep_labels)
    start = _warm_start(init, trust, folder, data, keep_labels) if init else None
    if not data.get("train"):
        data, choices = _demo(data, choices, folder)
    sources = Sources.of(data, start.model.reading if start else None)
    sources = sources.as_in_format(stopped.version) if stopped else sources
    with together():
        splits = sources.splits(seed, start.model.schema if start else None, keep_labels)
    architecture = Architecture.choose(splits.train.inputs.kinds, **(start.choices(choices) if start else choices))
    require(
        not splits.test or splits.test.truth.known_counts.any(),
        f"{splits.test and splits.test.source}: every label is unknown",
    )
    was_finished = bool(stopped) and work == folder and (folder / "metrics.json").exists() and is_model_folder(folder)
    if was_finished:
        check_same_results(folder, architecture, described(data))
    typed = {override.partition("=")[0].lstrip("+") for override in overrides or ()}
    typed |= {"callbacks"} if as_list(callbacks) else set()
    writes = is_main_process() and not was_finished
    given = {"data": described(data), "seed": seed, "init": init and _name(init)}
    given |= {} if keep_labels is None else {"keep_labels": keep_labels}
    unfinished_replacement = folder / REPLACEMENT if overwrite else None
    recorder = Recorder(work, given, overrides, own_trackers, unfinished_replacement)

    with ExitStack() as stack:
        if is_main_process():
            stack.enter_context(folders.exclusive(folder))
        if writes:
            stack.enter_context(recorder.recording(folder.resolve().name, resume))
        monitor = RunListeners([*[recorder] * writes, monitor or RunListener(), *[own_callbacks] * (not was_finished)])
        monitor.planned(splits, architecture, work)
        try:
            options: dict[str, Any] = {"start": start, "extra_members": extra_members, "typed": typed}
            options |= {"preset": preset, "members": members}
            options["budget"] = replace(budget, later_rows=len(splits.test or ()))
            fitted = fit(splits.train, splits.val, architecture, settings, seed, monitor, work, resume, **options)
        except Interrupted as stop:
            raise Interrupted(stop.signal_number, folder) from None
        splits, reading = replace(splits, val=fitted.val), sources.for_model(splits)
        reading = start.reading(reading, splits.train.truth) if start else reading
        fitted = replace(fitted, model=(model := replace(fitted.model, reading=reading, folder=folder / "model")))
        if writes:
            with folders.publishing(work, work != folder) as draft:
                model.save(draft / "model")
                records.write(draft, fitted, splits)
        evaluations = evaluate_run(fitted, splits)
        if writes:
            recorder.conclude(model, evaluations, held_out_rows(fitted, splits.train))
            with folders.publishing(work, work != folder) as draft:
                write_run_results(draft, model, evaluations, fitted, splits)
        if writes and work != folder:
            if not (work / folders.MEMBER_CHECKPOINTS).exists():
                remove(folder / folders.MEMBER_CHECKPOINTS)
            folders.publish(work, folder, True, folders.RESULTS)
    return Run(folder, model, evaluations, was_finished, fitted.leaderboard)


def _name(init: Model | str | Path) -> str:
    return f"the model {init.id}" if isinstance(init, Model) else str(init)


def _warm_start(
    init: Model | str | Path, trust: Trust, out: Path, data: Mapping[str, Any], keep_labels: bool | None
) -> WarmStart:
    require(data.get("train"), "init= needs the new data, as data.train=")
    model = copy.deepcopy(init.on_cpu()) if isinstance(init, Model) else load(init, "cpu", trust)
    require(
        records.run_folder(model) != out.resolve(), f"out={out}: holds the init model, which training would replace"
    )
    carried = {"neural", LABEL_TREE}
    advice = f"it has only {listing(model.members)}, and members=[neural] trains one"
    require(
        carried & set(model.members), f"init={_name(init)}: has no neural member or label tree to go on from; {advice}"
    )
    others = [name for name, own in model.blend.recipes.items() if name not in carried and not own.is_plain]
    if others and not keep_labels:
        log.info(
            f"these members of the init model are not carried over, but preset=best trains them anew: {listing(others)}"
        )
    labels = model.reading.labels
    if not data.get("labels") and isinstance(labels, list) and not all("*" in name for name in labels):
        log.info("the label columns are those of the init model; to add one, name those of this file with data.labels=")
    return WarmStart(records.with_learned_rows(model), keep_labels)


def _demo(data: Mapping[str, Any], choices: dict[str, Any], folder: Path) -> tuple[dict[str, Any], dict[str, Any]]:
    """Write the demo's files, and return the data settings and choices that train on them."""
    given = [key for key in ("val", "test", "text", "image", "features", "labels", "root", "answers") if data.get(key)]
    require(not given, f"data.{given and given[0]} is set, but data.train is not; name the training file")
    if is_main_process():
        write_demo(folder / "demo")
        record(folder / "demo")
    from_all(None)  # The other processes wait for the files.
    encoder = choices.get("encoder") or {}
    if (
        isinstance(encoder, Mapping)
        and not encoder.get("_target_")
        and not encoder.keys() & {"name", "frozen", "pretrained"}
    ):
        encoder = {"augment": [], **encoder, "_target_": "cnn"}
    files = {split: str(folder / "demo" / f"{split}.csv") for split in ROWS}
    return {**data, **files, "image": "image"}, choices | {"encoder": encoder}
