"""Intervals, a baseline, segments, the gate, and ties."""

import json

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import average_precision_score, f1_score

import mlx
from mlx.calibration import HeldOut, Prediction, Scored
from mlx.datasets import Labels
from mlx.evaluation.intervals import Estimate, Outcomes
from mlx.evaluation.ties import tied_with
from tests import samples
from tests.cli.test_commands import metrics


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    """`old` lacks the column that shows "red", and `new` has it."""
    folder = tmp_path_factory.mktemp("runs")
    train = samples.write_table(folder / "train.csv", rows=200)
    for name, ignored in {"old": ["x0"], "new": None}.items():
        mlx.train(train, ignore=ignored, folds=2, epochs=15, out=folder / name, progress=False)
    test = pd.read_csv(samples.write_table(folder / "test.csv", rows=300, seed=1), keep_default_na=False)
    test.assign(shop=["<b>tiny"] * 5 + ["north"] * 145 + ["south"] * 150).to_csv(folder / "test.csv", index=False)
    return folder


def micro_f1(model, rows):
    truth, chosen = (
        [[name in row for name in samples.NAMES] for row in sets] for sets in (rows["labels"], model.predict(rows))
    )
    return f1_score(truth, chosen, average="micro")


def test_differences_and_segments_are_those_of_scikit_learn(runs, cli, tmp_path):
    shown = cli(
        "evaluate", f"model={runs}/new", f"baseline={runs}/old", f"data.test={runs}/test.csv", "by=shop", "out=e"
    ).out
    found, rows = metrics(tmp_path / "e"), pd.read_csv(runs / "test.csv", keep_default_na=False)
    new, old = mlx.load(runs / "new"), mlx.load(runs / "old")
    for figures, own in [(found, rows), (found["segments"]["south"], rows[150:])]:
        difference, (low, high) = figures["difference"]["micro_f1"], figures["intervals"]["micro_f1"]
        assert low < figures["test"]["micro_f1"] == pytest.approx(micro_f1(new, own)) and micro_f1(new, own) < high
        assert 0 < difference["low"] < difference["value"] == pytest.approx(micro_f1(new, own) - micro_f1(old, own))
    assert [(own["rows"], own["too_small"]) for own in found["segments"].values()] == [
        (5, True),
        (145, False),
        (150, False),
    ]
    by_label = pd.read_csv("e/per_label_difference.csv", index_col="label")
    assert by_label.index[by_label["low"] > 0].tolist() == ["red"] and "too small to judge" in shown
    page = (tmp_path / "e/report.html").read_text()
    assert "now dropped: <bdi>red" in page and "<b>tiny" not in page


@pytest.mark.parametrize(
    ("model", "bounds", "status", "message"),
    [
        ("new", "{micro_f1: 0.5, hamming_loss: 0.3, difference.map: 0}", 0, ""),
        ("new", "{micro_f1: 0.5, map: 0.9999}", 3, "fails: map is"),
        ("new", "{difference.hamming_loss: -0.5}", 3, "at most -0.5"),
        ("old", "{difference.map:0}", 0, ""),
        ("new", "{micro_f: 0.5}", 1, "did you mean 'micro_f1'"),
        ("new", "{map: high}", 1, "needs a number"),
    ],
)
def test_the_gate(model, bounds, status, message, runs, cli):
    given = [f"model={runs / model}", f"baseline={runs}/old", f"data.test={runs}/test.csv", f"require={bounds}"]
    assert message in cli("evaluate", *given, status=status).err


def test_a_difference_that_its_interval_does_not_show_fails(runs):
    arguments = {"model": runs / "new", "data": runs / "test.csv", "baseline": runs / "old"}
    value, low, _ = mlx.evaluate(**arguments).change.difference["map"]
    with pytest.raises(mlx.MlxError, match=r"difference\.map"):
        mlx.evaluate(**arguments, require={"difference.map": (value + low) / 2})


def test_groups_are_resampled_whole(runs):
    rows = pd.read_csv(runs / "test.csv", keep_default_na=False)[:60].assign(visit=range(60))
    repeated = pd.concat([rows.assign(x4=rows["x4"] + 1e-3 * copy) for copy in range(9)])
    cases = [(rows, None), (repeated, "visit"), (repeated, None)]
    ends = [mlx.evaluate(runs / "old", own, group=group).intervals["micro_f1"] for own, group in cases]
    once, grouped, apart = (high - low for _, low, high in ends)
    assert grouped == pytest.approx(once, rel=0.1) and apart < once / 2


def test_intervals_cover_the_truth():
    """benchmarks/after_launch.py has the full simulation. Each cell is right with a known probability."""
    random, covered = np.random.default_rng(0), []
    for _ in range(400):
        truth, sides = random.random((80, 2)) < 0.5, []
        for accuracy in (0.9, 0.8):
            chosen = truth ^ (random.random(truth.shape) > accuracy)
            held_out = HeldOut(Scored(chosen.astype("f4")), Labels.from_matrix(["a", "b"], truth))
            replicates = Outcomes(held_out, Prediction(held_out.scores, chosen)).replicates["micro_f1"]
            sides.append((2 * (truth & chosen).sum() / (truth.sum() + chosen.sum()), replicates))
        own, gap = Estimate.of_share(*sides[0], 80), Estimate.around(*(a - b for a, b in zip(*sides, strict=True)), 80)
        covered += [own.low < 0.9 < own.high, gap.low < 0.1 < gap.high]
    assert 0.92 < np.mean(covered) < 0.98


def test_the_interval_of_map_allows_for_few_positives():
    random = np.random.default_rng(0)

    def sample(rows):
        truth = random.random((rows, 12)) < 0.1
        return truth, (truth + random.normal(size=truth.shape)).astype("f4")

    true, covered = average_precision_score(*sample(50_000)), []
    for truth, scores in map(sample, [100] * 60):
        held_out = HeldOut(Scored(scores), Labels.from_matrix(list("abcdefghijkl"), truth))
        outcomes = Outcomes(held_out, Prediction(scores, scores > 1))
        _, low, high = outcomes.estimates(mlx.metrics.evaluate(truth, scores, scores > 1))["map"]
        covered.append(low < true < high)
    assert np.mean(covered) > 0.88


def test_ties_allow_for_rows_and_for_seeds():
    noise = np.random.default_rng(0).normal(size=200) / 100
    entries = {"best": [(0.8, noise)], "paired": [(0.79, noise)], "unpaired": [(0.79, noise[::-1])]}
    assert tied_with("best", entries) == ["unpaired"]
    assert tied_with("best", {"best": [(0.78, noise), (0.82, noise)], "other": [(0.79, noise)] * 2}) == ["other"]


def test_a_sweep_averages_seeds_and_names_no_winner_within_noise(runs, cli, tmp_path):
    settings = [f"data.train={runs}/train.csv", "trainer.folds=2", "trainer.epochs=3", "out=sweep"]
    shown = cli("train", "-m", *settings, "trainer.lr=0.01,0.0101", "seed=0,1").out
    figures = [json.loads((tmp_path / f"sweep/{job}/metrics.json").read_text())["val"]["macro_f1"] for job in (0, 1)]
    assert "tied with the best" in shown and "The best run" not in shown
    assert f"{np.mean(figures):.3f}" in next(line for line in shown.splitlines() if line.startswith("0,1"))
