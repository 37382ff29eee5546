"""What `mlx train` does: from files to a run's folder."""

import logging
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import yaml

from mlx.architecture import Architecture
from mlx.components import Choice
from mlx.datasets.demo import ROWS, write_demo
from mlx.datasets.sources import Sources
from mlx.errors import require
from mlx.evaluation import Evaluation
from mlx.hardware import pick_device
from mlx.members import cluster
from mlx.members.monitor import Monitor, Monitors
from mlx.members.neural.checkpoints import FILE_NAME
from mlx.members.settings import ResolvedSettings, Settings
from mlx.model import Model, load, model_folder
from mlx.storage import replacing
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

    settings = settings or Settings()
    cluster.join(pick_device(settings.device))
    folder = cluster.from_all(folders.output_folder(out))[0]
    _check_folder(folder, out is not None, resume, overwrite)
    start = _warm_start(init, trust, folder, data) if init else None
    if not data.get("train"):
        data, choices = _demo(data, choices, folder)
    sources = Sources.of(data, start.model.reading if start else None)
    splits = sources.splits(seed, start.model.schema if start else None)
    architecture = Architecture.choose(splits.train.inputs.kinds, **(start.choices(choices) if start else choices))
    require(not splits.test or splits.test.truth.known_counts.any(), f"{sources.paths['test']}: every label is unknown")
    for dataset in filter(None, (splits.val, splits.test)) if start else ():
        start.warn_if_learned(dataset)  # type: ignore[union-attr]
    was_finished = resume and (folder / "metrics.json").exists()
    writes = cluster.is_main_process() and not was_finished

    def config(chosen: ResolvedSettings) -> dict[str, Any]:
        parts = {setting: {"_target_": own.name, **own.options} for setting, own in architecture.components.items()}
        given = {
            key: str(own) if isinstance(own, Path) else own
            for key, own in data.items()
            if own is not None and key != "benchmark"
        }
        return {
            "data": given,
            "loss": None,
            **parts,
            "trainer": asdict(chosen),
            "seed": seed,
            "init": init and str(init),
        }

    def write_config(chosen: ResolvedSettings) -> None:
        with replacing(folder / "config.yaml") as draft:
            complete = config(chosen) | {"overrides": list(overrides)}
            draft.write_text(yaml.safe_dump(complete, allow_unicode=True, sort_keys=False), encoding="utf-8")
        if overwrite:  # Only now, so that a run which cannot even start destroys nothing.
            folders.clear(folder, (*folders.RESULTS, FILE_NAME, "tensorboard"))

    with ExitStack() as stack:
        board = TensorBoard(folder / "tensorboard")
        stack.callback(board.close)
        if cluster.is_main_process():
            stack.enter_context(folders.exclusive(folder))
        monitor = Monitors([*([_OnStart(write_config), board] if writes else []), monitor or Monitor()])
        monitor.planned(splits, architecture, folder)
        fitted = fit(splits.train, splits.val, architecture, settings, seed, monitor, folder, resume, start=start)
        model = replace(fitted.model, reading=sources.for_model())
        if writes:
            model.save(folder / "model")
            records.write(folder, fitted, splits, start.passed_on(model.folds) if start else None)
        evaluations = evaluate_run(model, fitted, splits)
        if writes:
            board.conclude(model, config(fitted.settings), evaluations)
            write_run_results(folder, model, evaluations, fitted, splits)
    return Run(folder, model, evaluations, was_finished)


class _OnStart(Monitor):
    def __init__(self, action: Callable[[ResolvedSettings], None]) -> None:
        self.action = action

    def started(self, settings: ResolvedSettings, steps_per_epoch: int, first_step: int) -> None:
        self.action(settings)


def _check_folder(folder: Path, is_named: bool, resume: bool, overwrite: bool) -> None:
    require(not (resume and overwrite), "give resume=true or overwrite=true, not both")
    require(is_named or not resume, "resume=true needs the folder of the run, as out=")
    if folder.exists() and cluster.is_main_process():
        with folders.exclusive(folder):
            pass
    has_checkpoint = (folder / FILE_NAME).exists()
    if not (resume and has_checkpoint):
        folders.refuse_finished(folder, overwrite)
        advice = "say resume=true to go on with it, or overwrite=true"
        require(overwrite or not has_checkpoint, f"{folder}: holds an unfinished run; {advice}")
        folders.refuse_model(folder, overwrite)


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
    if cluster.is_main_process():
        write_demo(folder / "demo")
    cluster.from_all(None)  # The other processes wait for the files.
    encoder = choices.get("encoder") or {}
    if (
        isinstance(encoder, Mapping)
        and not encoder.get("_target_")
        and not encoder.keys() & {"name", "frozen", "pretrained"}
    ):
        encoder = {"augment": [], **encoder, "_target_": "cnn"}
    files = {split: str(folder / "demo" / f"{split}.csv") for split in ROWS}
    return {**data, **files, "image": "image"}, choices | {"encoder": encoder}
