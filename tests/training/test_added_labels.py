"""`init=` goes on from any model, and a model gains labels without changing its others or growing."""

import numpy as np
import pandas as pd
import pytest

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
    assert "neural" not in old.model.members and len(old.model.members) > 2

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
