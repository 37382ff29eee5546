"""`mlx evaluate`: measuring a saved model on labelled rows."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from mlx.base.components import Trust
from mlx.base.errors import RequirementFailed
from mlx.base.errors import require as check
from mlx.datasets import Dataset, Inputs, LabelSpace, read
from mlx.datasets.labels.changes import LabelChanges
from mlx.datasets.sources import Sources
from mlx.evaluation import FITTED_MARK, Evaluation, by_split, measure, score
from mlx.evaluation import evaluate as evaluate_scores
from mlx.evaluation.changes import Pairing
from mlx.evaluation.gates import Verdict, requirements, verdicts
from mlx.evaluation.segments import rows_by_segment
from mlx.members.folds import labelled_rows
from mlx.model import Model, as_model
from mlx.model.relabelling import relabelled
from mlx.runs import folders, records
from mlx.runs.run import Run
from mlx.tasks.arguments import AnyModel, opened
from mlx.tasks.results import write_results

_OF_INPUTS = ("text", "image", "series", "custom_inputs")


def evaluate(
    model: AnyModel,
    data: Any,
    *,
    baseline: AnyModel | None = None,
    by: str | None = None,
    require: Mapping[str, float] | None = None,
    out: str | Path | None = None,
    overwrite: bool = False,
    trust: Trust = (),
    **settings: Any,
) -> Evaluation:
    """Measure a model on labelled rows, as `mlx evaluate` does.

    Args:
        model: A `Model`, a `Run`, or the folder of either.
        data: The rows, in any form that `mlx.train` takes. They are read as the training data was.
        baseline: An earlier model, to compare with on the same rows.
        by: A column, for the figures of each of its values, or of each period if it holds dates.
        require: The least that figures must reach, as in `{"micro_f1": 0.8, "difference.map": 0}`. For a loss it is
            the most. A difference passes only if its whole interval does.
        out: A folder for metrics.json and the report. By default nothing is written.
        overwrite: Replace the results in `out`.
        trust: Your own classes that a saved model uses; see `mlx.load`.
        settings: Any `data.*` setting by its last name, such as `labels="tags"`, for data that differs.

    Returns:
        An `Evaluation`, with the `metrics`, their `intervals` and a frame `by_label`, and any `change` and
        `segments`. If the model has learned some of the rows, its `unseen` is the evaluation of the others.

    Raises:
        MlxError: A requirement is not met. Any results are written first.

    Example:
        result = mlx.evaluate(run.model, december)
        result.metrics["macro_f1"]
        result.by_label.sort_values("f1")
    """
    model, sources = opened(evaluate, model, trust, {"test": data} | settings)
    earlier, bounds = baseline and as_model(baseline, trust=trust), requirements(require, baseline is not None)
    if out:
        result = evaluate_files(model, sources, out, overwrite, earlier or None, by).evaluations["test"]
    else:
        result = _Judge(model, sources, earlier or None, by).result("test")[0]
    enforce(verdicts(result.unseen or result, bounds))
    return result


def enforce(found: list[Verdict]) -> None:
    if failed := [verdict.sentence for verdict in found if not verdict.is_met]:
        raise RequirementFailed(f"the model fails: {'; '.join(failed)}")


def evaluate_files(
    model: Model,
    sources: Sources,
    out: str | Path | None = None,
    overwrite: bool = False,
    baseline: Model | None = None,
    by: str | None = None,
) -> Run:
    """Measure a model on the "test" file, and on the "val" file if there is one, and write the results to `out`."""
    folder, paths = folders.output_folder(out), dict(sources.paths)
    folders.refuse_finished(folder, overwrite)
    folders.refuse_clashes(folder, set(folders.RESULTS) - {"members.csv"}, overwrite, sources.protected_files())
    if sources.is_benchmark and not paths["test"] and str(sources.path("train")).endswith(".mat"):
        sources = replace(sources, paths=paths | {"test": paths["train"]})
    evaluations: dict[str, Evaluation] = {}
    judge, roles = _Judge(model, sources, baseline, by), [role for role in ("val", "test") if sources.paths[role]]
    for role in roles or ["test"]:
        result, dataset = judge.result(role, is_last=role == (roles or ["test"])[-1])
        evaluations |= by_split(role, result)
    with folders.exclusive(folder), folders.publishing(folder, overwrite, folders.RESULTS) as draft:
        write_results(draft, judge.model, evaluations, dataset.ids.tolist(), dataset.inputs)
    return Run(folder, judge.model, evaluations)


class _Judge:
    """Both models get the present labels: those of `data.label_map`, and the baseline also the model's own."""

    def __init__(self, model: Model, sources: Sources, baseline: Model | None, by: str | None) -> None:
        self.names = [*model.labels, *model.label_space.former, *(baseline.labels if baseline else ())]
        self.model = relabelled(records.with_learned_rows(model), sources.options.label_map)
        changes = LabelChanges(self.model.label_space.former)
        self.baseline = baseline and relabelled(records.with_learned_rows(baseline), changes.successors)
        self.sources, self.by = sources, by

    def result(self, role: str, is_last: bool = True) -> tuple[Evaluation, Dataset]:
        model, sources = self.model, self.sources.segmented_by(self.by if is_last else None)
        dataset = sources.read(role, role, model.schema)
        whole = measure(model, dataset, scored := score(model, dataset))
        if not is_last:
            return whole, dataset
        sources.check_label_names([dataset], LabelSpace([*self.names, *whole.other_labels]))
        pairing = self.baseline and Pairing(model, self.baseline, dataset, scored, self._for_baseline(dataset, role))
        everything = np.arange(len(dataset))

        def segment(rows: np.ndarray) -> Evaluation:
            others = dataset.other_labels and dataset.other_labels[rows]
            found = evaluate_scores(model, scored[rows], whole.metrics[FITTED_MARK] and not whole.unseen, None, others)
            return replace(
                found, rows=rows, units=dataset.units[rows], change=pairing.change(rows) if pairing else None
            )

        more: dict[str, Any] = {"change": pairing.change(everything) if pairing else None}
        if dataset.segments is not None:
            measured = np.intersect1d(
                labelled_rows(dataset), everything if (unseen := (whole.unseen or whole).rows) is None else unseen
            )
            more["segments"] = {
                name: segment(rows) for name, rows in rows_by_segment(dataset.segments, measured).items()
            }
        return replace(whole, unseen=whole.unseen and replace(whole.unseen, **more), **more), dataset

    def _for_baseline(self, dataset: Dataset, role: str) -> Inputs:
        """It may take other columns than the model does."""
        assert self.baseline
        options, schema = self.sources.options, replace(self.baseline.schema, labels=self.model.label_space)
        own = {key: getattr(self.baseline.reading, key) for key in _OF_INPUTS if key not in options.explicit_keys}
        if schema == self.model.schema and replace(options, **own) == options:
            return dataset.inputs
        rows = read(
            self.sources.path(role), replace(options, **own), role, schema, self.sources.paths[f"{role}_labels"]
        )
        check(rows.ids.tolist() == dataset.ids.tolist(), f"{dataset.source}: the two models do not read the same rows")
        return rows.inputs
