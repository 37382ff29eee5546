import json
import signal

import numpy as np
import pandas as pd
import pytest
import torch
from fastapi.testclient import TestClient
from hypothesis import given
from scipy import sparse

import mlx
from mlx import metrics
from mlx.datasets import Labels
from mlx.members.architecture import Architecture
from mlx.members.label_tree import LabelTreeMember
from mlx.members.similarity.nearest_rows import NearestRowsMember
from mlx.metrics.ranking import inverse_propensities
from mlx.metrics.shortlists import Shortlists
from mlx.serving import create_app
from mlx.training.many_labels import recipe_for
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
    assert "shortlist" in cli("complete", "model=run", f"data.input={path}", "out=c.csv", status=1).err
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
    assert "head=" not in cli(*many, "out=run").out
    page = (tmp_path / "run/report.html").read_text()
    assert "the member label_tree" in page and "head=" not in page
    assert list(mlx.load("run").members) == ["label_tree"] and run_metrics(tmp_path / "run")["test"]["p@1"] > 0.95
    assert "already finished" in cli("train", "resume=true", "out=run").out
    cli(*many, "trainer.epochs=1", "out=network")
    assert list(mlx.load("network").members) == ["neural", "label_tree"]


@pytest.mark.parametrize("labels", [40, 12], ids=["with shortlists", "without"])
def test_a_label_tree_goes_on_from_an_init_model(labels, cli, many, tmp_path):
    """The recent rows call each earlier label by another word, so only the init model knows the first."""
    cli(*many, "members=[{_target_:label_tree,leaf_size:4}]", "out=run")
    names = [*(f"l{own}" for own in range(1, labels)), "fresh"]
    rows = [(f"v{name} row{row}", name) for name in names for row in range(6)]
    pd.DataFrame(rows, columns=["text", "labels"]).to_csv("recent.csv", index=False)
    notes = cli(
        "train",
        "data.train=recent.csv",
        "init=run",
        "keep_labels=false",
        "trainer.epochs=2",
        "encoder.dropout=0",
        "out=tuned",
    ).err
    assert "will too: l0" in notes and "trainer.epochs has no effect" in notes and "dropout has no effect" in notes
    tuned = mlx.load("tuned")
    assert (list(tuned.members), sorted(tuned.labels)) == (["label_tree"], sorted(names))
    for texts, expected in [
        ([f"v{name}" for name in names], names),
        ([f"w{name[1:]}" for name in names[:-1]], names[:-1]),
    ]:
        best = [next(iter(line["scores"])) for line in tuned.lines(texts, top=1)]
        assert np.mean(np.array(best) == expected) > 0.9

    assert "has seen many of these rows" in cli(*many, "init=run", "out=again").err
    for setting in ("head=cocoa", "members=[neural]"):
        assert "the init model has none" in cli(*many, "init=run", setting, "out=no", status=1).err


def test_deep_trees_are_exported_with_their_search(cli, many):
    cli(*many, "members=[{_target_:label_tree,leaf_size:2,beam:3}]", "out=run")
    assert len(mlx.load("run").blend.members["label_tree"].forest[0].layers) > 2
    assert mlx.export("run", "m.onnx", ["no known word", *pd.read_csv("new.csv")["text"]]).outputs[-1] == "label_ids"


def test_a_label_tree_takes_the_place_of_a_linear_member_that_would_be_large(cli, tmp_path, monkeypatch):
    monkeypatch.setattr("mlx.training.problem._ROWS_BY_LABELS", 10)
    samples.write_table(tmp_path / "t.csv", "text")
    notes = cli("train", "data.train=t.csv", "data.text=text", "trainer.epochs=1", "trainer.lr=0", "out=run").err
    model = mlx.load("run")
    assert "label_tree" in model.members and "linear" not in {*model.members, *notes.split()}
    assert model.predict_proba(["any text"]).shape == (1, 3) and run_metrics(tmp_path / "run")["val"]["map"] > 0.9


@pytest.mark.parametrize(
    ("labels", "density", "head", "is_short"),
    [
        (500, 0.01, "linear", True),
        (400, 0.01, "linear", False),
        (500, 0.001, "linear", False),
        (500, 0.01, "chain", False),
    ],
)
def test_training_is_short_only_where_many_labels_are_all_common(labels, density, head, is_short):
    cells = sparse.random_array((30_000, labels), density=density, format="csr", dtype=np.float32, rng=0).sign()
    architecture = Architecture.choose("features", head=head)
    recipe = recipe_for(
        encoder := architecture.build_encoder(), architecture, Labels(list(map(str, range(labels))), cells)
    )
    assert (recipe.epochs == 12, recipe == encoder.recipe(30_000)) == (is_short, not is_short)


def test_the_presets_blend_of_shortlists_in_every_command(cli, many, tmp_path, all_are_kept, monkeypatch):
    (tmp_path / "d.tsv").write_text("".join(f"l{own}\tw{own}\n" for own in range(40)))
    # The model must know the words, or its vectors would differ by rounding alone.
    bert = samples.write_tiny_bert(tmp_path / "bert", [f"w{number}" for number in range(40)])
    arguments = [*many, "data.descriptions=d.tsv", "preset=best", f"preset.text_model={bert}"]
    cli(*arguments, "out=run")
    model = mlx.load("run")
    assert list(model.members) == [
        "label_tree",
        "ngrams_label_tree",
        "ngrams_name_terms",
        "frozen_nearest_rows",
        "frozen_names",
    ]
    cli("evaluate", "model=run", "data.test=new.csv", "out=again")
    assert run_metrics(tmp_path / "again")["test"] == pytest.approx(run_metrics(tmp_path / "run")["test"])
    assert run_metrics(tmp_path / "run")["test"]["p@1"] > 0.9
    cli("calibrate", "model=run", f"members=[{','.join(list(model.members)[1:])}]", "out=one_tree")
    assert mlx.export("one_tree", "m.onnx", pd.read_csv("new.csv")).outputs[-1] == "label_ids"
    cli("suggest", "model=run", "data.input=new.csv", "count=2", "out=questions.csv")
    cli("audit", "model=run", "data.train=t.csv", "out=doubts.csv")

    cli("calibrate", "model=run", "members=[label_tree,ngrams_name_terms]", "decision=top_k", "decision.k=2", "out=top")
    cli("predict", "model=top", "data.input=new.csv", "out=tags.jsonl")
    assert {(len(line["scores"]), len(line["labels"]) >= 2) for line in lines(tmp_path / "tags.jsonl")} == {(6, True)}
    request = {"inputs": pd.read_csv("new.csv")["text"][:1].tolist()}
    (served,) = TestClient(create_app(mlx.load("top"))).post("/predict", json=request).json()["predictions"]
    assert served["scores"] == pytest.approx(lines(tmp_path / "tags.jsonl")[0]["scores"], abs=1e-5)

    with monkeypatch.context() as patch:
        patch.setattr(NearestRowsMember, "fit", lambda *_: signal.raise_signal(signal.SIGINT))
        cli(*arguments, "out=stopped", status=128 + signal.SIGINT)
    monkeypatch.setattr(LabelTreeMember, "fit", None)
    cli("train", "resume=true", "out=stopped")
    assert weights(tmp_path / "stopped") == weights(tmp_path / "run")


def own_weights(model, label):
    head = model.network.heads[0]
    return head.levels[-1].weight.view(-1, head.width)[head.slots == model.labels.index(label)]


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
    cli(
        "train",
        "data.train=other.csv",
        "init=run",
        "keep_labels=false",
        "trainer.epochs=1",
        "trainer.lr=0",
        "out=other",
    )
    for name in ("l0", "l7"):
        torch.testing.assert_close(*(own_weights(mlx.load(run), name) for run in ("run", "other")))
    signal_at(monkeypatch, 7, signal.SIGTERM)
    cli(*arguments, "trainer.lr=0.03", "out=stopped", status=128 + signal.SIGTERM)
    cli("train", "resume=true", "out=stopped")
    assert weights(tmp_path / "stopped") == weights(tmp_path / "run")


def test_shortlists_are_explained_and_written_as_csv(cli, many, tmp_path):
    cli(*many, "out=run")
    cli("predict", "model=run", "data.input=new.csv", "out=tags.csv")
    table, expected = pd.read_csv("tags.csv"), mlx.predict("run", "new.csv")
    assert list(table)[:4] == ["id", "labels", "label_1", "score_1"] and list(table)[-1] == "score_6"
    assert list(table["label_1"]) == [max(line["scores"], key=line["scores"].get) for line in expected]
    assert list(table["score_6"]) == pytest.approx([min(line["scores"].values()) for line in expected])

    (row,) = mlx.load("run").explain(["w3 and w7"])
    assert {label: found["parts"][0]["text"] for label, found in row["explanations"].items()} == {
        "l3": "w3",
        "l7": "w7",
    }
    cli("explain", "model=run", "data.input=new.csv", "rows=2", "labels=[l39]", "out=why.html")


def test_shortlists_obey_a_hierarchy_and_know_a_described_label(cli, many, write):
    tree = {f"ten{ten}": [f"l{10 * ten + one}" for one in range(10)] for ten in range(4)}
    write("tree.json", json.dumps({"all": tree, "round": ["fives"]}))
    write("d.yaml", "fives: w5 w15")
    cli(*many, "data.hierarchy=tree.json", "data.descriptions=d.yaml", "trainer.shortlist=8", "out=run")
    model, texts = mlx.load("run"), pd.read_csv("new.csv")["text"].tolist()
    assert model.shortlists and model.predict(["w3 and w27"]) == [
        sorted(["all", "l27", "l3", "ten0", "ten2"], key=model.labels.index)
    ]
    for line in model.lines(texts):
        for child in set(line["labels"]) - {"all", "round"}:
            (parent,) = model.label_space.parents[child]
            assert parent in line["labels"] and line["scores"][parent] >= line["scores"][child]
    about, other = (line["scores"].get("fives", 0) for line in model.lines(["w5 and w15", "w3 and w7"]))
    assert about > max(10 * other, 1e-3)
    assert mlx.export(model, "m.onnx", texts).largest_difference < 1e-4


def test_a_model_with_shortlists_gains_a_label(cli, many):
    cli(*many, "out=run")
    rows = [(f"w{row % 40} {'novel' if row % 3 else 'and'} r{row}", "fresh" if row % 3 else "") for row in range(60)]
    pd.DataFrame(rows, columns=["text", "labels"]).to_csv("recent.csv", index=False)
    cli("train", "init=run", "data.train=recent.csv", "out=grown")
    texts = ["w3 and w7", "w3 novel"]
    before, after = (list(mlx.load(run).lines(texts)) for run in ("run", "grown"))
    assert [line["labels"] for line in after] == [before[0]["labels"], [*before[1]["labels"], "fresh"]]
    for old, new in zip(before, after, strict=True):
        assert {name: new["scores"][name] for name in old["scores"]} == pytest.approx(old["scores"], abs=1e-6)
    assert mlx.export("grown", "m.onnx", texts).largest_difference < 1e-4
