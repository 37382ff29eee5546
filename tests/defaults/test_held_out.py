"""Rows that are said to be held out are new to the model. On random labels, any figure above chance is a leak."""

import json

import numpy as np
import pandas as pd
import pytest
from PIL import Image

import mlx
from mlx.datasets import ReadOptions, read_splits
from mlx.members.folds import assign_folds
from tests.defaults.helpers import listed, measurements, random_labels, random_texts, train

CHANCE = 0.63  # The most macro-AUC that luck gives on these rows.


def folds_of(path, **options):
    return assign_folds(read_splits(path, None, None, ReadOptions(**options)).train, 5, 0.2, False, 0)


def test_near_copies_of_a_text_do_not_flatter_the_figures():
    rows = random_texts(120)
    forms = [rows.text, rows.text.str.upper(), rows.text.str.replace(" ", "\t ", n=2), "Fwd: " + rows.text]
    run = train(pd.concat([rows.assign(text=own) for own in forms], ignore_index=True), text="text")
    assert run.metrics["val"]["macro_auc"] < CHANCE


@pytest.mark.parametrize(
    "copied",
    [
        lambda rows: rows.assign(text=rows.text + "\n--\nKind regards, the help desk"),
        lambda rows: rows.assign(text="[Ticket 4471] RE: " + rows.text + "!"),
        lambda rows: rows.assign(seats=rows.seats + 1),
    ],
    ids=["signature", "prefix", "other metadata"],
)
def test_a_near_copy_is_in_the_fold_of_its_original(copied, write):
    rows = random_texts(100).assign(seats=np.random.default_rng(0).integers(500, size=100))
    path = write("t.csv", pd.concat([rows, copied(rows)]).to_csv(index=False))
    folds = folds_of(path, text="text", features=["*"])
    assert folds[:100].tolist() == folds[100:].tolist()
    assert np.bincount(folds).min() >= 30


def test_texts_that_share_only_a_signature_are_no_copies(write):
    rows = random_texts(100)
    path = write("t.csv", rows.assign(text=rows.text + " Kind regards, the help desk").to_csv(index=False))
    assert len(set(read_splits(path, None, None, ReadOptions(text="text")).train.copies)) == 100


def test_an_image_under_several_names_and_with_other_metadata_is_in_one_fold(write, tmp_path):
    for number, pixels in enumerate(np.random.default_rng(0).integers(256, size=(30, 8, 8, 3), dtype=np.uint8)):
        for copy in range(3):
            Image.fromarray(pixels).save(tmp_path / f"{number}_{copy}.bmp")
    files = [f"{number}_{copy}.bmp" for number in range(30) for copy in range(3)]
    rows = pd.DataFrame({"file": files, "price": np.sin(np.arange(90)), "labels": random_labels(90)})
    folds = folds_of(write("t.csv", rows.to_csv(index=False)), image="file", features=["*"]).reshape(30, 3)
    assert (folds == folds[:, :1]).all() and len(set(folds[:, 0])) == 5


@pytest.mark.parametrize("name", ["id", "patient_id", "Customer No"])
def test_a_repeating_id_is_the_group(name, write):
    rows = measurements(240).assign(**{name: [f"P{row // 6}" for row in range(240)]})
    path = write("t.csv", rows.to_csv(index=False))
    assert read_splits(path, None, None, ReadOptions()).train.inputs.columns == ["x0", "x1", "x2"]
    grouped, apart = folds_of(path).reshape(40, 6), folds_of(path, group="none").reshape(40, 6)
    assert (grouped == grouped[:, :1]).all() and not (apart == apart[:, :1]).all()


@pytest.mark.parametrize(
    "column",
    [
        lambda rows: np.cumsum(np.random.default_rng(0).integers(1, 5, len(rows))),
        lambda rows: "desk " + rows.labels.str.replace("|", ""),
    ],
    ids=["rising serial number", "copy of the labels"],
)
def test_a_column_that_only_leaks_is_no_feature_unless_it_is_named(column, write):
    rows = measurements(300).sort_values("labels")
    path = write("t.csv", rows.assign(extra=column(rows)).to_csv(index=False))
    assert "extra" not in read_splits(path, None, None, ReadOptions()).train.inputs.columns
    assert "extra" in read_splits(path, None, None, ReadOptions(features=["*", "extra"])).train.inputs.columns


@pytest.mark.parametrize("options", [{}, {"features": ["x0"]}, {"date": "day"}], ids=["input", "unused", "named"])
def test_with_a_date_the_folds_are_blocks_of_time(options, write):
    days = np.random.default_rng(0).permutation(200)
    rows = measurements(200).assign(day=pd.Timestamp("2021-03-01") + pd.to_timedelta(days, "D"))
    path = write("t.csv", rows.to_csv(index=False))
    assert np.count_nonzero(np.diff(folds_of(path, **options)[days.argsort()])) == 4
    assert np.count_nonzero(np.diff(folds_of(path, date="none")[days.argsort()])) > 100


def test_spells_of_a_label_do_not_flatter_the_figures():
    spells = np.repeat(np.random.default_rng(1).random((40, 3)) < 0.35, 15, axis=0)
    rows = measurements(600).assign(day=pd.date_range("2021-01-01", periods=600), labels=listed(spells))
    assert train(rows, epochs=20).metrics["val"]["macro_auc"] < CHANCE


@pytest.fixture(scope="module")
def learned(tmp_path_factory):
    """Rows, a model of them that has left its run, and rows of which it has learned every other one."""
    rows, folder = random_texts(200), tmp_path_factory.mktemp("shipped")
    train(rows, text="text", epochs=15).model.save(folder)
    return rows, folder, pd.concat([rows[:100], random_texts(100, seed=1)], ignore_index=True)


def test_an_evaluation_leads_with_the_rows_that_the_model_has_not_learned(learned, cli, write, tmp_path):
    _, model, half_seen = learned
    write("t.csv", half_seen.assign(text=half_seen.text.str.upper()).to_csv(index=False))
    printed = cli("evaluate", f"model={model}", "data.test=t.csv", "out=again").out
    assert printed.split().index("test_unseen") < printed.split().index("test")
    found = json.loads((tmp_path / "again/metrics.json").read_text())
    assert found["test"]["learned_rows"] == 100
    assert found["test_unseen"]["macro_auc"] < CHANCE < found["test"]["macro_auc"]
    assert found["test_unseen"]["map"] == pytest.approx(mlx.evaluate(model, half_seen[100:]).metrics["map"])


def test_init_cannot_pass_learned_rows_off_as_held_out(learned):
    rows, model, _ = learned
    assert train(rows, init=model, seed=1, epochs=3).metrics["val"]["macro_auc"] < CHANCE


def test_a_validation_file_cannot_pass_learned_rows_off_as_held_out(learned):
    rows, _, half_seen = learned
    assert train(rows, text="text", val=half_seen, epochs=15).metrics["val"]["macro_auc"] < CHANCE


def test_thresholds_do_not_flatter_the_validation_figures():
    """Twenty random labels on a hundred rows: thresholds that saw the rows would score far better on them."""
    gaps = []
    for seed in range(3):
        rows = measurements(1600, seed, labels=20, cut=1500, noise=1000)
        found = train(rows[:100], test=rows[100:], epochs=3, folds=2).metrics
        gaps.append(found["val"]["macro_f1"] - found["test"]["macro_f1"])
    assert abs(np.mean(gaps)) < 0.02
