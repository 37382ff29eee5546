"""What goes wrong around a run must not spoil it."""

import subprocess
import sys

import numpy as np
import pytest

import mlx
from mlx.base.storage import write_json
from mlx.datasets import Dataset, Labels, as_inputs
from tests import samples


def test_very_uneven_bags_train_as_if_they_were_padded(monkeypatch):
    random, truth = np.random.default_rng(0), samples.truth(24)
    bags = [random.normal(size=(3000 if row == 5 else 3, 4)) for row in range(24)]
    rows = Dataset("bags", np.arange(24), as_inputs(bags), Labels.from_matrix(samples.NAMES, truth))

    def scores():
        encoder = {"_target_": "mlp", "dropout": 0, "input_dropout": 0}
        return samples.fit(rows, epochs=2, folds=2, encoder=encoder).held_out.scores

    monkeypatch.setattr("mlx.encoders.base._PADDING_OF_A_PASS", 1000)
    in_pieces = scores()
    monkeypatch.setattr("mlx.encoders.base._PADDING_OF_A_PASS", 10**9)
    np.testing.assert_allclose(in_pieces, scores(), atol=1e-3)


@pytest.mark.parametrize("damage", ["changed", "missing", "cut"])
def test_a_members_damaged_checkpoint_is_fitted_again(damage, tmp_path):
    table, out = samples.write_table(tmp_path / "t.csv", "text", 40), tmp_path / "run"
    settings = {"text": "text", "members": ["linear", "kernel"], "folds": 2, "out": out, "progress": False}
    first = mlx.train(table, **settings).model.predict_proba(["red boat"])
    stored = out / "member_checkpoints/linear/fitted/checkpoint.pt"
    content = bytearray(stored.read_bytes())
    content[len(content) // 2 : len(content) // 2 + 64] = b"\x7f" * 64
    stored.unlink() if damage == "missing" else stored.write_bytes(content if damage == "changed" else content[:99])
    np.testing.assert_allclose(mlx.train(table, resume=True, **settings).model.predict_proba(["red boat"]), first)


def test_an_image_that_vanishes_between_members_is_skipped(tmp_path, tiny_dino, caplog):
    table = samples.write_table(tmp_path / "t.csv", "image", 40)

    class Deleting(mlx.Callback):
        def on_epoch_end(self, state):
            (tmp_path / "t3.png").unlink(missing_ok=True)

    preset = {"_target_": "best", "image_model": str(tiny_dino)}
    settings = {"encoder": {"_target_": "cnn", "image_size": 8}, "members": ["neural", "frozen_kernel"], "epochs": 1}
    settings |= {"preset": preset, "unreadable": "skip", "callbacks": [Deleting()], "progress": False, "folds": 2}
    run = mlx.train(table, image="image", out=tmp_path / "run", **settings)
    assert run.leaderboard["note"].str.startswith("left out").sum() == 0 and "skipped the unreadable" in caplog.text


def test_a_failing_report_costs_no_figures(tmp_path, monkeypatch, caplog):
    monkeypatch.setattr("jinja2.Template.render", lambda *_, **__: 1 / 0)
    monkeypatch.setattr("jinja2.Template.generate", lambda *_, **__: 1 / 0)
    mlx.train(samples.write_table(tmp_path / "t.csv", rows=30), epochs=1, out=tmp_path / "run", progress=False)
    assert (tmp_path / "run/metrics.json").exists() and "report.html could not be written" in caplog.text


def test_the_draft_of_a_killed_writer_is_removed_by_the_next(tmp_path):
    killed = "import os, pathlib, sys; from mlx.base.storage import replacing\n"
    killed += "with replacing(pathlib.Path(sys.argv[1])) as draft: draft.mkdir(); os._exit(9)"
    subprocess.run([sys.executable, "-c", killed, tmp_path / "model"], env=samples.environment())
    assert len(list(tmp_path.glob(".*.partial"))) == 1
    write_json(tmp_path / "other.json", {})
    assert [path.name for path in tmp_path.iterdir()] == ["other.json"]
