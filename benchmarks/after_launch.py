"""How often the intervals cover the truth, and how often `mlx drift` is right: see docs/measurements.md."""

import argparse
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from common import arguments, load, table
from scipy.special import expit
from updates import frame

import mlx
from mlx.calibration import HeldOut, Prediction, Scored
from mlx.datasets import Labels
from mlx.evaluation.intervals import Estimate, Outcomes

DRAWS = 200
METRICS = ("micro_f1", "macro_f1", "example_f1", "subset_accuracy", "map", "lrap")


def two_models(rows: int, group: int, rarest: float, random: np.random.Generator) -> list[tuple[Outcomes, dict]]:
    """Ten labels. The rows of a group share most of what decides their labels and their scores."""

    def noise() -> np.ndarray:
        return 0.8 * random.normal(size=(rows // group, 10)).repeat(group, 0) + 0.6 * random.normal(size=(rows, 10))

    signal, found = 2 * noise() + np.linspace(-1, rarest, 10), []
    truth = Labels.from_matrix(list("abcdefghij"), 1.0 * (random.random(signal.shape) < expit(signal)))
    for error in (1.0, 1.3):
        logits = (signal + error * noise() + 1).astype(np.float32)
        outcomes = Outcomes(HeldOut(Scored(logits), truth), Prediction(logits, logits > 0), np.arange(rows) // group)
        found.append((outcomes, mlx.metrics.evaluate(truth.dense(), logits, logits > 0)))
    return found


def coverage(options: argparse.Namespace) -> None:
    lines = []
    for rows, group, rarest in [(100, 1, -2.5), (500, 1, -4.5), (2000, 1, -4.5), (1000, 10, -3.5)]:
        random = np.random.default_rng(0)
        (_, true), (_, true_old) = two_models(1_000_000, group, rarest, random)
        covered = []
        for _ in range(5 * DRAWS):
            (new, figures), (old, old_figures) = two_models(rows, group, rarest, random)
            own = new.estimates(figures)
            for name in METRICS:
                gaps = (figures[name] - old_figures[name], new.replicates[name] - old.replicates[name])
                gap = Estimate.of_difference(name, *gaps, new.unit_count)
                covered += [own[name].low <= true[name] <= own[name].high]
                covered += [gap.low <= true[name] - true_old[name] <= gap.high]
        shares = np.reshape(covered, (-1, len(METRICS), 2)).mean(axis=0)
        lines.append([f"{rows} in groups of {group}", *("{:.1%}, {:.1%}".format(*pair) for pair in shares)])
    table("coverage of a figure, and of a difference", ["rows", *METRICS], lines)


def trained(rows: pd.DataFrame, folder: str) -> mlx.Model:
    return mlx.train(rows, text="text" if "text" in rows else None, out=folder, overwrite=True, progress=False).model


def share(
    model: mlx.Model, draw: Callable[[int], pd.DataFrame], is_found: Callable[[Any], bool] = lambda found: found.drifted
) -> str:
    return f"{np.mean([is_found(mlx.drift(model, draw(seed))) for seed in range(DRAWS)]):.1%}"


def of(rows: pd.DataFrame, count: int) -> Callable[[int], pd.DataFrame]:
    return lambda seed: rows.sample(count, random_state=seed)


def digitalgov(options: argparse.Namespace) -> None:
    posts = pd.read_json(Path(options.root, "text/digitalgov/posts.jsonl.gz"), lines=True)
    rows = pd.DataFrame({"text": posts["title"] + ". " + posts["body"], "labels": posts["topics"]})
    years = posts["date"].astype(str).str[:4].astype(int)
    with tempfile.TemporaryDirectory() as folder:
        early = rows[years <= 2015].sample(frac=1, random_state=0)
        lines = [["held-out posts up to 2015: false alarms", share(trained(early[400:], folder), of(early[:400], 100))]]
        model = trained(early, folder)
        for first, last in [(2017, 2020), (2021, 2025)]:
            lines.append([f"{first} to {last}: noticed", share(model, of(rows[years.between(first, last)], 100))])
        later, covered = rows[years > 2015].rename_axis("id").reset_index(), []
        truth = mlx.evaluate(model, later, new_labels=[]).metrics
        for seed in range(DRAWS):
            traffic = later.assign(id=later["id"] + 10_000 * seed)  # Other ids give another sample.
            mlx.drift(model, traffic, out=(out := Path(folder, "drift", str(seed))))
            sheet, answers = pd.read_csv(out / "sample.csv"), traffic.set_index("id")["labels"].str.join("|")
            sheet.assign(labels=answers[sheet["id"]].to_numpy()).to_csv(out / "sample.csv", index=False)
            found = mlx.drift(model, traffic, out=out).quality.metrics
            covered.append({name: low <= truth[name] <= high for name, (_, low, high) in found.items()})
        lines += [[f"100 answers cover {name}", f"{value:.1%}"] for name, value in pd.DataFrame(covered).mean().items()]
    table("digital.gov, 100 rows", ["", "share of the draws"], lines)


def reuters(options: argparse.Namespace) -> None:
    rows = frame(load("reuters21578", options.root).train).sample(frac=1, random_state=0)
    held_out, lines = rows[4000:], []
    with tempfile.TemporaryDirectory() as folder:
        model = trained(rows[:4000], folder)
    lines += [[f"false alarms, {count} rows", share(model, of(held_out, count))] for count in (100, 500)]
    has = held_out["labels"].map(lambda names: "crude" in names)

    def tripled(seed: int) -> pd.DataFrame:
        count = np.random.default_rng(seed).binomial(300, 3 * has.mean())
        return pd.concat([of(held_out[has], count)(seed), of(held_out[~has], 300 - count)(seed)])

    named = share(model, tripled, lambda found: "crude" in [shift.trait for shift in found.moved("labels")])
    table("Reuters", ["", "share of the draws"], [*lines, ["`crude` tripled in 300 rows: named", named]])


def yeast(options: argparse.Namespace) -> None:
    splits = load("yeast", options.root)
    rows = pd.concat([frame(splits.train), frame(splits.test)], ignore_index=True).sample(frac=1, random_state=0)
    with tempfile.TemporaryDirectory() as folder:
        model, held_out = trained(rows[:1200], folder), rows[1200:]
    shifted = held_out.assign(**{"7": held_out["7"] + 0.75 * held_out["7"].std()})
    named = share(model, of(shifted, 100), lambda found: "7" in [shift.column for shift in found.moved("columns")])
    lines = [["false alarms", share(model, of(held_out, 100))], ["one column 0.75 deviations higher: named", named]]
    table("yeast, 100 rows", ["", "share of the draws"], lines)


PARTS = {part.__name__: part for part in (coverage, digitalgov, reuters, yeast)}

if __name__ == "__main__":
    parsed = arguments(__doc__, PARTS)
    for name in parsed.parts:
        PARTS[name](parsed)
