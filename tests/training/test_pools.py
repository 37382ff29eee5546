"""Training from descriptions and unlabelled rows."""

import json

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.linear_model import Ridge

import mlx
from mlx.encoders.text.transformer import Transformer
from mlx.members.self_taught.solvers import Design, LogisticCorrection, ridge
from tests import samples
from tests.cli.test_commands import lines, metrics

# Each label has a word that its description gives, and one that only comes with it.
WORDS = {f"label{number}": (f"said{number}", f"unsaid{number}") for number in range(8)}
DESCRIPTIONS = {name: said for name, (said, _) in WORDS.items()}


def posts(rows, seed, says=0.8):
    random = np.random.default_rng(seed)
    labels = [[name] for name in random.choice(list(WORDS), rows)]

    def text(said, unsaid):
        return " ".join(
            [
                *[said] * int(random.random() < says),
                unsaid,
                f"w{random.integers(10**6)}",
                *random.choice(samples.FILLERS, 3),
            ]
        )

    return pd.DataFrame({"text": [text(*WORDS[name]) for (name,) in labels], "labels": labels})


@pytest.fixture
def first(cli, write, tiny_bert, tmp_path):
    posts(300, 0)[["text"]].to_csv(tmp_path / "pool.csv", index=False)
    write("topics.json", json.dumps(DESCRIPTIONS))
    return [
        "train",
        "data.pool=pool.csv",
        "data.text=text",
        "data.descriptions=topics.json",
        f"encoder.name={tiny_bert}",
    ]


def test_no_labels_give_an_ordinary_model_and_no_figure(first, cli, tmp_path):
    printed = cli(*first, "out=runs/first").out
    assert "Nothing has been checked against people's labels" in printed and "f1" not in printed
    assert metrics(tmp_path / "runs/first") == {} and "unsaid3" in (tmp_path / "runs/first/samples.html").read_text()
    posts(80, 1, says=0).to_json(tmp_path / "test.jsonl", orient="records", lines=True)
    cli("evaluate", "model=runs/first", "data.test=test.jsonl", "out=checked")
    assert metrics(tmp_path / "checked")["test"]["map"] > 0.8  # By words that no description has.
    cli("explain", "model=runs/first", "data.input=test.jsonl", "out=why.jsonl")
    cli("export", "model=runs/first", "out=m.onnx")
    assert "data.val=" in cli("calibrate", "model=runs/first", "decision=f1", status=1).err
    cli("calibrate", "model=runs/first", "decision=f1", "data.val=test.jsonl", "out=calibrated")
    cli("train", "init=runs/first", "data.train=test.jsonl", "out=further")
    assert list(mlx.load("further").members) == ["self_taught"]


def test_answers_alone_train_and_nothing_is_encoded_twice(first, cli, tmp_path, monkeypatch):
    cli(*first, "out=runs/first")
    encoded, prepare = [], Transformer.prepare
    monkeypatch.setattr(Transformer, "prepare", lambda self, texts: encoded.append(len(texts)) or prepare(self, texts))
    cli("suggest", "model=runs/first", "data.input=pool.csv", "count=16", "out=questions.csv")
    sheet = pd.read_csv("questions.csv", encoding="utf-8-sig")
    sheet["labels"] = "label" + sheet["input"].str.extract(r"unsaid(\d)")
    assert sheet["labels"].nunique() >= 6
    sheet.to_csv("answers.csv", index=False)
    cli(*first, "data.answers=answers.csv", "out=runs/second")
    assert metrics(tmp_path / "runs/second")["val"]["rows"] == 16 and sum(encoded) < 100


def test_a_pool_that_misleads_is_dropped(tiny_bert, tmp_path, caplog):
    caplog.set_level("INFO", "mlx")
    pool = [f"said{n % 8} unsaid{(n + 1) % 8} w{n}" for n in range(400)]
    settings = {"text": "text", "descriptions": DESCRIPTIONS, "encoder": str(tiny_bert), "progress": False}
    mlx.train(posts(60, 0, says=0.5), pool=pd.DataFrame({"text": pool}), out=tmp_path / "run", **settings)
    assert "the unlabelled rows are not learned from" in caplog.text


def test_beside_other_members_it_earns_a_share(tiny_bert, tmp_path, monkeypatch):
    choice = {"_target_": "paired", "name": str(tiny_bert)}
    monkeypatch.setattr("mlx.training.pool_plans.described_encoder", lambda *_: choice)
    settings = {"text": "text", "descriptions": DESCRIPTIONS, "head": "cocoa", "epochs": 1, "progress": False}
    run = mlx.train(posts(24, 1), pool=posts(300, 0), out=tmp_path / "run", **settings)
    assert run.model.members["described"] > 0
    np.testing.assert_allclose(
        *(model.predict_proba(["unsaid1"]) for model in (run.model, mlx.load(run.folder))), atol=1e-5
    )


def test_images_go_by_the_text_side(cli, tmp_path, tiny_bert, write):
    siglip = samples.write_tiny_bert(tmp_path / "siglip")
    samples.write_tiny_vision(siglip, "Siglip")
    samples.write_table(tmp_path / "pool/t.csv", "image", 20)
    (tmp_path / "pool/t.csv").unlink()
    write("names.yaml", "[red, green, blue]")
    cli("train", "data.pool=pool", "data.descriptions=names.yaml", f"encoder.name={siglip}", "out=run")
    cli("predict", "model=run", "data.input=pool", "out=tags.jsonl")
    assert len({line["scores"]["red"] for line in lines(tmp_path / "tags.jsonl")}) == 20


@pytest.mark.parametrize(
    ("extra", "message"),
    [
        ("head=cocoa", "head= cannot be used, since no row has people's labels"),
        ("decision=precision", "is fitted on labels"),
        ("data.descriptions=null", "say what the labels are"),
        ("data.text=null", "needs texts or images"),
    ],
)
def test_what_needs_labels_is_refused(extra, message, first, cli):
    kept = [argument for argument in first if argument.partition("=")[0] != extra.partition("=")[0]]
    assert message in cli(*kept, extra, status=1).err


def test_the_solvers_reach_their_optima():
    random = np.random.default_rng(0)
    dense, terms = (
        random.normal(size=(40, 3)).astype("f4"),
        sparse.random_array((40, 60), density=0.1, rng=0, dtype="f4").tocsr(),
    )
    design, whole, truth = Design([dense, terms]), np.hstack([dense, terms.toarray()]), samples.truth(40).astype("f4")
    np.testing.assert_allclose(
        ridge(design, truth, 2.0), Ridge(2.0, fit_intercept=False).fit(whole, truth).coef_.T, atol=5e-3
    )
    regression, prior = LogisticCorrection(design, truth, np.ones(40), 3.0), random.normal(size=(40, 3))
    found = regression.fit(prior, np.zeros(3), np.arange(40))
    weights = regression.to_weights(found.weights)
    errors = 1 / (1 + np.exp(-(found.gain * prior + whole @ weights + found.offset))) - truth
    np.testing.assert_allclose(whole.T @ errors, -weights / 3.0, atol=0.02)


def test_a_few_answers_update_the_student_of_a_model_without_labels(first, cli, caplog, monkeypatch):
    monkeypatch.setattr("mlx.training.distillation._ENOUGH_ROWS", 0)
    cli(*first, "out=teacher")
    student = mlx.distill("teacher", "pool.csv", max_mb=0.3, epochs=8, out="student", progress=False)
    updated = mlx.train(posts(24, 5), init=student, out="updated", progress=False)
    change = mlx.evaluate(updated, posts(200, 6), baseline=student).change
    assert change.baseline.metrics["macro_f1"] > 0.8 and change.difference["macro_f1"].value > -0.01
    assert updated.model.blend.added and "earlier release" not in caplog.text
