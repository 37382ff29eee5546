"""Labels that are known at prediction, on rows whose true conditional probabilities can be worked out."""

import json

import numpy as np
import pandas as pd
import pytest
from fastapi.testclient import TestClient

import mlx
from mlx.bundle.tagger import Tagger
from mlx.serving import create_app
from tests.cli.test_commands import lines

NAMES = ["a", "like a", "unlike a", "seen", "coin"]


def table(rows, seed):
    """The input shows only `seen`. `like a` agrees with `a` in 90% of the rows, and `unlike a` in 10%."""
    random = np.random.default_rng(seed)
    x, draws = random.normal(size=(rows, 2)), random.random((4, rows))
    a = draws[0] < 0.5
    truth = np.column_stack([a, a ^ (draws[1] < 0.1), a ^ (draws[2] < 0.9), x[:, 0] > 0, draws[3] < 0.3])
    return pd.DataFrame({"x": x[:, 0], "y": x[:, 1]} | dict(zip(NAMES, truth.T.astype(int), strict=True)))


def trained(folder, **settings):
    usual = {"labels": NAMES, "folds": 2, "epochs": 6, "progress": False}
    return mlx.train(table(900, 0), out=folder, **usual | settings).model


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return mlx.load(trained(tmp_path_factory.mktemp("run")).folder)


@pytest.fixture(scope="module")
def tree(tmp_path_factory):
    rows = table(300, 0)
    tags = [[name for name in NAMES if row[name]] for row in rows.to_dict("records")]
    settings = {
        "hierarchy": {"top": {"a": None, "coin": None}} | dict.fromkeys(NAMES[1:4]),
        "decision": "review",
        "folds": 2,
        "epochs": 2,
        "progress": False,
    }
    return mlx.train(rows[["x", "y"]].assign(labels=tags), out=tmp_path_factory.mktemp("tree"), **settings).model


NEW = table(2000, 1)
INPUTS, TRUTH = NEW[["x", "y"]], NEW[NAMES].to_numpy()


def test_the_others_get_their_conditional_probabilities(model):
    found = model.predict_frame(INPUTS[:200], given=[{"a": 0}] * 100 + [{"a": 1, "coin": 0}] * 100)
    assert found["a"].tolist() == [0] * 100 + [1] * 100
    halves = [found[half][["like a", "unlike a"]].mean().tolist() for half in (slice(100), slice(100, None))]
    np.testing.assert_allclose(halves, [[0.1, 0.9], [0.9, 0.1]], atol=0.07)
    assert all("a" in row and "like a" in row and "coin" not in row for row in found["labels"][100:])


@pytest.mark.parametrize("kind", ["few", "most", "one positive"])
def test_they_stay_calibrated(model, kind):
    draws = np.random.default_rng(0).random(TRUTH.shape)
    one_positive = (TRUTH > 0) & (draws * TRUTH == (draws * TRUTH).max(axis=1, keepdims=True))
    is_given = {"few": draws < 0.2, "most": draws < 0.8, "one positive": one_positive}[kind]
    found, truth = model.predict_proba(INPUTS, np.where(is_given, TRUTH, np.nan))[~is_given], TRUTH[~is_given]
    bins = np.digitize(found, [0.2, 0.4, 0.6, 0.8])
    assert np.abs(np.bincount(bins, found - truth)).sum() / len(found) < 0.04
    assert np.mean((found - truth) ** 2) < np.mean((model.predict_proba(INPUTS)[~is_given] - truth) ** 2) - 0.01


def test_a_row_with_nothing_given_is_unchanged_and_all_forms_agree(model):
    plain = model.predict_proba(INPUTS[:5])
    found = model.predict_proba(INPUTS[:5], given=[None, [], {"a": None}, ["A "], {"a": True}])
    assert np.array_equal(found[:3], plain[:3])
    frame = pd.DataFrame({"a": [np.nan, np.nan, np.nan, 1, 1]})
    assert np.array_equal(found, model.predict_proba(INPUTS[:5], given=frame))


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ([["a"]], "given has 1 entries, but there are 2 rows"),
        ([[], ["lik a"]], r"given\[1\]: the model has no label 'lik a'.*like a"),
        ([{"a": 0.5}, []], r"given\[0\]: 'a' must be 0 or 1"),
        ({"a": 1}, "an entry for each row"),
        ([3, 4], r"given\[0\]: must be a list"),
    ],
)
def test_mistakes_are_named(model, given, message):
    with pytest.raises(mlx.MlxError, match=message):
        model.predict(INPUTS[:2], given=given)


def test_the_hierarchy_is_obeyed(tree):
    found = tree.predict_frame(INPUTS[:3], given=[["coin"], {"top": 0}, {"like a": 1}])
    assert (found["top"][0], found["a"][1], found["coin"][1]) == (1, 0, 0)
    assert "top" in found["labels"][0] and not {"top", "a", "coin"} & {*found["labels"][1], *found["review"][1]}
    assert found["top"][2] >= found["a"][2] > 0.6
    with pytest.raises(mlx.MlxError, match="'top' is given as 0, but"):
        tree.predict(INPUTS[:1], given=[{"top": 0, "a": 1}])


def test_a_column_gives_them_to_predict_and_complete(model, cli, write, tmp_path):
    write("new.csv", 'x,y,ticks\n1,0,a;seen\n1,0,\n-1,0,"{""a"": 0}"\n')
    expected = list(model.lines([[1, 0], [1, 0], [-1, 0]], given=[["a", "seen"], [], {"a": 0}]))
    for command in ("predict", "complete"):
        cli(command, f"model={model.folder}", "data.input=new.csv", "data.given=ticks", f"out={command}.jsonl")
        for line, wanted in zip(lines(tmp_path / f"{command}.jsonl"), expected, strict=True):
            assert (line["labels"], line["scores"]) == (wanted["labels"], pytest.approx(wanted["scores"], abs=1e-6))
    write("bad.csv", "x,y,ticks\n1,0,a\n1,0,b\n")
    error = cli("predict", f"model={model.folder}", "data.input=bad.csv", "data.given=ticks", status=1).err
    assert "bad.csv" in error and "line 3" in error and "no label 'b'" in error


def test_the_bundle_and_the_servers_agree_with_the_model(tree, tmp_path):
    mlx.export(tree, tmp_path / "bundle")
    rows, given = INPUTS[:4].to_dict("records"), [["coin"], {"top": 0, "seen": 1}, None, {"like a": True}]
    answers = [Tagger(tmp_path / "bundle").predict(rows, given=given)]
    for served in (tree, tmp_path / "bundle"):
        client = TestClient(create_app(served))
        answers.append(client.post("/predict", json={"inputs": rows, "given": given}).json()["predictions"])
        for wrong in ([["b"]], [{"top": 0, "a": 1}], [[], []], [{"a": 2}]):
            reply = client.post("/predict", json={"inputs": rows[:1], "given": wrong})
            assert reply.status_code == 422 and "given" in json.dumps(reply.json())
    for found in answers:
        for line, wanted in zip(found, tree.lines(rows, given=given), strict=True):
            assert line == wanted | {"scores": pytest.approx(wanted["scores"], abs=1e-4)}


def test_links_outlive_changes_of_the_labels(model, tmp_path):
    changed = mlx.calibrate(model, label_map={"a": "z", "seen": None}, out=tmp_path).model
    for name in ("z", "a"):
        found = mlx.load(changed.folder).predict_frame(INPUTS[:50], given=[{name: 0}] * 50)
        assert found["unlike a"].mean() > 0.8 > 0.2 > found["like a"].mean()


@pytest.mark.parametrize("head", ["glocal", "seq2seq"])
def test_a_heads_own_view_does_not_count_twice(head, tmp_path):
    found = mlx.load(trained(tmp_path, head=head).folder).predict_frame(INPUTS[:100], given=[{"a": 0}] * 100)
    assert found["like a"].mean() == pytest.approx(0.1, abs=0.07)


def test_a_shortlist_takes_in_what_is_given(tmp_path):
    model = trained(tmp_path, shortlist=2, epochs=1)
    found = list(model.lines(INPUTS[:20], given=[{"coin": 1, "seen": 0}] * 20))
    assert all(
        line["scores"]["coin"] == 1 and "coin" in line["labels"] and "seen" not in line["labels"] for line in found
    )


def test_suggest_does_not_ask_what_a_known_cell_gives_away(model):
    """By the input alone, the 20 open cells of `like a` would be worth more than the 12 of `coin`."""
    rows = NEW[:32].astype(float).assign(x=0.5, y=0.5)
    rows.loc[:19, "like a"], rows.loc[20:, "coin"] = np.nan, np.nan
    assert mlx.suggest(model, rows, unit="cells", count=1, labels=NAMES)["label"].tolist() == ["coin"]


def test_complete_keeps_the_files_own_cells_beside_the_given_ones(model, write):
    found = mlx.complete(model, write("new.csv", "x,y,seen,a,ticks\n1,0,0,?,coin\n-1,0,1,?,a\n"), given="ticks")
    assert [line["scores"]["seen"] for line in found] == [0, 1] and found[0]["scores"]["coin"] == 1
    assert found[1]["filled"] == ["like a", "unlike a", "coin"] and found[1]["scores"]["like a"] > 0.8
    (line,) = mlx.complete(model, write("one.csv", "x,y,seen,ticks\n1,0,0,coin\n"), given="ticks")
    assert (line["scores"]["seen"], line["filled"]) == (0, ["a", "like a", "unlike a"])
    found = mlx.complete(model, write("same.csv", 'x,y,labels\n1,0,coin\n1,0,"{""a"": 0}"\n'), given="labels")
    assert [len(line["filled"]) for line in found] == [4, 4]
    with pytest.raises(mlx.MlxError, match="contradicts the row's own 'seen'"):
        mlx.complete(model, write("bad.csv", "x,y,seen,a,ticks\n1,0,0,?,seen\n"), given="ticks")


def test_earlier_names_are_given_to_the_model_and_its_bundle(model, tmp_path):
    mlx.calibrate(model, label_map={"seen": "both", "coin": "both", "a": "b", "like a": None}, out=tmp_path / "run")
    mlx.export(merged := mlx.load(tmp_path / "run"), tmp_path / "bundle")
    earlier = [{"coin": 0}, {"coin": 0, "seen": 0}, {"coin": 1, "seen": 0}, {"A": 0}, ["like a"]]
    present, rows = [None, {"both": 0}, {"both": 1}, {"b": 0}, None], [{"x": 1, "y": 0}] * 5
    expected = [pytest.approx(line["scores"], abs=1e-4) for line in merged.lines(rows, given=present)]
    for found in (merged.lines(rows, given=earlier), Tagger(tmp_path / "bundle").predict(rows, given=earlier)):
        assert [line["scores"] for line in found] == expected


def test_a_model_of_label_columns_is_measured_on_a_column_of_lists(model):
    rows = table(40, 1)
    lists = rows[["x", "y"]].assign(labels=[[name for name in NAMES if row[name]] for row in rows.to_dict("records")])
    assert mlx.evaluate(model, lists).metrics["micro_f1"] == mlx.evaluate(model, rows).metrics["micro_f1"]
