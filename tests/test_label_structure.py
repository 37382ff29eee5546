"""Hierarchies, descriptions, added labels and the review queue, through the commands."""

import json

import numpy as np
import onnxruntime
import pandas as pd
import pytest
import torch
from fastapi.testclient import TestClient

import mlx
from mlx.base.components import Component
from mlx.datasets import Dataset, Labels, LabelSpace, Texts
from mlx.datasets.parsing.table import objects
from mlx.datasets.sources import Sources
from mlx.encoders import Encoding
from mlx.encoders.frozen import EncodingCache
from mlx.evaluation import score
from mlx.export import feed
from mlx.serving import create_app
from tests import samples
from tests.cli.test_commands import lines, metrics
from tests.heads.helpers import WIDTH, problem, ready, train
from tests.samples import fit

QUICK = ["trainer.epochs=4", "trainer.folds=2"]
TREE = {"colour": {"warm": ["red"], "cold": ["green", "blue"]}}


def test_a_hierarchy_with_a_review_queue_in_every_command(cli, write, tmp_path):
    samples.write_table(tmp_path / "t.csv")
    new = samples.write_table(tmp_path / "new.csv", rows=30, seed=1)
    tree = write("tree.json", json.dumps(TREE | {"<b>": []}))
    data = ["data.train=t.csv", "data.test=new.csv", f"data.hierarchy={tree}", "head=conditional"]
    printed = cli(
        "train", *data, "decision=review", "decision.precision=0.97", "decision.confidence=0", *QUICK, "out=run"
    ).out
    assert "The goal was a precision of 0.97; on test it is" in printed and "level (test)" in printed
    cli("evaluate", "model=run", "data.test=new.csv", "out=evaluated")
    cli(
        "calibrate",
        "model=run",
        "data.test=new.csv",
        "decision=review",
        "decision.precision=0.97",
        "decision.confidence=0",
        "out=again",
    )
    figures = metrics(tmp_path / "run")["test"]
    assert metrics(tmp_path / "evaluated")["test"] == metrics(tmp_path / "again")["test"] == pytest.approx(figures)
    page = (tmp_path / "run/report.html").read_text()
    assert 'id="tree"' in page and 'id="review"' in page and "<bdi><b>" not in page

    for out in ["tags.jsonl", "tags.csv"] * 2:
        cli("predict", "model=run", "data.input=new.csv", f"out={out}")
    found, model, rows = lines(tmp_path / "tags.jsonl"), mlx.load("run"), pd.read_csv(new).filter(like="x")
    assert 0 < figures["automated_rows"] == pytest.approx(np.mean([not line["review"] for line in found]))
    assert any(line["review"] for line in found) and list(pd.read_csv("tags.csv"))[1:3] == ["labels", "review"]
    assert all({"warm", "colour"} <= set(line["labels"]) for line in found if "red" in line["labels"])
    served = TestClient(create_app(model)).post("/predict", json={"inputs": rows.to_dict("records")}).json()
    assert [line["review"] for line in served["predictions"]] == model.predict_frame(rows)["review"].tolist()
    assert mlx.export(model, "m.onnx", rows).outputs[-1] == "review"
    review = onnxruntime.InferenceSession("m.onnx").run(None, feed(model, rows))[-1]
    assert list(map(model.names, review)) == [line["review"] for line in found]

    rows.assign(red=1, green="?", blue=0).to_csv("partial.csv", index=False)
    cli("complete", "model=run", "data.input=partial.csv", "data.labels=[red,green,blue]", "out=filled.jsonl")
    assert all("warm" in own["labels"] and "warm" not in own["filled"] for own in lines(tmp_path / "filled.jsonl"))

    cli("train", "init=run", "data.train=t.csv", "trainer.epochs=1", "out=next")
    assert mlx.load("next").label_space.parents["red"] == ["warm"]


def test_inspect_offers_a_hierarchy_that_trains(cli, tmp_path):
    frame = pd.read_csv(samples.write_table(tmp_path / "t.csv"), keep_default_na=False)
    frame.assign(labels=frame["labels"].str.replace("blue", "blue|green")).to_csv("t.csv", index=False)
    assert "implies" in cli("inspect", "data.train=t.csv", "out=tree.json").out
    (tmp_path / "tree.json").write_text((tmp_path / "tree.json").read_text() + "\n")
    assert "overwrite=true" in cli("inspect", "data.train=t.csv", "out=tree.json", status=1).err
    cli("train", "data.train=t.csv", "data.hierarchy=tree.json", *QUICK, "out=run")
    assert mlx.load("run").label_space.parents == {"blue": ["green"]}


def test_conditional_is_a_product_along_the_ancestors():
    head, pooled = Component.of("head", "conditional").build(WIDTH, 3), torch.randn(4, WIDTH)
    space = LabelSpace("abc", {"c": ["a", "b"]})
    head.setup(Labels(space, Labels.from_matrix(space, np.tri(3).T).matrix), None)
    given = (pooled @ head.weight.T + head.bias).sigmoid()
    expected = torch.stack([given[:, 0], given[:, 1], given.prod(dim=1)], dim=1)
    torch.testing.assert_close(head(Encoding(pooled)).sigmoid(), expected, atol=1e-4, rtol=0)


def test_mllocs_code_learns_the_cluster_of_a_rows_labels():
    encoding, truth = problem(labels=2, rows=60)
    head = train(ready("mlloc", encoding, truth, clusters=4, code_weight=1.0), encoding, truth)
    assert (head.centres.T[head.coder(encoding.pooled).argmax(dim=1)] == truth).all(dim=1).float().mean() > 0.9


def without_blue(path, **options):
    frame = pd.read_csv(samples.write_table(path, "text", **options), keep_default_na=False)
    frame.assign(labels=frame["labels"].str.replace(r"\|?blue", "", regex=True)).to_csv(path, index=False)


@pytest.mark.parametrize("encoder", ["tfidf", "frozen"])
def test_a_described_label_is_scored_without_a_training_row(encoder, cli, write, tmp_path, tiny_bert):
    without_blue(tmp_path / "t.csv")
    samples.write_table(tmp_path / "new.csv", "text", seed=1)
    frozen = [f"encoder.name={tiny_bert}", "encoder.frozen=true"] * (encoder == "frozen")
    data = ["data.train=t.csv", "data.text=text", f"data.descriptions={write('d.yaml', 'blue: blue')}"]
    assert "unmeasured: blue" in cli("train", *data, *frozen, *QUICK, "out=run").out
    assert not pd.read_csv("run/per_label_val.csv", index_col=0).loc["blue", "trained"]
    assert mlx.evaluate("run", "new.csv").by_label.loc["blue", "auc"] > 0.85
    assert 0.1 < mlx.load("run").predict_frame(pd.read_csv("new.csv"))["blue"].mean() < 0.8


def test_descriptions_that_nothing_can_use_are_named(cli, write, tmp_path):
    samples.write_table(tmp_path / "t.csv")
    arguments = ["train", "data.train=t.csv", *QUICK]
    assert "descriptions has no effect" in cli(*arguments, f"data.descriptions={write('d.yaml', 'red: hot')}").err
    assert "only a description" in cli(*arguments, f"data.descriptions={write('d.yaml', 'pink: pale')}", status=1).err


def test_a_heads_weights_start_at_the_descriptions(tiny_bert):
    data = samples.dataset("text")
    space = LabelSpace(samples.NAMES, descriptions={"red": "red"})
    data = Dataset("texts", data.ids, data.inputs, Labels(space, data.labels.matrix))
    fitted = fit(data, encoder={"name": str(tiny_bert)}, epochs=1, lr=0, val_size=0.5)
    assert fitted.held_out.validation_metrics()[0]["macro_auc"] > 0.8


def test_clips_descriptions_rank_images_as_its_own_logits_do(tmp_path, tiny_bert):
    from transformers import AutoTokenizer, CLIPModel

    AutoTokenizer.from_pretrained(tiny_bert).save_pretrained(folder := samples.write_tiny_vision(tmp_path, "CLIP"))
    data, whole = samples.dataset("image", 20), CLIPModel.from_pretrained(folder).eval()
    encoder = (
        Component.of("encoder", {"_target_": "hf_vision", "name": str(folder), "frozen": True}).build().fit(data.inputs)
    )
    cache = EncodingCache(torch.device("cpu"))
    pooled, (vector,) = (
        cache.encodings(encoder, data.inputs).pooled,
        encoder.description_vectors(Texts(objects(["red"])), cache),
    )
    with torch.no_grad():
        text = whole.get_text_features(
            **AutoTokenizer.from_pretrained(folder)(["a photo of red."], return_tensors="pt")
        ).pooler_output[0]
        expected = whole.visual_projection(torch.tensor(pooled)) @ text / text.norm()
    np.testing.assert_allclose(pooled @ vector, expected, atol=1e-4)
    space = LabelSpace([*samples.NAMES, "blue boat"], descriptions={"blue boat": "red"})
    data = Dataset("images", data.ids, data.inputs, data.labels.aligned(space))
    model = fit(data, encoder={"name": str(folder), "frozen": True}, epochs=1).model
    assert model.blend.weights["names"].sole == (3,)


def test_keep_labels_adds_a_label_and_its_word_and_leaves_the_others_as_they_were(cli, tmp_path):
    frame = pd.read_csv(samples.write_table(tmp_path / "t.csv", "text"), keep_default_na=False)
    frame[~frame["labels"].str.contains("blue")].to_csv("old.csv", index=False)
    frame[:50].assign(labels=frame["labels"].str.extract("(blue)")[0]).to_csv("few.csv", index=False)
    cli("train", "data.train=old.csv", "data.text=text", *QUICK, "out=old")
    adding = ["train", "init=old", "keep_labels=true", "data.train=few.csv", *QUICK]
    assert "the init model's probabilities and thresholds: 2" in cli(*adding, "out=grown").err
    cli("calibrate", "model=grown", "probabilities=true", "out=calibrated")
    old, new = mlx.load("old"), pd.read_csv(samples.write_table(tmp_path / "new.csv", "text", seed=1))
    for model in map(mlx.load, ["grown", "calibrated"]):
        assert model.labels == [*old.labels, "blue"]
        np.testing.assert_allclose(model.predict_proba(new)[:, :2], old.predict_proba(new), atol=1e-6)
        assert model.rule.thresholds[:2].tolist() == old.rule.thresholds.tolist()
    assert mlx.evaluate("grown", "new.csv").by_label.loc["blue", "f1"] > 0.9
    assert metrics(tmp_path / "grown")["val"]["macro_f1"] > 0.9
    assert "new_terms/counts" in mlx.export("grown", "m.onnx").inputs
    assert model.explain(["a red boat"], "red")[0]["explanations"]["red"]["parts"][0]["text"] == "red"

    (tmp_path / "d.yaml").write_text("nautical: boat")
    cli(
        "train", "init=grown", "keep_labels=true", "data.train=few.csv", "data.descriptions=d.yaml", *QUICK, "out=twice"
    )
    twice = mlx.load("twice").predict_frame(new)
    np.testing.assert_allclose(twice[model.labels], mlx.load("grown").predict_proba(new), atol=1e-6)
    assert twice["nautical"].corr(new["text"].str.contains("boat")) > 0.5

    assert "must stay" in cli(*adding, "decision=f1", "out=no", status=1).err
    assert "needs init=" in cli("train", "data.train=few.csv", "keep_labels=true", status=1).err
    assert "trainer.epochs has no effect" in cli(*adding, "out=again").err


def test_a_hierarchy_does_not_suppress_kept_or_described_labels(tmp_path):
    rows, new = (pd.read_csv(samples.write_table(tmp_path / f"{seed}.csv", "text", seed=seed)) for seed in (0, 1))
    old_rows, options = (
        rows[~rows["labels"].str.contains("blue", na=False)],
        {"epochs": 4, "folds": 2, "progress": False},
    )
    few = rows.assign(labels=rows["labels"].str.extract("(blue)")[0])
    edges = pd.DataFrame({"parent": ["warm", "warm", "cold"], "child": ["red", "green", "blue"]})
    unlisted = rows.assign(labels=rows["labels"].str.replace(r"\|?blue", "", regex=True))
    described = mlx.train(
        unlisted, text="text", hierarchy=edges, descriptions={"blue": "blue"}, out=tmp_path / "a", **options
    )
    old = mlx.train(old_rows, text="text", out=tmp_path / "b", **options)
    grown = mlx.train(few, init=old, keep_labels=True, hierarchy=TREE, out=tmp_path / "c", **options)
    for run in (described, grown):
        assert mlx.evaluate(run, new).by_label["f1"].min() > 0.7
    assert mlx.evaluate(grown, few).by_label["f1"].dropna().index.tolist() == ["blue"]
    assert mlx.export(grown, tmp_path / "m.onnx").largest_difference < 1e-4
    with pytest.raises(mlx.MlxError, match="needs more rows with these kept labels"):
        grown.model.with_rule(
            "review",
            score(grown.model, Sources.of({"test": few}, grown.model.reading).read("test", "test", grown.model.schema)),
        )
