"""Renaming, merging, retiring and adding labels, and updating a model."""

import re
import shlex

import numpy as np
import pandas as pd
import pytest

import mlx
from mlx.bundle.tagger import Tagger
from tests import samples
from tests.cli.test_commands import metrics

QUICK = {"text": "text", "folds": 2, "progress": False}


def texts(rows, seed, **renamed):
    truth = samples.truth(rows, seed)
    words = [f"{text} w{seed}x{row} v{row}" for row, text in enumerate(samples.raw_inputs("text", truth, seed))]
    names = [sorted({renamed.get(name, name) for name in np.array(samples.NAMES)[row > 0]} - {None}) for row in truth]
    return pd.DataFrame({"text": words, "labels": list(map("|".join, names))})


@pytest.fixture(scope="module")
def first(tmp_path_factory):
    return mlx.train(texts(300, 0), epochs=3, out=tmp_path_factory.mktemp("first") / "run", **QUICK)


def suggested(message):
    return shlex.split(re.search(r"'data\.(label_map|new_labels)=.*?'", message)[0])[0]


def test_a_rename_needs_neither_rows_nor_a_run_and_is_remembered(first, cli, tmp_path, write):
    first.model.save(tmp_path / "alone/model")
    write("map.csv", 'old,new\nred,"warm: a, b"\n')
    cli("calibrate", "model=alone", "data.label_map=map.csv", "out=once")
    cli("calibrate", "model=once", """data.label_map={"warm: a, b": hot, blue:01}""", "out=twice")
    model, rows = mlx.load("twice"), texts(50, 1)
    assert model.labels == ["01", "green", "hot"]
    np.testing.assert_array_equal(model.predict_proba(rows), first.model.predict_proba(rows))
    result = mlx.evaluate(model, rows, baseline=first)
    assert result.metrics["micro_f1"] > 0.95 and result.change.difference["micro_f1"] == (0, 0, 0)


def test_merging_and_retiring_survive_saving_updates_and_export(first, tmp_path):
    rows = texts(80, 1)
    grown = texts(60, 2).assign(
        labels=lambda own: own["labels"] + np.where(own["text"].str.contains("boat"), "|boat", "")
    )
    mlx.train(grown, init=first, out=tmp_path / "grown", **QUICK)
    mlx.calibrate(tmp_path / "grown", label_map={"red": "warm", "boat": "warm", "green": None}, out=tmp_path / "merged")
    merged, before = mlx.load(tmp_path / "merged"), mlx.load(tmp_path / "grown").predict_frame(rows)
    assert merged.labels == ["blue", "warm"]
    np.testing.assert_allclose(merged.predict_frame(rows)["blue"], before["blue"], atol=1e-6)
    later = texts(40, 3).assign(text=lambda own: own["text"].str.replace("boat", "ship"))
    mlx.train(later, init=merged, out=tmp_path / "updated", **QUICK)
    mlx.export(tmp_path / "updated", tmp_path / "bundle")
    lines = Tagger(tmp_path / "bundle").predict(rows["text"].tolist())
    assert np.mean(["warm" in line["labels"] for line in lines] == rows["text"].str.contains("red|boat")) > 0.95
    tuned = mlx.train(texts(99, 4), init=merged, keep_labels=False, epochs=1, out=tmp_path / "tuned", **QUICK)
    assert tuned.model.labels == ["blue", "warm"] and tuned.metrics["val"]["map"] > 0.9


@pytest.mark.parametrize(
    "changes", [{"red": "warm"}, {"red": "both", "green": "both"}, {"green": "red"}, {"blue": None}], ids=str
)
def test_a_test_file_with_other_labels_stops_and_the_advice_works(changes, first, cli, tmp_path):
    texts(200, 1, **changes).to_csv("test.csv", index=False)
    command = ["evaluate", f"model={first.folder}", "data.test=test.csv", "out=e"]
    cli(*command, suggested(cli(*command, status=1).err))
    assert metrics(tmp_path / "e")["test"]["macro_f1"] > 0.97
    assert mlx.evaluate(first, "test.csv", new_labels=[]).metrics["macro_f1"] < 0.9


def test_a_merge_is_no_gain_over_the_baseline(first, tmp_path):
    rows, merged = (
        texts(200, 1, green="red"),
        mlx.train(texts(300, 0, green="red"), epochs=3, out=tmp_path / "m", **QUICK),
    )
    with pytest.raises(mlx.MlxError, match="say what became of them"):
        mlx.evaluate(merged, rows, baseline=first)
    assert (
        abs(mlx.evaluate(merged, rows, baseline=first, label_map={"green": "red"}).change.difference["macro_f1"].value)
        < 0.02
    )


@pytest.mark.parametrize("in_columns", [False, True])
def test_files_from_before_a_change_train_with_later_ones(in_columns, cli, tmp_path):
    for name, rows in {"old": texts(150, 0, blue=None), "new": texts(100, 1, red="warm")}.items():
        rows = rows[["text"]].join(rows["labels"].str.get_dummies()) if in_columns else rows
        rows.to_csv(f"{name}.csv", index=False)
    command = ["train", "data.train=[old.csv,new.csv]", "data.text=text", *["data.labels=*"] * in_columns, "out=run"]
    message = cli(*command, status=1).err
    assert "data.label_map=" in message and "data.new_labels=" in message
    cli(*command, "data.label_map={red: warm}", "data.new_labels=[blue]", "trainer.folds=2", "trainer.epochs=3")
    result = mlx.evaluate("run", texts(100, 2))
    assert sorted(result.per_label["label"]) == ["blue", "green", "warm"] and result.metrics["macro_f1"] > 0.97


def test_files_that_were_picked_by_their_labels_or_are_small_pass(cli):
    rows = texts(300, 0)
    for name, part in {
        "red": rows[rows["labels"] == "red"],
        "green": rows[rows["labels"] == "green"],
        "few": rows[:3],
        "all": rows[3:],
    }.items():
        part.to_csv(f"{name}.csv", index=False)
    for files in ("[red.csv,green.csv]", "[all.csv,few.csv]"):
        cli("inspect", f"data.train={files}", "data.text=text")


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("data.label_map={red: green, green: blue}", "which it changes too"),
        ("data.label_map={red: a, red: b}", "twice"),
        ("data.label_map={red}", "not of the form"),
        ("data.new_labels=[rde]", "did you mean 'red'"),
    ],
)
def test_mistakes_are_named(setting, message, first, cli):
    texts(40, 1).to_csv("test.csv", index=False)
    assert message in cli("evaluate", f"model={first.folder}", "data.test=test.csv", setting, status=1).err


def test_an_update_learns_a_new_segment_and_keeps_the_old_one(tmp_path):
    def rows(count, seed, columns):
        """A segment shows its labels in columns of its own."""
        truth, values = samples.truth(count, seed), np.random.default_rng(seed).normal(size=(count, 6)) * 0.05
        values[:, columns] += 3 * (2 * truth - 1) + np.random.default_rng(seed + 9).normal(size=truth.shape)
        return (
            pd.DataFrame(values)
            .add_prefix("x")
            .assign(labels=["|".join(np.array(samples.NAMES)[row > 0]) for row in truth])
        )

    old, new, settings = slice(0, 3), slice(3, 6), {"folds": 2, "progress": False}
    before = mlx.train(rows(400, 0, old), encoder={"scaling": "none"}, epochs=10, out=tmp_path / "a", **settings)
    after = mlx.train(rows(100, 1, new), init=before, out=tmp_path / "b", **settings)
    kept, learned = (mlx.evaluate(after, rows(300, 2, own), baseline=before).change for own in (old, new))
    assert (
        kept.difference["micro_f1"].value > -0.005
        and learned.model.metrics["micro_f1"] > 0.9 > learned.baseline.metrics["micro_f1"]
    )


@pytest.mark.parametrize(
    "table",
    [
        "red,warm\n",
        "New name,Old name\nwarm,red\n",
        "Changes of March\n\nwhy,old label,new label\ntoo narrow,red,warm\n",
        "label;new\nred;warm\n",
    ],
)
def test_a_maps_header_says_which_names_are_the_new_ones(table, first, write, tmp_path):
    mlx.calibrate(first, label_map=write("map.csv", table), out=tmp_path / "renamed")
    assert mlx.load(tmp_path / "renamed").labels == ["blue", "green", "warm"]


@pytest.mark.parametrize(
    ("table", "message"),
    [("old,new\n", "has no rows"), ("red,warm,x\n", "line 1: has over two"), ("old,new\n,warm\n", "line 2: the old")],
)
def test_a_map_that_cannot_be_read_is_refused(table, message, first, write, tmp_path):
    with pytest.raises(mlx.MlxError, match=message):
        mlx.calibrate(first, label_map=write("map.csv", table), out=tmp_path / "renamed")


def test_side_files_with_the_earlier_names_follow_the_map(tmp_path):
    structure = {"hierarchy": {"bright": ["red", "green"], "blue": None}, "descriptions": {"red": "a", "green": "b"}}
    run = mlx.train(
        texts(60, 0), label_map={"red": "warm", "green": None}, epochs=1, out=tmp_path, **structure, **QUICK
    )
    space = run.model.label_space
    assert (sorted(space), space.parents) == (["blue", "bright", "warm"], {"warm": ["bright"]})
    assert space.descriptions == {"warm": "a"}


@pytest.mark.parametrize(
    ("changes", "parents"),
    [
        ({"red": "blue"}, {"green": ["bright"], "bright": ["any"], "blue": ["any"]}),
        ({"red": "green"}, {"green": ["bright"], "bright": ["any"], "blue": ["any"]}),
        ({"red": "bright"}, {"green": ["bright"], "bright": ["any"], "blue": ["any"]}),
        ({"green": "any"}, {"red": ["bright"], "bright": ["any"], "blue": ["any"]}),
    ],
)
def test_a_merged_label_implies_only_what_all_its_parts_did(changes, parents, with_hierarchy, tmp_path):
    mlx.calibrate(with_hierarchy, label_map=changes, out=tmp_path / "merged")
    assert mlx.load(tmp_path / "merged").label_space.parents == parents


@pytest.fixture(scope="module")
def with_hierarchy(tmp_path_factory):
    tree = {"any": {"bright": ["red", "green"], "blue": None}}
    return mlx.train(texts(60, 0), hierarchy=tree, epochs=1, out=tmp_path_factory.mktemp("tree"), **QUICK)


def test_a_retired_label_comes_back_as_the_warning_says(first, cli):
    cli("calibrate", f"model={first.folder}", "data.label_map={red: null}", "out=fewer")
    texts(80, 3).to_csv("later.csv", index=False)
    command = ["train", "init=fewer", "data.train=later.csv"]
    cli(*command, suggested(cli(*command).err), "out=back")
    assert mlx.evaluate("back", texts(60, 4)).by_label["f1"]["red"] > 0.9


def test_an_export_takes_a_label_map(first, cli):
    shown = cli("export", f"model={first.folder}", "data.label_map={red: warm, bleu: cold}", "out=bundle")
    assert "has no effect on 'bleu'" in shown.err
    assert Tagger("bundle").labels == ["blue", "green", "warm"]


def test_an_update_refits_the_thresholds_of_a_goal(tmp_path):
    rule = {"_target_": "recall", "target": 0.8}
    before = mlx.train(texts(200, 0), decision=rule, epochs=2, out=tmp_path / "before", **QUICK)
    later = texts(200, 1).assign(text=lambda own: own["text"].str.replace("red", ""))
    after = mlx.train(later[:120], init=before, out=tmp_path / "after", **QUICK)
    assert after.model.blend.added and mlx.evaluate(after, later[120:]).by_label["recall"]["red"] >= 0.8


def test_a_warm_start_keeps_the_shortlist(tmp_path):
    before = mlx.train(texts(60, 0), shortlist=2, epochs=1, out=tmp_path / "before", **QUICK)
    assert mlx.train(texts(60, 1), init=before, out=tmp_path / "after", **QUICK).model.blend.shortlist == 2


def test_the_gate_fails_on_training_rows(first):
    with pytest.raises(mlx.MlxError, match="on rows that the model was trained on"):
        mlx.evaluate(first, texts(300, 0), require={"micro_f1": 0.5})
