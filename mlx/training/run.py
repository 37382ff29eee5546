"""What `mlx train` does: from files to a run's folder."""

import json
import logging
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import ExitStack, closing
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import yaml

from mlx.architecture import Architecture
from mlx.components import Choice
from mlx.datasets.demo import ROWS, write_demo
from mlx.datasets.files import existing
from mlx.datasets.leaks import warn_of_copies_after_training
from mlx.datasets.sources import Sources
from mlx.errors import require
from mlx.evaluation import Evaluation
from mlx.hardware import pick_device
from mlx.members import cluster
from mlx.members.monitor import Monitor, Monitors
from mlx.members.neural.checkpoints import FILE_NAME, Interrupted, StoppedRun, check_all_have_the_same
from mlx.members.settings import ResolvedSettings, Settings
from mlx.model import Model, load, model_folder
from mlx.ownership import REPLACEMENT, is_ours, resumed_folder, stored_config
from mlx.processes import from_all, is_main_process, together
from mlx.storage import naming_failures, remove, replacing
from mlx.training import folders, records
from mlx.training.fit import fit
from mlx.training.results import evaluate_run, write_run_results
from mlx.training.warm_start import WarmStart

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Run:
    """A folder of results, with the model and its evaluation on each split.

    Attributes:
        was_finished: `resume` found the run complete, so nothing was written.
    """

    folder: Path
    model: Model
    evaluations: dict[str, Evaluation]
    was_finished: bool = False

    @property
    def metrics(self) -> dict[str, dict[str, Any]]:
        """The figures by split, as in metrics.json."""
        return {split: evaluation.metrics for split, evaluation in self.evaluations.items()}


def train(
    data: Mapping[str, Any],
    out: str | Path | None = None,
    *,
    settings: Settings | None = None,
    seed: int = 0,
    init: str | Path | None = None,
    trust: Iterable[type | str] = (),
    resume: bool = False,
    overwrite: bool = False,
    monitor: Monitor | None = None,
    overrides: Sequence[str] = (),
    **choices: Choice | None,
) -> Run:
    """Read the data, fit a model, and write the run's folder.

    Example:
        run = train({"train": "posts.csv", "text": ["title", "body"], "labels": "tags"}, "runs/posts", head="cocoa")

    Args:
        data: The `data.*` settings by name. Without "train", the run is the demo.
        out: The run's folder; by default a new one under runs/.
        settings: The `trainer.*` settings.
        init, trust: A saved model to fine-tune, and the classes of your own that it may import.
        resume, overwrite: Go on with the run in `out`, or replace it.
        overrides: The command line to record in config.yaml, which `mlx train resume=true` repeats.
        choices: `encoder`, `head`, `loss`, `decision`, `text_encoder` and so on; see `Architecture.choose`.

    Raises:
        Interrupted: Ctrl-C or SIGTERM stopped it, after a checkpoint was written.
    """
    from mlx.training.tensorboard import TensorBoard

    settings, data = settings or Settings(), json.loads(json.dumps(dict(data), default=str))  # Paths become text.
    cluster.join(pick_device(settings.device))
    folder = from_all(folders.output_folder(out))[0]
    work = _working_folder(folder, out is not None, resume, overwrite, bool(data.get("train")))
    start = _warm_start(init, trust, folder, data) if init else None
    if not data.get("train"):
        data, choices = _demo(data, choices, folder)
    sources = Sources.of(data, start.model.reading if start else None)
    if resume and (stopped := StoppedRun.in_folder(work)) and stopped.is_from_release_0_1:
        sources = sources.as_in_release_0_1()
    with together():
        splits = sources.splits(seed, start.model.schema if start else None)
    architecture = Architecture.choose(splits.train.inputs.kinds, **(start.choices(choices) if start else choices))
    require(
        not splits.test or splits.test.truth.known_counts.any(),
        f"{splits.test and splits.test.source}: every label is unknown",
    )
    for dataset in (splits.val, splits.test):
        if start and dataset:
            start.warn_if_learned(dataset)
    was_finished = resume and work == folder and is_ours(folder / "metrics.json")
    if was_finished:
        _check_same_results(folder, architecture, data)
    typed = {override.partition("=")[0].lstrip("+") for override in overrides}
    writes = is_main_process() and not was_finished

    def config(chosen: ResolvedSettings) -> dict[str, Any]:
        parts = {
            setting: {"_target_": own.name, **own.plain_options()} for setting, own in architecture.components.items()
        }
        given = {key: own for key, own in data.items() if own is not None and key != "benchmark"}
        return {
            "data": given,
            "loss": None,
            **parts,
            "trainer": asdict(chosen),
            "seed": seed,
            "init": init and str(init),
        }

    def write_config(chosen: ResolvedSettings) -> None:
        if overwrite:  # An earlier replacement that was never finished.
            remove(folder / REPLACEMENT)
        with replacing(work / "config.yaml") as draft:
            complete = config(chosen) | {"overrides": list(overrides)}
            draft.write_text(yaml.safe_dump(complete, allow_unicode=True, sort_keys=False), encoding="utf-8")

    with ExitStack() as stack:
        if is_main_process():
            stack.enter_context(folders.exclusive(folder))
        board = stack.enter_context(closing(TensorBoard(work / "tensorboard")))
        monitor = Monitors([*([_OnStart(write_config), board] if writes else []), monitor or Monitor()])
        monitor.planned(splits, architecture, work)
        try:
            fitted = fit(
                splits.train, splits.val, architecture, settings, seed, monitor, work, resume, start=start, typed=typed
            )
        except Interrupted as stop:
            raise Interrupted(stop.signal_number, folder) from None
        model = replace(fitted.model, reading=sources.for_model())
        if writes:
            model.save(work / "model")
        with together():
            warn_of_copies_after_training(splits.train, fitted.fold_of_row, list(splits.named().values())[1:])
        if writes:
            records.write(work, fitted, splits, start.passed_on(model.folds) if start else None)
        evaluations = evaluate_run(model, fitted, splits)
        if writes:
            with naming_failures(board.folder):
                board.conclude(model, config(fitted.settings), evaluations)
            board.close()
            write_run_results(work, model, evaluations, fitted, splits)
        if writes and work != folder:
            folders.publish(work, folder, folders.RESULTS)
    return Run(folder, model, evaluations, was_finished)


class _OnStart(Monitor):
    def __init__(self, action: Callable[[ResolvedSettings], None]) -> None:
        self.action = action

    def started(self, settings: ResolvedSettings, steps_per_epoch: int, first_step: int) -> None:
        self.action(settings)


def _working_folder(folder: Path, is_named: bool, resume: bool, overwrite: bool, has_data: bool) -> Path:
    """Check that the run may use `folder`, and return where it works: there, or beside the run that it will replace."""
    require(not (resume and overwrite), "give resume=true or overwrite=true, not both")
    require(is_named or not resume, "resume=true needs the folder of the run, as out=")
    if resume:
        check_all_have_the_same(resumed_folder(folder))
    if folder.exists() and is_main_process():
        with folders.exclusive(folder):
            pass
    folders.refuse_clashes(
        folder, ["config.yaml", FILE_NAME, "model", *folders.RECORDS, *folders.RESULTS, *["demo"] * (not has_data)]
    )
    if resume and (resumed_folder(folder) / FILE_NAME).exists():
        return resumed_folder(folder)
    folders.refuse_finished(folder, overwrite)
    advice = "say resume=true to go on with it, or overwrite=true"
    require(overwrite or not (folder / FILE_NAME).exists(), f"{folder}: holds an unfinished run; {advice}")
    folders.refuse_model(folder, overwrite)
    if resume:
        require(has_data or stored_config(existing(folder)), f"{folder}: holds no run to resume")
        log.warning(f"{folder}: has no checkpoint, so the run starts from the beginning")
    has_run = any((folder / name).exists() for name in ("config.yaml", FILE_NAME, "metrics.json", "model/model.json"))
    return from_all(folder / REPLACEMENT if overwrite and has_run else folder)[0]


def _check_same_results(folder: Path, architecture: Architecture, data: Mapping[str, Any]) -> None:
    """A finished run is not written again, so it must not print figures for a rule or a test file that it lacks."""
    saved = json.loads((model_folder(folder) / "model.json").read_bytes())["architecture"]["decision"]
    decision = json.loads(json.dumps(architecture.decision.saved()))
    is_same = saved["name"] == decision["name"] and saved["options"].items() <= decision["options"].items()
    advice = f"for another rule, run mlx calibrate model={folder} decision=..."
    require(is_same, f"{folder}: has finished with decision={saved['name']} and its options; {advice}")
    stored = stored_config(folder).get("data", {})
    is_same = all(str(data.get(key)) == str(stored.get(key)) for key in ("test", "test_labels"))
    require(
        is_same, f"{folder}: has finished; to measure it on another file, run mlx evaluate model={folder} data.test=..."
    )


def _warm_start(init: str | Path, trust: Iterable[type | str], out: Path, data: Mapping[str, Any]) -> WarmStart:
    require(data.get("train"), "init= needs the new data, as data.train=")
    run_folder = model_folder(init).resolve().parent
    require(run_folder != out.resolve(), f"out={out}: holds the init model, which training would replace")
    model = load(init, "cpu", trust)
    labels = model.reading.labels
    if not data.get("labels") and isinstance(labels, list) and not all("*" in name for name in labels):
        log.info("the label columns are those of the init model; to add one, name them all with data.labels=")
    return WarmStart.of(model, run_folder)


def _demo(data: Mapping[str, Any], choices: dict[str, Any], folder: Path) -> tuple[dict[str, Any], dict[str, Any]]:
    """Write the demo's files, and return the data settings and choices that train on them."""
    given = [key for key in ("val", "test", "text", "image", "features", "labels", "root", "answers") if data.get(key)]
    require(not given, f"data.{given and given[0]} is set, but data.train is not; name the training file")
    if is_main_process():
        write_demo(folder / "demo")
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
