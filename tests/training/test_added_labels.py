"""`init=` goes on from any model, and a model gains labels without changing its others or growing."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from torch import nn

import mlx
from tests import samples

QUICK = {"epochs": 4, "folds": 2, "progress": False}


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def size(run):
    return sum(file.stat().st_size for file in (run.folder / "model").rglob("*") if file.is_file())


def texts(seed, word="house", rows=60):
    frame = pd.DataFrame({"text": samples.raw_inputs("text", samples.truth(rows, seed), seed)})
    has_word = np.arange(rows) % 3 == 0
    return frame.assign(text=frame["text"] + np.where(has_word, f" {word}", ""), labels=np.where(has_word, word, ""))


def test_rounds_of_added_labels_change_no_earlier_label_and_hardly_the_size(tmp_path):
    run = first = mlx.train(samples.write_table(tmp_path / "t.csv", "text"), text="text", **QUICK)
    words, sizes = ["apple", "pear", "plum", "fig"], []
    probes = [f"red {word} boat" for word in words]
    for seed, word in enumerate(words, start=1):
        before, run = run.model.predict_frame(probes), mlx.train(texts(seed, word), init=run.folder, progress=False)
        after = mlx.load(run.folder).predict_frame(probes)
        pd.testing.assert_frame_equal(after[before.columns[:-1]], before.iloc[:, :-1], atol=1e-6)
        sizes.append(size(run))
    assert after["labels"].tolist() == [["red", word] for word in words]
    assert list(run.model.members) == [*first.model.members, "added_labels"]
    assert max(np.diff(sizes)) < 2000 < size(first) / 10  # A label's weights, and the hashes of 60 rows.
    assert mlx.export(run, "m.onnx", probes).largest_difference < 1e-4
    assert (
        mlx.explain(run, pd.DataFrame({"text": probes}), labels="fig")[-1]["explanations"]["fig"]["parts"][0]["text"]
        == "fig"
    )


def test_a_label_whose_meaning_has_moved_is_corrected_while_a_lacking_one_stays(tmp_path):
    old = mlx.train(samples.write_table(tmp_path / "t.csv", "text"), text="text", **QUICK)
    recent, probes = texts(1, "crimson", 150).replace({"labels": {"crimson": "red"}}), ["crimson boat", "green boat"]
    recent["text"] = recent["text"].str.replace("red", "big") + [f" row{row}" for row in range(150)]
    new = mlx.train(recent, init=old, progress=False)
    assert (old.model.predict(probes), new.model.predict(probes)) == ([[], ["green"]], [["red"], ["green"]])
    np.testing.assert_allclose(*(run.model.predict_frame(probes)[["green", "blue"]] for run in (old, new)), atol=1e-6)


def test_a_preset_of_images_gains_a_label_or_goes_on_with_all_its_members(tmp_path, tiny_dino, all_are_kept):
    rows, recent, test = (
        pd.read_csv(samples.write_table(tmp_path / f"{seed}.csv", "image", 60, seed)) for seed in range(3)
    )
    rows["labels"] = rows["labels"].str.replace(r"\|?blue", "", regex=True)
    preset = {"_target_": "best", "image_model": str(tiny_dino)}
    old = mlx.train(rows, image="image", preset=preset, **QUICK | {"epochs": 1})
    assert list(old.model.members) == ["frozen_kernel", "fine_tuned"]

    grown = mlx.train(recent, init=old.folder, keep_labels=True, progress=False)
    np.testing.assert_allclose(grown.model.predict_proba(test)[:, :2], old.model.predict_proba(test), atol=1e-5)
    assert mlx.evaluate(grown.folder, test).by_label["ap"]["blue"] > 0.9

    tuned = mlx.train(recent, init=old.folder, epochs=1, lr=0, encoder_lr=0, progress=False).model
    assert list(tuned.members) == list(old.model.members) and "blue" in tuned.labels
    for name in old.model.blend.networks:
        before, after = (
            model.blend.alone(name)
            .score_rows(model.blend.alone(name).prepare(model.checked_inputs(test)), np.arange(60))
            .values
            for model in (old.model, tuned)
        )
        np.testing.assert_allclose(
            after[:, [tuned.labels.index(label) for label in old.model.labels]], before, atol=1e-3
        )


def test_a_label_is_added_by_its_description_alone(tmp_path):
    old = mlx.train(samples.write_table(tmp_path / "t.csv", "text"), text="text", **QUICK)
    recent = samples.write_table(tmp_path / "recent.csv", "text", seed=1)
    new = mlx.train(recent, init=old, keep_labels=True, descriptions={"afloat": "boat boat"}, progress=False).model
    about, other = new.predict_frame(["boat", "red house"])["afloat"]
    assert about > 0.5 > other
    assert "afloat" in mlx.train(recent, init=new, **QUICK).model.labels
    assert "afloat" not in mlx.train(recent, init=new, keep_labels=False, **QUICK).model.labels


def features(seed, labels):
    frame = pd.read_csv(samples.write_table(Path(f"{seed}.csv"), seed=seed), keep_default_na=False)
    return frame.assign(labels=np.where(frame["x3"] > 0, labels, ""))


def test_leaves_stay_as_they_were_when_their_parents_gain_a_parent(tmp_path, monkeypatch):
    monkeypatch.setattr("mlx.calibration.platt._LIFTS", [0.5])
    tree, rows = {"warm": ["red"], "cool": ["green", "blue"]}, samples.write_table(tmp_path / "t.csv")
    run = first = mlx.train(rows, hierarchy=tree, **QUICK)
    for seed, label in enumerate(["new", "newer"], start=1):
        tree |= {label: []}
        run = mlx.train(features(seed, label), init=run.folder, hierarchy={"all": tree}, progress=False)
        before, after = (mlx.load(made.folder).predict_frame(rows) for made in (first, run))
        np.testing.assert_allclose(after[first.model.labels], before[first.model.labels], atol=1e-6)
        assert (after["all"] >= after[[*tree]].max(axis=1)).all()


def test_labels_may_come_as_columns_in_one_round_and_as_lists_in_another():
    columns = features(0, "").drop(columns="labels")
    columns[samples.NAMES] = samples.truth(120).astype(int)
    lists = features(1, "new")
    first = mlx.train(columns, labels=samples.NAMES, loss=nn.BCEWithLogitsLoss(), **QUICK)
    grown = mlx.train(lists, labels="labels", init=first.folder, progress=False)
    assert mlx.evaluate(grown, lists).by_label["ap"]["new"] > 0.9
    expected = mlx.evaluate(first, columns).by_label["ap"]
    assert mlx.evaluate(grown, columns).by_label["ap"][samples.NAMES].tolist() == pytest.approx(expected.tolist())


def test_a_head_of_the_users_own_can_be_replaced_by_one_with_more_outputs(tmp_path):
    rows = pd.read_csv(samples.write_table(tmp_path / "t.csv"), keep_default_na=False)
    first = mlx.train(rows, head=nn.LazyLinear(3), **QUICK)
    rows["labels"] += np.where(rows["x3"] > 0, "|new", "")
    assert len(mlx.train(rows, init=first, head=nn.LazyLinear(4), **QUICK).model.labels) == 4


def test_the_command_takes_options_of_the_init_models_components(cli, tmp_path):
    samples.write_table(tmp_path / "t.csv")
    cli("train", "data.train=t.csv", "decision=top_k", "trainer.epochs=1", "out=first")
    cli("train", "data.train=t.csv", "init=first", "decision.k=2", "trainer.epochs=1", "out=second")
    assert set(map(len, mlx.load("second").predict("t.csv"))) == {2}
