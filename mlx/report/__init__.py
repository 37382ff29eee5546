"""report.html: where a model is right and wrong, as one file that needs no network."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from mlx.base.meanings import MEANINGS
from mlx.datasets import Inputs
from mlx.evaluation import FITTED_MARK, Evaluation, review_curve
from mlx.metrics.sets import share
from mlx.model import Model
from mlx.report.changes import changed_rows
from mlx.report.explanations import for_report
from mlx.report.findings import THRESHOLDS, Findings
from mlx.report.structure import label_structure
from mlx.report.templates import write_page

MOST_LABELS = 5_000
LABELS_WITH_CURVES = 200
_NAMES_IN_A_ROW = 8


def write_report(
    path: Path, model: Model, split: str, evaluation: Evaluation, ids: Sequence[object], inputs: Inputs | None = None
) -> None:
    """`ids` and `inputs` are those of all the rows, of which the evaluation's own may be only some."""
    changes = changed_rows(evaluation.change, ids, inputs) if evaluation.change else {}
    if evaluation.rows is not None:
        ids, inputs = [ids[row] for row in evaluation.rows], inputs and inputs[evaluation.rows]
    findings, table, labels = Findings(evaluation), evaluation.per_label, evaluation.per_label["label"]
    order = np.argsort(-table["support"], kind="stable")[:MOST_LABELS]
    curves = findings.f1_curves()
    drawn = curves["labels"][order[:LABELS_WITH_CURVES]]
    cells, probabilities, truths, _ = evaluation.reliability.sums

    outcomes = {row: list(map(list, findings.outcomes(row))) for row in findings.worst_rows().tolist()}
    mistaken = {
        row: at_fault
        for row, (missed, wrong, _) in outcomes.items()
        if (at_fault := [label for label, _ in [*wrong, *missed] if label < len(model.schema.labels)])
    }
    explained = {} if inputs is None else for_report(model, inputs, mistaken)

    def mistake(row: int) -> dict[str, Any]:
        missed, wrong, right = (
            [(labels[label], probability) for label, probability in found] for found in outcomes[row]
        )
        shown = {"id": ids[row], "missed": missed, "wrong": wrong, "right": right, "explained": explained.get(row)}
        return shown if inputs is None else shown | inputs.preview(row)

    unused = () if model.blend.main_network else ("head", "loss")
    write_page(
        path,
        "page.html",
        split=split,
        change=evaluation.change,
        changed_rows=changes,
        segments=evaluation.segments,
        parts={setting: part.title for setting, part in model.architecture.components.items() if setting not in unused},
        members=model.members,
        importance=sorted(model.importance.items(), key=lambda pair: -pair[1]),
        metrics=evaluation.metrics,
        meanings=MEANINGS,
        has_learned_rows=evaluation.metrics[FITTED_MARK],
        other_labels=evaluation.other_labels,
        is_shortlisted=model.shortlists,
        headline=findings.headline(),
        label_count=len(labels),
        labels=[{name: column[label] for name, column in table.items()} for label in order],
        shared_curves={name: list(zip(THRESHOLDS, curves[name], strict=True)) for name in ("macro_f1", "micro_f1")},
        label_curves={"thresholds": THRESHOLDS.round(3).tolist(), "f1": drawn.round(3).tolist()},
        reliability=np.column_stack([share(probabilities, cells), share(truths, cells), cells])[cells > 0],
        confusions=[(labels[one], labels[other], rows, misses) for one, other, rows, misses in findings.confusions()],
        mistakes=[mistake(row) for row in outcomes],
        names_in_a_row=_NAMES_IN_A_ROW,
        unseen=[labels[label] for label in model.support.unseen],
        goals=[goal.sentence(split) for goal in evaluation.goals],
        review_curve=review_curve(model, evaluation),
        **label_structure(model.label_space, evaluation),
    )
