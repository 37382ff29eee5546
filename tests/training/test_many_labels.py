import signal

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from scipy import sparse

import mlx
from mlx import metrics
from mlx.datasets import Labels
from mlx.metrics.ranking import inverse_propensities
from mlx.metrics.shortlists import Shortlists
from tests import samples
from tests.cli.test_commands import lines
from tests.cli.test_commands import metrics as run_metrics
from tests.heads.helpers import problem, ready, total_loss
from tests.strategies import cases
from tests.training.test_resume import signal_at, weights


@given(cases(unknown=True))
def test_shortlist_metrics_are_those_of_the_truncated_scores(case):
    truth, scores = case
    columns = np.argsort(-scores, axis=1)[:, :2]
    listed, truncated = np.take_along_axis(scores, columns, 1), np.full_like(scores, -9)
    np.put_along_axis(truncated, columns, listed, 1)
    rarity = 1 + np.arange(truth.shape[1])
    found = metrics.all_metrics(Shortlists(sparse.csr_array(truth), listed, columns), listed >= 0.5, weights=rarity)
    assert found == pytest.approx(metrics.evaluate(truth, truncated, inverse_propensities=rarity), nan_ok=True)


def test_propensity_scored_precision_by_hand():
    found = metrics.evaluate([[1, 1, 0], [0, 0, 1]], [[3, 2, 1], [3, 2, 1]], ks=[1, 2], inverse_propensities=[1, 2, 4])
    assert [found["psp@1"], found["psp@2"]] == pytest.approx([1 / (2 + 4), 3 / (3 + 4)])
    assert inverse_propensities(np.array([1, 10]), 1000) == pytest.approx([6.9078, 3.5521], abs=1e-3)


def test_sampled_negatives_are_unbiased():
    encoding, truth = problem(40, rows=3, unknown=0.05)
    truth[:, 10:] = 0
    head = ready("linear", encoding, truth, negatives=8)
    exact = total_loss(head, encoding, truth).item()
    draws = torch.stack([total_loss(head.train(), encoding, truth) for _ in range(500)])
    assert draws.std() > 0
    assert draws.mean().item() == pytest.approx(exact, rel=0.02)


def test_the_whole_way_without_a_dense_label_matrix(cli, tmp_path, monkeypatch):
    dense = Labels.dense
    monkeypatch.setattr(Labels, "dense", lambda self: pytest.fail("made dense") if self.names[1:] else dense(self))
    path = samples.write_table(tmp_path / "t.csv", rows=200)
    cli(
        "train",
        f"data.train={path}",
        f"data.test={path}",
        "head.negatives=2",
        "trainer.epochs=20",
        "trainer.shortlist=2",
        "out=run",
    )
    assert run_metrics(tmp_path / "run")["test"]["micro_f1"] > 0.8
    cli("calibrate", "model=run", "decision=top_k", "decision.k=1", "out=top")
    assert "every score" in cli("calibrate", "model=run", "decision=stacked", status=1).err
    cli("predict", "model=top", f"data.input={path}", "out=tags.jsonl")
    for line in lines(tmp_path / "tags.jsonl"):
        assert (len(line["scores"]), line["labels"]) == (2, [max(line["scores"], key=line["scores"].get)])
    assert mlx.load(tmp_path / "run").predict_proba(np.zeros((4, 5))).nnz == 8


@pytest.fixture
def many(monkeypatch, tmp_path):
    """Forty labels count as very many. Each has a word of its own."""
    monkeypatch.setattr("mlx.heads.base.MANY_LABELS", 20)
    monkeypatch.setattr("mlx.members.settings.SHORTLIST", 6)
    for name, rows in {"t.csv": 300, "new.csv": 40}.items():
        chosen = np.random.default_rng(rows).integers(40, size=(rows, 2))
        columns = {
            "text": [f"w{one} and w{two}" for one, two in chosen],
            "labels": [f"l{one}|l{two}" for one, two in chosen],
        }
        pd.DataFrame(columns).to_csv(tmp_path / name, index=False)
    return ["train", "data.train=t.csv", "data.test=new.csv", "data.text=text"]


def test_a_label_tree_is_the_default_unless_a_setting_asks_for_a_network(cli, many, tmp_path):
    cli(*many, "out=run")
    assert list(mlx.load("run").members) == ["label_tree"] and run_metrics(tmp_path / "run")["test"]["p@1"] > 0.95
    assert "already finished" in cli("train", "resume=true", "out=run").out
    assert "members=[neural] trains one" in cli(*many, "init=run", "out=no", status=1).err
    cli(*many, "trainer.epochs=1", "out=network")
    assert list(mlx.load("network").members) == ["neural", "label_tree"]


def test_a_blend_of_shortlists_in_every_command(cli, many, tmp_path):
    cli(*many, "members=[{_target_:label_tree,leaf_size:4,beam:3,trees:2},ngrams_label_tree]", "out=run")
    cli("evaluate", "model=run", "data.test=new.csv", "out=again")
    assert run_metrics(tmp_path / "again")["test"] == pytest.approx(run_metrics(tmp_path / "run")["test"])
    assert run_metrics(tmp_path / "run")["test"]["micro_f1"] > 0.9
    cli("calibrate", "model=run", "decision=top_k", "decision.k=2", "out=top")
    cli("predict", "model=top", "data.input=new.csv", "out=tags.jsonl")
    assert {(len(line["scores"]), len(line["labels"]) >= 2) for line in lines(tmp_path / "tags.jsonl")} == {(6, True)}
    assert mlx.export("run", "m.onnx", pd.read_csv("new.csv")).outputs[-1] == "label_ids"


def test_the_tree_head_in_every_command(cli, many, tmp_path, monkeypatch):
    many += ["encoder.skip_path=false"]
    arguments = [*many, "head=tree", "head.leaf_size=4", "head.beam=2", "trainer.epochs=12", "trainer.folds=2"]
    cli(*arguments, "trainer.lr=0.03", "out=run")
    assert run_metrics(tmp_path / "run")["test"]["p@1"] > 0.9
    cli("evaluate", "model=run", "data.test=new.csv", "out=again")
    assert run_metrics(tmp_path / "again")["test"] == pytest.approx(run_metrics(tmp_path / "run")["test"])
    assert mlx.export("run", "m.onnx", pd.read_csv("new.csv")).outputs[-1] == "label_ids"
    cli(*many, "init=run", "trainer.epochs=1", "trainer.lr=0", "out=tuned")
    assert run_metrics(tmp_path / "tuned")["test"]["p@1"] == run_metrics(tmp_path / "run")["test"]["p@1"]
    (tmp_path / "other.csv").write_text((tmp_path / "t.csv").read_text().replace("l39", "new"))
    assert "cannot change its labels" in cli("train", "data.train=other.csv", "init=run", "out=no", status=1).err
    signal_at(monkeypatch, 7, signal.SIGTERM)
    cli(*arguments, "trainer.lr=0.03", "out=stopped", status=128 + signal.SIGTERM)
    cli("train", "resume=true", "out=stopped")
    assert weights(tmp_path / "stopped") == weights(tmp_path / "run")


@pytest.mark.parametrize(
    ("setting", "what"),
    [("data.hierarchy=/", "a hierarchy"), ("data.descriptions=d.json", "only a description")],
)
def test_what_needs_every_score_is_refused_with_a_shortlist(setting, what, cli, tmp_path):
    (tmp_path / "t.csv").write_text("text,labels\n" + "".join(f"a w{row},l/{row % 3}\n" for row in range(30)))
    (tmp_path / "d.json").write_text('{"extra": "more"}')
    error = cli("train", "data.train=t.csv", "data.text=text", "trainer.shortlist=2", setting, status=1).err
    assert f"{what} needs every score" in error
