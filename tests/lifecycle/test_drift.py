"""`mlx drift`."""

import json
import shlex
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from PIL import ImageOps
from sklearn.metrics import f1_score

import mlx
from tests import samples


def table(rows, seed):
    truth = samples.truth(rows, seed)
    frame = pd.DataFrame(samples.raw_inputs("features", truth, seed)).add_prefix("x")
    towns = np.random.default_rng(seed).choice(["Oslo", "Lima"], rows)
    return frame.assign(town=towns, labels=["|".join(np.array(samples.NAMES)[row > 0]) or "[]" for row in truth])


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return mlx.train(table(600, 0), folds=2, epochs=10, out=tmp_path_factory.mktemp("drift") / "run", progress=False)


def test_rows_like_the_training_rows_seldom_raise_an_alarm(run):
    assert sum(mlx.drift(run, table(100, seed)).drifted for seed in range(1, 21)) <= 1


def test_it_names_what_moved_and_when_however_the_file_is_cut(run, cli, tmp_path, monkeypatch):
    rows = table(600, 1).assign(day=pd.date_range("2025-01-01", periods=120).repeat(5))
    rows.loc[450:, ["x4", "town"]] = rows.loc[450:, ["x4", "town"]].assign(x4=lambda own: own["x4"] + 9, town="<i>Rome")
    rows.to_csv("traffic.csv", index=False)
    found = []
    for size in (8192, 50):
        monkeypatch.setattr("mlx.datasets.readers.grid.CHUNK_ROWS", size)
        cli("drift", f"model={run.folder}", "data.input=traffic.csv", "by=day", "out=d")
        found.append([(tmp_path / "d" / name).read_text() for name in ("drift.json", "sample.csv")])
    drift = json.loads(found[0][0])
    assert found[0] == found[1] and drift["drifted"] and set(drift["labels"]) == set(samples.NAMES)
    assert {shift["column"] for shift in drift["columns"]} == {"x4", "town"} and min(drift["unfamiliar_ids"]) >= 450
    assert {name: own["drifted"] for name, own in drift["segments"].items()} == {
        f"2025-0{n}": n == 4 for n in range(1, 5)
    }
    assert "quality" not in drift and "<i>rome" not in (tmp_path / "d/drift.html").read_text().lower()


@pytest.mark.parametrize(("change", "advice"), [(0, "nothing"), (-2.5, "recalibrate"), (None, "retrain")])
def test_the_answered_sample_gives_the_quality_and_advice(change, advice, run, cli, tmp_path):
    rows, columns = table(500, 2), ["x0", "x1", "x2"]
    rows[columns] = rows[columns].to_numpy()[::-1] if change is None else rows[columns] + change
    rows.drop(columns="labels").to_csv("traffic.csv", index=False)
    cli(*(command := ["drift", f"model={run.folder}", "data.input=traffic.csv", "count=250", "out=d"]))
    sheet = pd.read_csv("d/sample.csv")
    sheet.assign(labels=rows["labels"][sheet["id"]].to_numpy()).to_csv("d/sample.csv", index=False)
    answers = (tmp_path / "d/sample.csv").read_bytes()
    shown = cli(*command, "overwrite=true").out
    quality, sample = json.loads((tmp_path / "d/drift.json").read_text())["quality"], rows.loc[sheet["id"]]
    truth, chosen = (
        [[name in own for name in samples.NAMES] for own in sets]
        for sets in (sample["labels"], run.model.predict(sample))
    )
    assert quality["metrics"]["micro_f1"]["value"] == pytest.approx(f1_score(truth, chosen, average="micro"))
    assert quality["advice"] == advice and (tmp_path / "d/sample.csv").read_bytes() == answers
    if advice == "recalibrate":
        cli(*shlex.split(shown.partition("\nmlx ")[2].splitlines()[0]), "out=better")
        assert mlx.evaluate("better", rows).metrics["micro_f1"] > quality["metrics"]["micro_f1"]["high"]
    table(500, 3).to_csv("traffic.csv", index=False)
    assert "not of the random sample" in cli(*command, status=1).err


def test_a_model_without_a_profile_needs_reference_rows(run):
    model, moved = replace(run.model, profile=None), table(200, 2).assign(x3=5.0)
    with pytest.raises(mlx.MlxError, match=r"data\.val="):
        mlx.drift(model, moved)
    assert [mlx.drift(model, rows, val=table(200, 1)).drifted for rows in (table(200, 2), moved)] == [False, True]


def test_images_go_by_their_embeddings(tmp_path):
    def images(rows, seed):
        truth = samples.truth(rows, seed)
        labels = [np.array(samples.NAMES)[row > 0].tolist() for row in truth]
        return pd.DataFrame(
            {"image": pd.Series(samples.raw_inputs("image", truth, seed), dtype=object), "labels": labels}
        )

    encoder = {"_target_": "cnn", "image_size": 8}
    run = mlx.train(
        images(300, 0), image="image", encoder=encoder, folds=2, epochs=2, out=tmp_path / "run", progress=False
    )
    usual = images(100, 1)
    dark = usual.assign(image=usual["image"].map(lambda image: ImageOps.posterize(image, 1)))
    assert not mlx.drift(run.folder, usual).drifted and mlx.drift(run.folder, dark).moved("embeddings")


def test_the_profile_holds_no_rare_word(tmp_path):
    rows = pd.read_csv(samples.write_table(tmp_path / "t.csv", "text", 100), keep_default_na=False)
    rows.loc[:3, "text"] += " zanzibar"
    mlx.train(rows, text="text", folds=2, epochs=1, out=tmp_path / "run", progress=False)
    profile = (tmp_path / "run/model/profile.json").read_text()
    assert "boat" in profile and "zanzibar" not in profile


def test_a_segment_does_not_drift_by_its_own_column(run):
    segments = mlx.drift(run, table(200, 1), by="town").segments
    assert {name: own.drifted for name, own in segments.items()} == {"Lima": False, "Oslo": False}


def test_a_label_map_is_no_decay(run, tmp_path):
    rows = table(200, 2)
    mlx.drift(run, rows, out=tmp_path)
    sheet = pd.read_csv(tmp_path / "sample.csv")
    sheet.assign(labels=rows["labels"][sheet["id"]].to_numpy()).to_csv(tmp_path / "sample.csv", index=False)
    plain, renamed = (mlx.drift(run, rows, out=tmp_path, label_map=changes) for changes in (None, {"red": "warm"}))
    assert renamed.quality.metrics == plain.quality.metrics and "warm" in renamed.fired


@pytest.mark.parametrize(("kind", "column"), [("series", "mean of series, channel 0"), ("bag", "x")])
def test_series_and_bags_go_by_their_own_numbers(kind, column, tmp_path):
    def rows(seed, shift):
        values = np.random.default_rng(seed).normal(shift, size=(60, 16))
        frame = pd.DataFrame({"x": values.tolist(), "labels": np.where(values[:, 0] > shift, "up", "down")})
        return frame if kind == "series" else frame.explode("x").rename_axis("key").reset_index()

    settings = {"series": "x"} if kind == "series" else {"bag": "key"}
    trained = mlx.train(rows(0, 0), folds=1, epochs=1, out=tmp_path, progress=False, **settings)
    assert not mlx.drift(trained, rows(1, 0)).drifted
    assert [shift.column for shift in mlx.drift(trained, rows(1, 3)).moved("columns")] == [column]


def test_inputs_that_cannot_be_compared_are_named(cli, tmp_path):
    samples.write_table(tmp_path / "t.csv", "image", 50)
    cli("train", "data.train=t.csv", *samples.OVERRIDES["image"], "trainer.epochs=1", "trainer.folds=1", "out=run")
    assert "were not compared: image" in cli("drift", "model=run", "data.input=t.csv").out


@pytest.mark.parametrize(("data", "by", "message"), [(["word " * 60], None, "for files"), (None, ["a"], "one column")])
def test_mistakes_in_python_are_named(data, by, message, run):
    with pytest.raises(mlx.MlxError, match=message):
        mlx.drift(run, data or table(5, 1), by=by)
