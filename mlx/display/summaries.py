"""Tables of what was read and of how a model did."""

import math
import shlex
from typing import TYPE_CHECKING, Any

import numpy as np

from mlx.base.errors import MlxError, listing, override
from mlx.base.meanings import HEADLINE, described
from mlx.base.member_names import SELF_TAUGHT
from mlx.datasets import Dataset, Splits
from mlx.datasets.labels.statistics import FEW_POSITIVES, Statistics, describe
from mlx.datasets.modalities.base import shortened
from mlx.display import console

if TYPE_CHECKING:
    import pandas as pd

    from mlx.evaluation import Evaluation
    from mlx.model import Model
    from mlx.runs.run import Run
    from mlx.training.compare import Comparison

_LABELS_WITH_SAMPLES = 30


def figure(value: Any, digits: int = 3) -> str:
    return "-" if math.isnan(value) else f"{value:.{digits}f}"


def show_splits(splits: Splits) -> None:
    if len(splits.train):
        show_data(splits.named())
    else:
        console.say(f"No row has people's labels. The labels are {listing(splits.train.truth.names)}.")
    if splits.pool:
        console.say(f"pool: {len(splits.pool):,} further rows of {splits.pool.source}")


def show_samples(run: "Run", samples: "pd.DataFrame") -> None:
    from mlx.runs.folders import SAMPLES

    for label, share, surest in samples[:_LABELS_WITH_SAMPLES].itertuples():
        console.say()
        console.say(f"{label}, on {share:.1%} of the pool", "bold")
        for text in surest[:2]:
            console.say(f"  {shortened(' '.join(text.split()), 110)}")
    console.say()
    if not run.evaluations:
        console.say("Nothing has been checked against people's labels, so there are no figures.", "bold")
    console.say(f"Read {run.folder / SAMPLES}, and rewrite the description of any label whose rows are wrong.")
    console.say(
        f"To check and improve it: mlx suggest {override('model', run.folder)} data.input=POOL out=questions.csv"
    )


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
    unknown = {train.truth.names[label] for label in np.flatnonzero(train.truth.known_counts == 0)}
    if names := [name for name in statistics["train"].no_positives if name not in unknown]:
        console.say(f"No positive in train, so these cannot be learned: {listing(names)}")
    if unknown:
        console.say(f"Unknown in every row of train: {listing(sorted(unknown))}")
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
    from mlx.evaluation import LABELS_SHOWN, leading, warn_of_odd_decisions

    split, last = leading(evaluations)
    table, order = last.per_label, np.argsort(-last.per_label["support"], kind="stable")
    measures = ["threshold", "precision", "recall", "f1", "ap"]
    rows = [
        [table["label"][j], f"{table['support'][j]:,}", *(figure(table[m][j]) for m in measures)]
        for j in order[:LABELS_SHOWN]
    ]
    console.table([f"label ({split})", "support", *measures], rows)
    if len(order) > LABELS_SHOWN:
        console.say(f"... and {len(order) - LABELS_SHOWN:,} rarer labels, in per_label_{split}.csv", "dim")

    figures = {name: found.metrics for name, found in evaluations.items()}
    shown = [name for name in HEADLINE if name in last.metrics]
    rows = [[name, described(name), *(figure(of_split[name], 4) for of_split in figures.values())] for name in shown]
    console.table(["metric", "meaning (↓: lower is better)", *figures], rows, text_columns=2)
    if "level" in table:
        levels = range(1, table["level"].max() + 1)
        rows = [
            [
                f"{level}",
                f"{(table['level'] == level).sum():,}",
                *(figure(last.metrics[f"level_{level}_{name}"]) for name in ("micro_f1", "map")),
            ]
            for level in levels
        ]
        console.table([f"level ({split})", "labels", "micro_f1", "map"], rows)
    for goal in last.goals:
        console.say(goal.sentence(split))
    if last.other_labels:
        console.say(
            f"The model lacks these labels, so each of their rows counts as a miss: {listing(last.other_labels)}"
        )
    untrained = np.flatnonzero(~table.get("trained", np.ones(0, bool))[: len(order) - len(last.other_labels)])
    if names := [table["label"][label] for label in untrained]:
        console.say(
            f"These had no training row, so their probabilities and thresholds are unmeasured: {listing(names)}"
        )
    before = (
        f"{name} was {figure(last.metrics[f'{name}_uncalibrated'], 4)}" for name in ("brier", "calibration_error")
    )
    console.say(f"Before calibration, on {split}, {' and '.join(before)}.", "dim")
    for name, found in evaluations.items():
        skipped = [found.metrics[f"{metric}_skipped_labels"] for metric in ("map", "macro_auc")]
        if any(skipped):
            console.say(
                f"On {name}, map skips {skipped[0]} and macro_auc {skipped[1]} labels that lack a class.", "dim"
            )
    warn_of_odd_decisions(last, split)


def show_model(model: "Model", leaderboard: "pd.DataFrame | None" = None) -> None:
    """Print what the model is made of, where there is more to it than one member and one input."""
    if model.importance:
        ranked = sorted(model.importance.items(), key=lambda pair: -pair[1])
        console.table(
            ["input", "held-out map lost when it is shuffled"], ([name, figure(loss)] for name, loss in ranked)
        )
    if leaderboard is not None:
        show_leaderboard(leaderboard)
    elif len(model.members) > 1:
        console.say()
        shares = listing(f"{name} {share:.0%}" for name, share in model.members.items())
        console.say(f"The scores blend these members: {shares}.")


def show_leaderboard(board: "pd.DataFrame") -> None:
    header = ["member", "share", "held-out\nmap", "held-out\nlrap", "seconds\nto train", "ms to predict\na row"]
    fitted = board[board["train_seconds"].notna()]
    rows = (
        [name, f"{share:.0%}", figure(precision), figure(ranking), f"{seconds:,.1f}", f"{milliseconds:,.2f}"]
        for name, share, precision, ranking, seconds, milliseconds, _ in fitted.itertuples()
    )
    console.table(header, rows)
    for note, names in board[board["note"] != ""].groupby("note", sort=False).groups.items():
        console.say(f"{listing(list(names), 20)}: {note}.", "dim")


def show_run(run: "Run", in_python: bool = False) -> None:
    """Print a finished run's results, where it is saved, and how to use it next."""
    from mlx.runs.folders import REPORT

    if run.evaluations:
        show_results(run.evaluations)
    if run.samples is not None:
        show_samples(run, run.samples)
    show_model(run.model, run.leaderboard)
    console.say()
    saved, trust = run.folder / "model", run.model.trust
    console.say(f"The run had already finished: {run.folder}" if run.was_finished else f"Saved {saved}", "bold")
    if run.evaluations:
        console.say(f"To see where it is wrong, open {run.folder / REPORT}")
    # A class of a script or a notebook cannot be imported by its path, so it is passed itself.
    local = [name for name in trust if name.startswith("__main__.") or "<locals>" in name]
    if in_python:
        named = ", ".join(name.rpartition(".")[2] if name in local else repr(name) for name in trust)
        console.say(f"To load it: mlx.load({str(saved)!r}{f', trust=[{named}]' if trust else ''})")
    if not local:
        settings = shlex.join([f"model={saved}", *([f"trust=[{','.join(trust)}]"] if trust else [])])
        console.say(f"To tag new rows: mlx predict {settings} data.input=FILE out=tags.jsonl")
    if (
        run.leaderboard is None
        and SELF_TAUGHT not in run.model.members
        and not (run.model.shortlists or run.model.calibration.distribution)
    ):
        settings = 'preset="best", and minutes=' if in_python else "preset=best, and trainer.minutes="
        console.say(f"For a more accurate model, add {settings} to limit its time.")
    elif run.leaderboard is not None and len(run.model.members) > 1 and not local:
        kept = ",".join(
            sorted(run.model.members, key=lambda name: -run.model.members[name])[: len(run.model.members) // 2][:2]
        )
        console.say(
            f"For a faster model, keep some members: mlx calibrate {settings} {shlex.quote(f'members=[{kept}]')}"
        )


def show_student(run: "Run") -> None:
    assert run.comparison is not None
    rows = ([name, *map(figure, values)] for name, *values in run.comparison.itertuples())
    console.table(["", *run.comparison], rows)
    if not run.evaluations:
        console.say("Agreement is not accuracy. To measure both models on people's labels, give data.test=.")
    console.say(f"Saved {run.folder / 'model'}", "bold")
    costs = run.comparison.loc[["megabytes", "milliseconds a row"]]
    if (costs["student"] >= costs["teacher"]).all():
        console.say("The teacher is smaller and faster than this student, so ship it instead, or say max_mb=.")
    else:
        console.say(f"To ship it: mlx export {override('model', run.folder)} out={_way_to_ship(run.model)}")


def _way_to_ship(model: "Model") -> str:
    try:
        model.encoder.onnx_adapter(model.schema).feeds()
    except MlxError:
        return "student.onnx"
    return "bundle"


def show_comparison(done: "Comparison") -> None:
    metric = done.metric
    shown = list(dict.fromkeys([("val", metric), *((done.splits[-1], name) for name in (metric, "micro_f1", "map"))]))

    def row(name: str) -> list[str]:
        cells = ("{:.3f}±{:.3f}".format(*done.spread(name, *column)).replace("0.", ".") for column in shown)
        return [name, *cells, f"{done.seconds(name):.1f}"]

    console.table(["model", *(f"{split}\n{name}" for split, name in shown), "seconds"], map(row, done.results))
    if done.tied:
        console.say(f"These are tied with the best, within the noise of rows and seeds: {listing(done.tied, 50)}.")
    console.say(f"Ranked on validation {metric} alone. The best mlx model: {done.best}", "bold")


def show_seconds(entry: str, seed: int, seconds: float) -> None:
    console.say(f"{entry}, seed {seed}: {seconds:.1f} s", "dim")
