"""Whether what a run says of its validation rows comes true on new rows: the figures of docs/measurements.md."""

import argparse
from functools import partial

import numpy as np
from accuracy import TABLES
from common import Figures, arguments, load, repeated, short, table, train

from mlx.datasets import Dataset, Labels, Splits, as_inputs
from mlx.evaluation import evaluate, score

TRIALS = 20
METRICS = ["macro_f1", "micro_f1", "example_f1", "map", "lrap"]


def generated(seed: int, rows: int, test_rows: int, columns: int, cuts: np.ndarray, noise: float) -> Splits:
    """Each label is a noisy linear function of the columns, past its cut."""
    random = np.random.default_rng(seed)
    weights = random.normal(size=(columns, len(cuts)))
    weights /= np.linalg.norm(weights, axis=0)

    def dataset(count: int) -> Dataset:
        inputs = random.normal(size=(count, columns))
        truth = inputs @ weights + noise * random.normal(size=(count, len(cuts))) > cuts
        labels = Labels.from_matrix([f"y{label}" for label in range(len(cuts))], truth.astype(float))
        return Dataset("generated", np.arange(count), as_inputs(inputs), labels)

    return Splits(dataset(rows), None, dataset(test_rows))


def validation_bias(options: argparse.Namespace) -> None:
    """150 rows, with 20 labels of about 6% each."""

    def run(folds: int, seed: int) -> Figures:
        splits = generated(seed, 150, 4000, 20, np.full(20, 2.2), 1.0)
        fitted = train(splits, seed, {"folds": folds})
        test = evaluate(fitted.model, score(fitted.model, splits.test)).metrics
        found = {"cross-fitted": fitted.validation(), "in sample": evaluate(fitted.model, fitted.held_out)}
        return {f"{how} {key}": own.metrics[key] - test[key] for how, own in found.items() for key in METRICS}

    rows = []
    for folds in (5, 1):
        found = repeated(options, f"honesty bias {folds}", partial(run, folds), TRIALS)
        for how in ("cross-fitted", "in sample"):
            errors = (found[f"{how} {key}"] for key in METRICS)
            rows.append([folds, how, *(f"{own.mean():+.3f} ±{short(own.std() / TRIALS**0.5)}" for own in errors)])
    table("validation less test, with its standard error", ["folds", "figures", *METRICS], rows)


def goal_figures(splits: Splits, seed: int) -> Figures:
    fitted = train(splits, seed)
    scored, found = score(fitted.model, splits.test), {}
    for measure in ("precision", "recall"):
        for margin, confidence in {"default": None, "none": 0.0, "confidence=0.9": 0.9}.items():
            model = fitted.model.with_rule({"_target_": measure, "confidence": confidence}, fitted.held_out)
            (goal,) = (evaluation := evaluate(model, scored)).goals
            figures = {"holds": not goal.reached < 0.9, "labels": goal.judged, "short": len(goal.short)}
            figures["cells"] = int(evaluation.prediction.chosen.sum())
            found |= {f"{measure} {margin} {key}": own for key, own in figures.items()}
    return found


def goals(options: argparse.Namespace) -> None:
    """A precision and a recall of .9, on 1,000 generated rows with 30 labels, and on the tables' test rows."""

    def of_generated(seed: int) -> Figures:
        return goal_figures(generated(seed, 1000, 10_000, 10, np.linspace(0.6, 1.9, 30), 0.45), seed)

    tables = [repeated(options, f"honesty {own}", partial(goal_figures, load(own, options.root))) for own in TABLES]
    trials = {
        "generated": repeated(options, "honesty generated", of_generated, TRIALS),
        "11 tables": {key: np.concatenate([own[key] for own in tables]) for key in tables[0]},
    }

    def row(data: str, measure: str, margin: str) -> list[str]:
        holds, labels, missed, cells = (
            trials[data][f"{measure} {margin} {key}"] for key in ("holds", "labels", "short", "cells")
        )
        shares = (
            holds.mean(),
            1 - missed.sum() / labels.sum(),
            cells.sum() / trials[data][f"{measure} none cells"].sum(),
        )
        return [data, measure, margin, *(f"{own:.0%}" for own in shares)]

    margins = ("default", "none", "confidence=0.9")
    rows = (row(data, measure, margin) for data in trials for measure in ("precision", "recall") for margin in margins)
    table("goals on new rows", ["data", "goal", "margin", "trials that hold", "labels that hold", "cells given"], rows)


PARTS = {part.__name__: part for part in (validation_bias, goals)}

if __name__ == "__main__":
    parsed = arguments(__doc__, PARTS)
    for part in parsed.parts:
        PARTS[part](parsed)
