"""What a model knows survives `init=` and `calibrate`, and belongs to that model alone."""

import shutil

import numpy as np
import pytest

import mlx
from tests.defaults.helpers import TOOLS, orders, train


@pytest.fixture(scope="module")
def first(tmp_path_factory):
    folder = tmp_path_factory.mktemp("first") / "run"
    train(orders(320), text="text", decision="review", folds=2, epochs=15, out=folder)
    return folder


def test_init_keeps_the_labels_that_the_new_rows_lack(first):
    recent, later = orders(60, TOOLS[:2], seed=1), orders(160, seed=2)
    model = train(recent, init=first, folds=2, epochs=5).model
    assert sorted(model.labels) == sorted(TOOLS)
    assert mlx.evaluate(model, later).by_label["f1"].min() > 0.9
    assert sorted(train(recent, init=first, keep_labels=False, epochs=1).model.labels) == sorted(TOOLS[:2])


def test_calibrate_keeps_the_rule_and_the_thresholds_that_new_rows_say_nothing_of(first, cli, write):
    write("recent.csv", orders(60, TOOLS[:2], seed=1).to_csv(index=False))
    cli("calibrate", f"model={first}", "data.val=recent.csv", "probabilities=true", "out=again")
    later = orders(160, seed=2)
    before, after = (mlx.load(own).predict_frame(later) for own in (first, "again"))
    assert list(after) == list(before) and "review" in after
    is_other = later.labels.isin(TOOLS[2:]).to_numpy()
    assert after.labels[is_other].tolist() == before.labels[is_other].tolist()
    cli("calibrate", f"model={first}", "decision=f1", "out=plain")
    assert "review" not in mlx.load("plain").predict_frame(later)


def test_a_model_is_not_calibrated_on_another_runs_scores(first, cli, tmp_path):
    shutil.copytree(first, tmp_path / "run")
    train(orders(80, seed=1), text="text", epochs=1).model.save(tmp_path / "run/model", overwrite=True)
    assert "no held-out scores of this model" in cli("calibrate", "model=run", "decision=f1", "out=again", status=1).err


def test_init_takes_the_run_in_memory_and_not_what_now_lies_in_its_folder(tmp_path):
    run = train(orders(80, TOOLS[:2]), text="text", epochs=1, out=tmp_path / "run")
    train(orders(80, TOOLS[4:]), text="text", epochs=1, out=tmp_path / "run", overwrite=True)
    assert run.model.id != mlx.load(tmp_path / "run").id
    model = train(orders(80, TOOLS[:2], seed=1), init=run, epochs=1).model
    assert np.array_equal(model.labels, run.model.labels)
