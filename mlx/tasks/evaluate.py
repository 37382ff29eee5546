"""`mlx evaluate`: measuring a saved model on labelled rows."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from mlx.base.components import Trust
from mlx.datasets.sources import Sources
from mlx.evaluation import Evaluation, by_split, measure
from mlx.model import Model
from mlx.runs import folders, records
from mlx.runs.run import Run
from mlx.tasks.arguments import AnyModel, opened
from mlx.tasks.results import write_results


def evaluate(
    model: AnyModel,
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
    model, sources = opened(evaluate, model, trust, {"test": data} | settings)
    if out:
        return evaluate_files(model, sources, out, overwrite).evaluations["test"]
    return measure(records.with_learned_rows(model), sources.read("test", "test", model.schema))


def evaluate_files(model: Model, sources: Sources, out: str | Path | None = None, overwrite: bool = False) -> Run:
    """Measure a model on the "test" file, and on the "val" file if there is one, and write the results to `out`."""
    folder, paths, model = folders.output_folder(out), dict(sources.paths), records.with_learned_rows(model)
    folders.refuse_finished(folder, overwrite)
    folders.refuse_clashes(folder, set(folders.RESULTS) - {"members.csv"}, overwrite, sources.protected_files())
    if sources.is_benchmark and not paths["test"] and str(sources.path("train")).endswith(".mat"):
        sources = replace(sources, paths=paths | {"test": paths["train"]})
    evaluations: dict[str, Evaluation] = {}
    for role in [role for role in ("val", "test") if sources.paths[role]] or ["test"]:
        dataset = sources.read(role, role, model.schema)
        evaluations |= by_split(role, measure(model, dataset))
    with folders.exclusive(folder), folders.publishing(folder, overwrite, folders.RESULTS) as draft:
        write_results(draft, model, evaluations, dataset.ids.tolist(), dataset.inputs)
    return Run(folder, model, evaluations)
