"""Tables of what was read and of how a model did."""

import math
from typing import TYPE_CHECKING, Any

import numpy as np

from mlx.cli import console
from mlx.datasets import Dataset
from mlx.datasets.statistics import FEW_POSITIVES, Statistics, describe
from mlx.errors import listing

if TYPE_CHECKING:
    from mlx.evaluation import Evaluation
    from mlx.model import Model

_HEADLINE = ["macro_f1", "micro_f1", "example_f1", "subset_accuracy", "hamming_loss", "map", "macro_auc", "lrap"]
_HEADLINE += ["ranking_loss", "coverage", "one_error", "p@1", "brier", "calibration_error"]
_HEADLINE += ["kl", "chebyshev", "clark", "canberra", "cosine", "intersection"]
_LABELS_SHOWN = 12


def figure(value: Any, digits: int = 3) -> str:
    return "-" if math.isnan(value) else f"{value:.{digits}f}"


def show_data(datasets: dict[str, Dataset]) -> None:
    for split, dataset in datasets.items():
        console.say(f"{split}: {dataset.source}")
    train = datasets["train"]
    for role, names in (train.roles or train.inputs.column_roles(train.source)).items():
        if names:
            console.say(f"  {role}: {listing(names, most=8 if len(names) > 30 else 30)}")
    statistics = {split: describe(dataset.truth) for split, dataset in datasets.items()}
    columns = [_described(found) for found in statistics.values()]
    console.table(["", *datasets], ([name, *(column[name] for column in columns)] for name in columns[0]))
    console.say()
    if names := statistics["train"].no_positives:
        console.say(f"No positive in train, so these cannot be learned: {listing(names)}")
    if names := statistics["train"].few_positives:
        console.say(f"Fewer than {FEW_POSITIVES} positives in train: {listing(names)}")


def _described(found: Statistics) -> dict[str, str]:
    ratios = found.imbalance
    return {
        "rows": f"{found.rows:,}",
        "labels": f"{found.labels:,}",
        "cardinality (labels a row)": f"{found.cardinality:.3f}",
        "density": f"{found.density:.3g}",
        "distinct label sets": f"{found.distinct_sets:,}",
        "rows without a label": f"{found.rows_without_labels:,}",
        "unknown cells": f"{found.unknown_share:.1%}",
        "imbalance ratio, mean": f"{ratios.mean():,.1f}" if len(ratios) else "-",
        "imbalance ratio, range": f"{ratios.min():,.1f} to {ratios.max():,.1f}" if len(ratios) else "-",
        "labels without a positive": f"{len(found.no_positives):,}",
        f"labels with under {FEW_POSITIVES}": f"{len(found.few_positives):,}",
    }


def show_results(evaluations: dict[str, "Evaluation"]) -> None:
    from mlx.evaluation import FITTED_MARK, warn_of_odd_decisions

    split, last = list(evaluations.items())[-1]
    table, order = last.per_label, np.argsort(-last.per_label["support"], kind="stable")
    measures = ["threshold", "precision", "recall", "f1", "ap"]
    rows = [
        [table["label"][j], f"{table['support'][j]:,}", *(figure(table[m][j]) for m in measures)]
        for j in order[:_LABELS_SHOWN]
    ]
    console.table([f"label ({split})", "support", *measures], rows)
    if len(order) > _LABELS_SHOWN:
        console.say(f"... and {len(order) - _LABELS_SHOWN:,} rarer labels, in per_label_{split}.csv", "dim")

    def cell(metrics: dict[str, Any], name: str) -> str:
        before = metrics.get(f"{name}_uncalibrated")
        return figure(metrics[name], 4) if before is None else f"{figure(before, 4)} -> {figure(metrics[name], 4)}"

    figures = {split + "*" * found.metrics[FITTED_MARK]: found.metrics for split, found in evaluations.items()}
    console.table(
        ["", *figures],
        ([name, *(cell(metrics, name) for metrics in figures.values())] for name in _HEADLINE if name in last.metrics),
    )
    console.say("-> is before and after calibration.", "dim")
    if any(name.endswith("*") for name in figures):
        console.say("* The calibration and the rule were fitted on these rows, so their figures are optimistic.", "dim")
    for name, found in evaluations.items():
        skipped = [found.metrics[f"{metric}_skipped_labels"] for metric in ("map", "macro_auc")]
        if any(skipped):
            console.say(
                f"On {name}, map skips {skipped[0]} and macro_auc {skipped[1]} labels that lack a class.", "dim"
            )
    warn_of_odd_decisions(last, split)


def show_model(model: "Model") -> None:
    """Print what the model is made of, where there is more to it than one member and one input."""
    if model.importance:
        ranked = sorted(model.importance.items(), key=lambda pair: -pair[1])
        console.table(
            ["input", "held-out map lost when it is shuffled"], ([name, figure(loss)] for name, loss in ranked)
        )
    if len(model.members) > 1:
        console.say()
        shares = listing(f"{name} {share:.0%}" for name, share in model.members.items())
        console.say(f"The scores blend these members: {shares}.")
