import numpy as np
import pandas as pd
import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import mlx
from tests import samples
from tests.cli.test_commands import QUICK, lines, metrics


@pytest.fixture
def run(cli, tmp_path):
    samples.write_table(tmp_path / "test.csv", seed=1)
    cli("train", f"data.train={samples.write_table(tmp_path / 't.csv')}", "data.test=test.csv", "out=run", *QUICK)
    return tmp_path / "run"


def test_calibrate_from_stored_scores_changes_only_the_rule(run, cli, tmp_path):
    cli("calibrate", "model=run/model", "decision=recall", "decision.target={red: 1, default: 0.5}", "out=recall")
    recalls = pd.read_csv(tmp_path / "recall/per_label_val.csv").set_index("label")["recall"]
    assert recalls["red"] > 0.95 > recalls["blue"] >= 0.5
    frame = pd.read_csv(tmp_path / "test.csv")
    assert np.array_equal(mlx.load(run).predict_proba(frame), mlx.load(tmp_path / "recall/model").predict_proba(frame))
    cli("calibrate", "model=recall/model", "decision=balanced_f1", "data.test=test.csv", "out=back")
    assert metrics(tmp_path / "back") == metrics(run)


def test_calibrate_on_new_data_fits_those_rows_and_judges_them_cross_fitted(run, cli, tmp_path):
    cli("calibrate", "model=run/model", "decision=f1", "data.val=test.csv", "probabilities=true", "out=new")
    cli("evaluate", "model=new", "data.test=test.csv", "out=again")
    judged, fitted, before = metrics(tmp_path / "new")["val"], metrics(tmp_path / "again")["test"], metrics(run)["test"]
    assert fitted["rule_fitted_on_these_rows"] and not judged["rule_fitted_on_these_rows"]
    assert fitted["macro_f1"] >= before["macro_f1"]
    assert fitted["brier"] < min(before["brier"], judged["brier"])


@pytest.mark.parametrize(("threshold", "warning"), [(1, "predicts no label"), (0, "nearly every")])
def test_odd_decisions_are_warned_of(threshold, warning, run, cli):
    assert warning in cli("calibrate", "model=run/model", "decision=fixed", f"decision.threshold={threshold}").err


@pytest.mark.parametrize(
    ("overrides", "message"),
    [(["head=cocoa", "loss=asl"], "loss of its own"), (["decision=native"], "decodes label sets")],
)
def test_senseless_pairings_are_refused(overrides, message, cli, tmp_path):
    assert message in cli("train", f"data.train={samples.write_table(tmp_path / 't.csv')}", *overrides, status=1).err


def test_native_sets_can_be_chosen_afterwards(cli, tmp_path):
    cli(
        "train",
        f"data.train={samples.write_table(tmp_path / 't.csv')}",
        "head=seq2seq",
        "out=run",
        "trainer.epochs=12",
        "trainer.folds=3",
    )
    cli("calibrate", "model=run/model", "decision=native", "data.test=t.csv", "out=native")
    assert metrics(tmp_path / "native")["test"]["subset_accuracy"] > 0.6


def test_complete_fills_only_unknown_cells(cli, tmp_path):
    truth = samples.truth(200)
    frame = pd.DataFrame(samples.raw_inputs("features", truth)).add_prefix("x")
    hidden = np.random.default_rng(7).random(truth.shape) < 0.3
    truth[0], hidden[0] = 1 - truth[0], False  # Wrong, but known.
    frame[samples.NAMES] = np.where(hidden, np.nan, truth)
    frame.to_csv(tmp_path / "t.csv", index=False)
    cli(
        "train",
        "data.train=t.csv",
        "data.labels=[red,green,blue]",
        "head=glocal",
        "out=run",
        "trainer.epochs=10",
        "trainer.folds=2",
    )
    assert "correlations/global" in EventAccumulator(str(tmp_path / "run/tensorboard")).Reload().Tags()["images"]
    for out in ("filled.csv", "filled.jsonl"):
        cli("complete", "model=run/model", "data.input=t.csv", f"out={out}")
    filled = pd.read_csv(tmp_path / "filled.csv")[samples.NAMES].to_numpy()
    assert (filled == truth)[~hidden].all()
    assert (filled == truth)[hidden].mean() > 0.8
    found = lines(tmp_path / "filled.jsonl")
    assert [[name in line["filled"] for name in samples.NAMES] for line in found] == hidden.tolist()
    assert [[name in line["labels"] for name in samples.NAMES] for line in found] == filled.tolist()


def test_hide_labels_touches_only_the_training_file(cli, tmp_path):
    path = samples.write_table(tmp_path / "t.csv", rows=1000)
    printed = cli("inspect", f"data.train={path}", f"data.test={path}", "data.hide_labels=0.7").out
    assert next(line for line in printed.splitlines() if "unknown cells" in line).split()[-2:] == ["69.9%", "0.0%"]


def test_a_column_that_was_typed_must_exist(run, cli):
    assert "'typo'" in cli("predict", "model=run", "data.input=test.csv", "data.id=typo", status=1).err


def test_complete_keeps_labels_that_the_model_lacks(run, cli, write, tmp_path):
    write("new.csv", "x0,x1,x2,x3,x4,labels\n0,0,0,0,0,red|pink\n")
    cli("complete", "model=run", "data.input=new.csv", "out=filled.jsonl")
    assert lines(tmp_path / "filled.jsonl")[0]["labels"] == ["red", "pink"]


def test_a_sheet_of_ticks_needs_to_say_what_blank_means(cli, write):
    write("t.csv", "x,a,b\n" + "1,1,\n2,,1\n" * 10)
    arguments = ["train", "data.train=t.csv", "data.labels=[a,b]", "data.features=[x]", *QUICK]
    assert "data.blank=negative" in cli(*arguments, status=1).err
    cli(*arguments, "data.blank=negative")
