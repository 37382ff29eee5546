"""Explanations point at what was planted."""

import numpy as np
import pandas as pd
import pytest
from PIL import Image

import mlx
from mlx.datasets import Dataset, Labels, as_inputs
from mlx.datasets.modalities import text_parts
from tests import samples
from tests.samples import fit


def trained(kind, encoder=None, head=None, data=None, members=None, epochs=12):
    data = data or samples.dataset(kind, 150)
    settings = {"epochs": epochs, "folds": 1, "lr": 0.01, "batch_size": 16, "averaging": 0}
    return fit(data, encoder=encoder, head=head, members=members, **settings).model


def top_parts(model, data, label):
    """The method, and the top part of each of the first rows that have the label."""
    rows = np.flatnonzero(data.labels.dense()[:, samples.NAMES.index(label)])[:8]
    found = [line["explanations"][label] for line in model.explain(data.inputs[rows], label)]
    return found[0]["method"], [own["parts"][0] for own in found]


@pytest.mark.parametrize(
    ("kind", "options", "method", "expected"),
    [
        ("features", {}, "occlusion", {"column": "0"}),
        ("features", {"members": ["kernel", "neighbours"]}, "occlusion", {"column": "0"}),
        ("text", {"members": ["linear"]}, "linear weights", {"text": "red"}),
        ("text", {"members": ["neural"]}, "occlusion", {"text": "red"}),
        ("bag", {}, "instance scores", {"instance": 0}),
        ("bag", {"head": "cocoa"}, "each instance alone", {"instance": 0}),
        ("combined", {"encoder": "cnn", "epochs": 5}, "occlusion", {"input": "title", "text": "red"}),
    ],
)
def test_the_top_part_is_the_one_that_carries_the_label(kind, options, method, expected):
    found, parts = top_parts(trained(kind, **options), samples.dataset(kind, 30, seed=1), "red")
    assert found == method and sum(expected.items() <= part.items() for part in parts) >= 5


def test_occlusion_is_the_fall_in_log_odds():
    model = trained("text", members=["neural"], epochs=2)
    parts = model.explain(["Red boat red"], "red")[0]["explanations"]["red"]["parts"]
    whole, without = model.prediction(["Red boat red", " boat "]).logits[:, model.labels.index("red")]
    assert {"text": "Red", "spans": [[0, 3], [9, 12]], "score": pytest.approx(whole - without, abs=1e-3)} in parts


def test_the_tokens_of_a_transformer_become_words(tiny_bert):
    model = trained("text", {"name": str(tiny_bert), "frozen": True}, "instance", epochs=30)
    method, parts = top_parts(model, samples.dataset("text", 30, seed=1), "red")
    assert method == "instance scores" and {part["text"] for part in parts} == {"red"}


@pytest.mark.parametrize("head", ["instance", "linear"])
def test_the_stretch_of_a_series(head):
    _, parts = top_parts(trained("series", {"channels": 8}, head), samples.dataset("series", 30, seed=1), "green")
    assert sum(part["start"] >= 4 and part["end"] <= 20 for part in parts) >= 7


def test_a_heat_map_peaks_on_the_object():
    labels, random = samples.truth(100), np.random.default_rng(0)
    pixels = random.integers(0, 60, (100, 32, 32, 3), np.uint8)
    pixels[:, 4:12, 20:28] += (190 * labels[:, None, None]).astype(np.uint8)
    data = Dataset(
        "spots",
        np.arange(100),
        as_inputs(list(map(Image.fromarray, pixels))),
        Labels.from_matrix(samples.NAMES, labels),
    )
    model = trained("image", {"_target_": "cnn", "augment": []}, data=data, epochs=5)
    row = int(labels[:, 0].argmax())
    heat_map = np.array(model.explain(data.inputs[row : row + 1], "red")[0]["explanations"]["red"]["heat_map"])
    down, across = np.unravel_index(heat_map.argmax(), (8, 8))
    assert down in (1, 2) and across in (5, 6)


def test_a_long_text_is_cut_into_passages_that_cover_it():
    text = " ".join(f"w{number}" for number in range(1000))
    assert "".join(part["text"] for part in text_parts.pieces(text)) == text


def test_the_page_keeps_text_as_text_and_replaces_only_its_own(cli, write, tmp_path):
    trained("text", epochs=2).save(tmp_path / "model")
    pd.DataFrame({"id": ["<i>"], "text": ["red <script>alert(1)</script>"]}).to_csv("new.csv", index=False)
    explain = ["explain", "model=model", "data.input=new.csv"]
    for out in ["why.html", "why.jsonl"] * 2:
        cli(*explain, f"out={out}")
    page = (tmp_path / "why.html").read_text()
    assert "<mark" in page and "&lt;i&gt;" in page and "<script>alert" not in page
    write("mine.html", "<p>mine</p>")
    cli(*explain, "out=mine.html", status=1)
    assert (tmp_path / "mine.html").read_text() == "<p>mine</p>"
    assert "did you mean 'red'" in cli(*explain, "out=why.html", "labels=[rad]", status=1).err


def test_the_reports_worst_rows_are_explained(tmp_path, monkeypatch):
    monkeypatch.setattr("mlx.report.explanations.SECONDS_IN_A_REPORT", 30)
    frame = pd.read_csv(samples.write_table(tmp_path / "t.csv", "text"), keep_default_na=False)
    mlx.train(frame, text="text", test=frame[:9].assign(labels="blue"), epochs=2, out=tmp_path / "run")
    assert "<mark" in (tmp_path / "run/report.html").read_text()
