import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch

import mlx
from mlx.base.components import builtin
from mlx.base.label_map import LabelMap
from mlx.datasets import Labels
from tests import samples
from tests.heads.helpers import problem, ready, train
from tests.samples import fit
from tests.training.test_loop import trained


def inherited(name, places, **options):
    """The scores of a trained head of 12 labels, and of one that inherits the labels at `places`; -1 is a new one."""
    encoding, truth = problem(labels=12, rows=60, tokens=True)
    saved, places = train(ready(name, encoding, truth, **options), encoding, truth, steps=40), torch.tensor(places)
    new_truth = truth[:, places].where(places >= 0, problem(len(places), rows=60, seed=1)[1])
    head, kept = (
        ready(name, encoding, new_truth, **options),
        LabelMap(places[places >= 0], (places >= 0).nonzero()[:, 0]),
    )
    with torch.no_grad():
        head.remap(saved, kept, Labels.from_matrix(list(map(str, range(len(places)))), new_truth.numpy()))
        return saved(encoding)[:, kept.old], head(encoding)[:, kept.new]


@pytest.mark.parametrize("name", builtin("head"))
def test_every_head_keeps_its_scores_when_labels_change_order(name):
    before, after = inherited(name, [3, 0, 11, 1, 2, 10, 9, 4, 5, 8, 7, 6])
    torch.testing.assert_close(after, before, atol=2e-3, rtol=1e-3)


@pytest.mark.parametrize("name", builtin("head"))
@pytest.mark.parametrize("places", [[7, -1, 2, 5], [-1, *range(1, 12), -1, -1]], ids=["fewer", "more"])
def test_every_head_keeps_the_labels_that_remain(name, places):
    before, after = inherited(name, places)
    if name in ("linear", "per_label", "glocal", "query"):  # In the others, a label's score depends on the rest.
        torch.testing.assert_close(after, before, atol=1e-4, rtol=1e-4)
    assert np.corrcoef(before.sigmoid().ravel(), after.sigmoid().ravel())[0, 1] > 0.85


def test_the_linear_member_is_kept_where_the_new_rows_say_nothing(monkeypatch):
    monkeypatch.setattr("mlx.calibration.weights.SHARES", (0.9,))
    old = trained(samples.dataset("text"), epochs=1, lr=1e-6).model
    new = samples.dataset("text", 60, seed=1)
    new = replace(new, labels=Labels.from_matrix(samples.NAMES, new.truth.dense() * [1, 1, np.nan]))
    model = fit(new, start=old, epochs=1, folds=1, lr=1e-6, device="cpu").model
    torch.testing.assert_close(*(own.blend.members["linear"].weight[:, 2] for own in (model, old)))


@pytest.mark.parametrize("kind", ["features", "text", "image"])
def test_init_keeps_labels_by_name_and_adds_new_ones(kind, cli, tiny_bert, tmp_path):
    given = {
        "features": [],
        "text": ["data.text=text", f"encoder.name={tiny_bert}"],
        "image": ["data.image=image", "encoder=cnn"],
    }
    samples.write_table(tmp_path / "old.csv", kind, 40)
    cli("train", "data.train=old.csv", *given[kind], "head=per_label", "head.hidden=3", "trainer.epochs=2", "out=old")
    frame = pd.read_csv(samples.write_table(tmp_path / "new.csv", kind, 40, seed=1))
    frame["labels"] = frame["labels"].str.replace("green", "amber").str.replace("red", "RED")
    frame.iloc[:, ::-1].to_csv("new.csv", index=False)
    notes = cli(
        "train",
        "init=old/model",
        "data.train=new.csv",
        "keep_labels=false",
        "trainer.epochs=1",
        "trainer.lr=0",
        "out=new",
    ).err
    assert "new labels: amber" in notes
    assert "will too: green" in notes
    old, new = mlx.load("old"), mlx.load("new")
    assert new.labels == ["amber", "blue", "RED"]
    assert torch.equal(new.network.heads[-1].hidden_weight[1:], old.network.heads[-1].hidden_weight[[0, 2]])
    assert all(map(torch.equal, new.network.encoders.parameters(), old.network.encoders.parameters()))


def test_init_keeps_old_rows_in_their_folds_and_refuses_what_cannot_change(cli, tmp_path):
    old = pd.read_csv(samples.write_table(tmp_path / "old.csv"))
    pd.concat([pd.read_csv(samples.write_table(tmp_path / "new.csv", seed=1)), old]).to_csv("new.csv", index=False)
    cli("train", "data.train=old.csv", "trainer.epochs=1", "out=old")
    again = ("train", "init=old/model", "data.train=new.csv", "trainer.epochs=1")
    cli(*again, "out=new")
    before, after = (
        json.loads((tmp_path / run / "splits.json").read_text())["held_out_in_fold"] for run in ("old", "new")
    )
    assert after[120:] == before
    notes = cli(*again, "trainer.folds=2", "head=glocal", "out=other").err
    assert json.loads((tmp_path / "other/splits.json").read_text())["held_out_in_fold"][120:] == [
        fold if fold < 2 else -1 for fold in before
    ]
    assert "only the encoder" in notes
    assert "must stay" in cli(*again, "encoder=identity", status=1).err
    assert "cannot change" in cli(*again, "encoder.hidden=8", status=1).err
    assert "holds the init model" in cli(*again, "out=old", "overwrite=true", status=1).err


def test_init_remembers_what_earlier_models_learned(cli, tmp_path):
    for seed, name in enumerate("ab"):
        frame = pd.read_csv(samples.write_table(tmp_path / f"{name}.csv", seed=seed))
        frame = frame.join(frame.pop("labels").str.get_dummies())
        frame.assign(**{"extra": 0.5} if seed else {}).to_csv(f"{name}.csv", index=False)
    cli("train", "data.train=a.csv", "data.labels=[red,green,blue]", "trainer.folds=2", "trainer.epochs=1", "out=first")
    notes = cli("train", "init=first", "data.train=b.csv", "data.test=a.csv", "trainer.epochs=1", "out=second").err
    assert "the model was trained on all of its rows" in notes
    assert "no weights for: extra" in notes
    cli("train", "init=second", "data.train=a.csv", "seed=1", "trainer.epochs=1", "out=third")
    first, third = (json.loads((tmp_path / run / "splits.json").read_text()) for run in ("first", "third"))
    assert third["held_out_in_fold"] == first["held_out_in_fold"]
