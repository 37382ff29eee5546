"""`mlx distill`: a small model that learns a large one's scores."""

import logging
import time
from collections.abc import Mapping
from contextlib import ExitStack, closing
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import pandas as pd

from mlx.base.components import Choice, Trust
from mlx.base.errors import require
from mlx.base.hardware import pick_device
from mlx.base.storage import write_json
from mlx.datasets import Dataset, Inputs, Splits, read
from mlx.datasets.pools import joined, without_rows_of
from mlx.datasets.sources import Sources, described, plain_settings
from mlx.display import summaries
from mlx.display.progress import StudentDisplay
from mlx.evaluation import Evaluation, by_split, leading, measure, score
from mlx.members import torchrun
from mlx.model import Model, as_model
from mlx.model.relabelling import relabelled
from mlx.runs import folders, records
from mlx.runs.recorder import Recorder
from mlx.runs.run import Run
from mlx.tasks.arguments import AnyModel, sorted_settings, sources_for
from mlx.tasks.results import write_results
from mlx.tasks.running import running
from mlx.training.distillation import distilled
from mlx.training.held_out_rows import unlearned_rows
from mlx.training.options import Options
from mlx.training.workspace import Workspace

log = logging.getLogger(__name__)

_ROWS_TIMED, _MEASURES = 256, ("map", "macro_f1", "micro_f1")
_FIXED_SETTINGS = {"folds", "val_size", "monitor", "shortlist", "checkpoint_minutes"}


def distill(
    model: AnyModel,
    pool: Any = None,
    *,
    encoder: Choice | None = None,
    max_mb: float | None = None,
    out: str | Path | None = None,
    seed: int = 0,
    overwrite: bool = False,
    trust: Trust = (),
    progress: bool = True,
    **settings: Any,
) -> Run:
    """Train a small model on a saved model's scores, as `mlx distill` does.

    Args:
        model: The teacher: a `Model`, a `Run`, or the folder of either.
        pool: Rows for it to score, in any form that `mlx.train` takes. They need no labels, and more are better.
        encoder: The student's encoder. By default it is "static" for texts, "timm" for images and "mlp" for tables.
        max_mb: The most megabytes that the saved student may take.
        out: The student's folder. By default it is a new one under runs/.
        seed: Fixes the first weights, the order of the rows, and the rows that are made up.
        overwrite: Replace the results in `out`.
        trust: Your own classes that a saved model uses; see `mlx.load`.
        progress: Print the progress and the comparison.
        settings: Any `trainer.*` or `data.*` setting by its last name. The rows of `train=` join the pool, and both
            models are measured on the labelled rows of `val=` and `test=`.

    Returns:
        A `Run`, with the student as its `model`, and teacher and student side by side in its `comparison`.

    Example:
        student = mlx.distill("runs/best", "posts.jsonl", test="test.jsonl", max_mb=15).model
    """
    data, trainer, encoders = sorted_settings(distill, {"pool": pool} | settings)
    options = Options(encoders | {"encoder": encoder}, trainer, seed=seed)
    with running(progress):
        run = distill_files(as_model(model, trust=trust), data, options, max_mb, out, overwrite, progress)
        if progress:
            summaries.show_student(run)
    return run


def distill_files(
    teacher: Model,
    data: Mapping[str, Any],
    options: Options,
    max_mb: float | None,
    out: str | Path | None,
    overwrite: bool,
    progress: bool = True,
) -> Run:
    require(max_mb is None or (isinstance(max_mb, int | float) and max_mb > 0), "max_mb must be a positive number")
    for name in sorted(_FIXED_SETTINGS & options.trainer.keys()):
        log.warning(f"trainer.{name} has no effect, since a student is one model that is judged by its teacher")
    started, sources, folder = time.monotonic(), sources_for(teacher, data), folders.output_folder(out)
    require(records.run_folder(teacher) != folder.resolve(), f"out={out}: holds the teacher, which would be replaced")
    folders.refuse_finished(folder, overwrite)
    folders.refuse_model(folder, overwrite)
    written = ["model", "config.yaml", "plan.json", folders.COMPARISON, *folders.RESULTS]
    folders.refuse_clashes(folder, written, overwrite, sources.protected_files())
    earlier_labels = teacher.label_space
    teacher = relabelled(records.with_learned_rows(teacher), sources.options.label_map)
    pool, labelled = _rows(teacher, sources)
    sources.check_label_names(labelled.values(), earlier_labels)
    torchrun.join(pick_device(options.settings.device))
    given = {"data": described(plain_settings(data)), "seed": options.seed, "teacher": teacher.id}
    with (
        folders.exclusive(folder),
        folders.publishing(folder, overwrite, (*folders.RESULTS, *folders.RECORDS)) as draft,
    ):
        with ExitStack() as stack:
            stack.enter_context((recorder := Recorder(draft, given, None, [], None)).recording(folder.name, False))
            listeners = [recorder, stack.enter_context(closing(StudentDisplay(draft)))] if progress else [recorder]
            done = distilled(teacher, pool, options, max_mb, Workspace(listeners, started=started))
        student = _with_goals_kept(done.model, labelled.get("val"))
        student.save(draft / "model")
        size = _megabytes(draft / "model")
        require(not max_mb or size <= max_mb, f"the student takes {size:.1f} MB, past max_mb={max_mb}; try encoder=")
        write_json(draft / "plan.json", done.plan.described())
        sides = {
            "teacher": _Side.of(teacher, labelled, pool.inputs),
            "student": _Side.of(student, labelled, pool.inputs),
        }
        comparison = pd.DataFrame({name: side.figures for name, side in sides.items()})
        comparison.loc["agreement with the teacher (F1)", "student"] = done.agreement
        write_json(draft / folders.COMPARISON, {name: column.dropna().to_dict() for name, column in comparison.items()})
        evaluations, last = sides["student"].evaluations, [pool, *labelled.values()][-1]
        write_results(draft, student, evaluations, last.ids.tolist(), last.inputs)
    return Run(folder, replace(student, folder=folder / "model"), evaluations, comparison=comparison)


def _rows(teacher: Model, sources: Sources) -> tuple[Dataset, dict[str, Dataset]]:
    """The rows to learn from, without any that the models are measured on, and the latter by split."""
    schema, in_column = teacher.schema, bool(sources.options.split and sources.paths["train"])
    parts = [read(path, sources.options, "input", schema) for path in sources.pools]
    if sources.paths["train"]:
        parts.append(sources.read("train", "train" if in_column else "input", schema))
    require(parts, "name the rows to learn from with data.pool=, and the training rows with data.train=")
    labelled = {role: sources.read(role, role, schema) for role in ("val", "test") if sources.paths[role]}
    pool = joined(parts)
    left = without_rows_of(pool, Splits(pool[:0], labelled.get("val"), labelled.get("test")))
    require(left, f"{pool.source}: has no row beside those of data.val and data.test")
    return left or pool, labelled


def _with_goals_kept(student: Model, val: Dataset | None) -> Model:
    """A rule that promises a precision or a recall must be fitted on the student's own scores."""
    name = student.architecture.decision.name
    if not student.rule.goals(student.labels):
        return student
    if val is None:
        log.warning(f"decision={name} keeps the teacher's thresholds, so its goal may not hold; data.val= refits them")
        return student
    return student.with_rule(
        student.architecture.decision, score(student, unlearned_rows(val, student.learned_rows, "fit on"))
    )


def _megabytes(folder: Path) -> float:
    return sum(file.stat().st_size for file in folder.rglob("*") if file.is_file()) / 1e6


@dataclass(frozen=True)
class _Side:
    evaluations: dict[str, Evaluation]
    figures: dict[str, float]

    @classmethod
    def of(cls, model: Model, labelled: dict[str, Dataset], inputs: Inputs) -> "_Side":
        evaluations = {
            name: found
            for role, rows in labelled.items()
            for name, found in by_split(role, measure(model, rows)).items()
        }
        figures = {}
        if evaluations:
            split, shown = leading(evaluations)
            figures = {f"{name} on people's labels ({split})": shown.metrics[name] for name in _MEASURES}
        with TemporaryDirectory() as name:
            model.save(Path(name, "model"))
            figures["megabytes"] = _megabytes(Path(name, "model"))
        sample = inputs[:: len(inputs) // _ROWS_TIMED + 1]
        model.prediction(sample[:2])
        started = time.perf_counter()
        model.prediction(sample)
        return cls(evaluations, figures | {"milliseconds a row": 1000 * (time.perf_counter() - started) / len(sample)})
