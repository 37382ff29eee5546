"""Texts, an image and features in one model. tests/test_modalities.py takes it through every command."""

import json

import numpy as np
import onnxruntime
import pandas as pd
import pytest
import torch
from fastapi.testclient import TestClient

import mlx
from mlx import MlxError, metrics
from mlx.base.components import builtin
from mlx.datasets import ReadOptions, as_inputs, read
from mlx.datasets.sources import Sources
from mlx.export import export, feed
from mlx.members.architecture import Architecture
from mlx.serving import create_app
from tests import samples
from tests.training.test_loop import Recorder, trained

CNN = {"_target_": "cnn", "image_size": 8, "channels": 4}
KINDS = ["text", "text", "image", "features"]
NEW = samples.dataset("combined", 140, seed=1)


@pytest.fixture(scope="module")
def model():
    return trained(samples.dataset("combined", 300), image_encoder=CNN, epochs=12, folds=2).model


def test_each_label_is_learned_from_its_own_input(model):
    truth, has_photo = NEW.truth.dense(), NEW.inputs.parts["photo"].present
    probabilities = model.predict_proba(NEW.inputs)
    assert metrics.per_label(truth[has_photo], probabilities[has_photo])["auc"].min() > 0.97
    # Without its photo a row keeps its other labels, and the photo's own label is left open.
    assert metrics.per_label(truth[~has_photo], probabilities[~has_photo])["auc"][[0, 2]].min() > 0.97
    assert probabilities[~has_photo, 1].mean() == pytest.approx(0.4, abs=0.25)


def test_a_word_in_the_title_is_not_the_word_in_the_body(model):
    rows = [{"title": "red boat", "body": "big boat"}, {"title": "big boat", "body": "red boat"}]
    assert ["red" in labels for labels in model.predict(rows)] == [True, False]


def test_importance_tells_the_inputs_that_matter(model):
    assert (
        abs(model.importance["body"])
        < 0.03
        < 0.1
        < min(model.importance[name] for name in ("title", "photo", "features"))
    )


def test_a_rows_answer_does_not_depend_on_its_neighbours(model):
    frame = samples.mixed_frame(samples.truth(8))
    alone = [
        model.predict_proba([{key: cell for key, cell in row.items() if cell is not None}])[0]
        for row in frame.to_dict("records")
    ]
    np.testing.assert_allclose(alone, model.predict_proba(frame), atol=1e-5)
    assert model.predict([]) == []


@pytest.mark.parametrize(
    ("rows", "cause"),
    [
        (["a text"], "pass a data frame or dicts"),
        ([{"titel": "red", "body": ""}], "did you mean 'titel'"),
        ([{"colour": "red"}], "none of the columns"),
        (pd.DataFrame({"title": ["red"]}), "has no column 'body'.*leave it blank"),
    ],
)
def test_bad_rows_are_named(model, rows, cause):
    with pytest.raises(MlxError, match=cause):
        model.predict(rows)


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ({"title": "a", "photo": "t0.png"}, "inputs[0].photo: is not base64"),
        ({"title": 3}, "inputs[0].title is a int"),
        ({"titel": "a", "body": "b"}, "did you mean 'titel'"),
        ({"colour": "a"}, "none of the model's columns"),
        ({"cast": [{"name": "Al"}]}, "not a list of names"),
        ("a text", "inputs[0]"),
    ],
)
def test_the_server_names_a_bad_row_and_opens_no_path(model, row, cause):
    response = TestClient(create_app(model)).post("/predict", json={"inputs": [row]})
    assert (response.status_code, cause in response.text) == (422, True)


@pytest.mark.parametrize("head", builtin("head"))
def test_any_head_over_frozen_and_fine_tuned_encoders_is_reloaded_exactly(head, tiny_bert, tmp_path):
    data, frozen = samples.dataset("combined", 40), {"name": str(tiny_bert), "frozen": True}
    fitted = trained(
        data, NEW[:10], head=head, text_encoder=frozen, image_encoder=CNN, epochs=1, folds=2, precision="fp32"
    )
    fitted.model.save(tmp_path / "model")
    (scored,) = mlx.load(tmp_path / "model", "cpu").raw_chunks(NEW.inputs[:10])
    np.testing.assert_allclose(scored.values, fitted.held_out.scores[-10:], atol=5e-3)
    assert sum("word_embeddings" in name for name in fitted.model.network.state_dict()) == 2  # Not once a fold.


def test_tokens_of_several_inputs_are_exported(tiny_bert, tmp_path):
    encoders = {"text_encoder": {"name": str(tiny_bert), "frozen": True}, "image_encoder": CNN}
    model = trained(samples.dataset("combined", 40), head="query", epochs=1, folds=1, **encoders).model
    export(model, tmp_path / "m.onnx")
    session, arrays = onnxruntime.InferenceSession(tmp_path / "m.onnx"), feed(model, NEW.inputs[:9])
    assert {"title.input_ids", "photo.pixels", "photo.present", "features.lists"} <= set(arrays)
    assert list(json.loads(session.get_modelmeta().custom_metadata_map["inputs"])) == [
        "title",
        "body",
        "photo",
        "features",
    ]
    np.testing.assert_allclose(session.run(None, arrays)[0], model.predict_proba(NEW.inputs[:9]), atol=1e-4)


def test_each_input_has_its_own_rate(tiny_bert):
    data, seen = samples.dataset("combined", 40), Recorder()
    encoders = {"text_encoder": {"name": str(tiny_bert)}, "image_encoder": CNN | {"lr": 0}}
    start, moved = (
        trained(data, listener=seen, schedule="constant", warmup=0, epochs=epochs, **encoders) for epochs in (1, 2)
    )
    rates = {key.rpartition("/")[2]: value for key, value in seen.figures[0].items() if "learning_rate" in key}
    assert rates == pytest.approx({"head": 2e-3, "title": 1.5e-4, "body": 1.5e-4, "photo": 0, "features": 2e-3})
    assert torch.equal(*(fitted.model.encoder.parts[2].backbone[0].weight for fitted in (start, moved)))


def test_a_batch_with_one_image_or_none_trains():
    data = samples.dataset("combined", 40)
    data.inputs.parts["photo"].items[4:] = None
    assert np.isfinite(trained(data, image_encoder=CNN | {"image_size": 8}, batch_size=4).held_out.scores).all()


@pytest.mark.parametrize(
    ("kinds", "choices", "expected"),
    [
        (KINDS, {"encoder": "cnn"}, {"image_encoder": "cnn", "text_encoder": "tfidf"}),
        (["text", "features"], {"encoder": {"name": "bert"}}, {"text_encoder": "transformer"}),
        (["text"], {"text_encoder": "transformer"}, {"encoder": "transformer"}),
        (KINDS, {"encoder": {"frozen": True}}, "say which encoder is meant: text_encoder, image_encoder"),
        (KINDS, {"encoder": "cnn", "image_encoder": "timm"}, "both set"),
        (KINDS, {"text_encoder": "cnn"}, "text_encoder=cnn takes image inputs"),
        (KINDS, {"text_encoder": {"hiden": 3}}, "text_encoder.hiden is not an option"),
        (KINDS, {"image_encoder": {"frozen": True, "lr": 0.1}}, "has no effect"),
        (KINDS, {"features_encoder": "mlp"}, "did you mean 'feature_encoder'"),
        (["text"], {"image_encoder": "cnn"}, "name it with data.image="),
    ],
)
def test_encoder_settings_reach_their_input_or_are_refused(kinds, choices, expected):
    if isinstance(expected, str):
        with pytest.raises(MlxError, match=expected):
            Architecture.choose(kinds, **choices)
    else:
        found = {setting: own.name for setting, own in Architecture.choose(kinds, **choices).components.items()}
        assert found.items() >= expected.items()


def test_a_run_says_what_it_uses_and_what_matters(cli, tmp_path):
    pd.read_csv(samples.write_table(tmp_path / "t.csv", "combined")).assign(note="-").to_csv("t.csv", index=False)
    columns = ["data.text=[title,body]", "data.image=photo", "data.features=[cast]"]
    choices = ["image_encoder=cnn", "image_encoder.image_size=8", "text_encoder.lr=0.01", "trainer.epochs=4"]
    printed = cli("train", "data.train=t.csv", *columns, *choices, "out=run").out
    for line in ["text: title, body", "image: photo (missing in 17 rows)", "lists of names: cast (6 names)"]:
        assert line in printed
    assert "ignored: year, note" in printed
    assert "title 0.01" in printed
    page = (tmp_path / "run/report.html").read_text()
    assert "How much each input matters" in page
    assert f"<td>photo<td>{mlx.load('run').importance['photo']:.3f}" in page


def test_json_rows_may_leave_inputs_out_and_lists_are_the_same_in_any_form(tmp_path, cli):
    frame = pd.read_csv(samples.write_table(tmp_path / "t.csv", "combined", 40), dtype={"id": str}).fillna(
        {"labels": ""}
    )
    rows = [{key: cell for key, cell in row.items() if cell == cell} for row in frame.to_dict("records")]
    (tmp_path / "t.jsonl").write_text(
        "".join(json.dumps(row | {"cast": row["cast"].split(", ")}) + "\n" for row in rows)
    )
    frame.assign(cast=[str(cell.upper().split(", ")) for cell in frame["cast"]]).to_csv("printed.csv", index=False)
    found = [list(read(name, samples.MIXED).inputs.contents()) for name in ("t.csv", "t.jsonl", "printed.csv")]
    assert found[0] == found[1] == found[2]


@pytest.mark.parametrize(
    ("cells", "options", "is_list"),
    [
        (["UK, France", "France", "UK", "Peru, UK"], {}, True),
        (["UK, France", "France", "UK", "Peru, UK"], {"categorical": ["x"]}, False),
        (["Tea, hot", "Ale, cold"], {}, False),
        (["a;b", "c;d"], {"lists": ["x"]}, True),
        (["1,5", "2,5", "1,25"], {}, False),
    ],
)
def test_which_columns_are_lists(cells, options, is_list):
    inputs = as_inputs(pd.DataFrame({"x": cells * 5}), options=ReadOptions(**options))
    assert bool(inputs.lists) == is_list


def test_a_missing_or_broken_image_stops_the_run_unless_it_is_skipped(cli, tmp_path):
    samples.write_table(tmp_path / "t.csv", "combined", 20)
    (tmp_path / "t0.png").unlink()
    (tmp_path / "t1.png").write_bytes(b"broken")
    arguments = ["inspect", "data.train=t.csv", "data.text=title", "data.image=photo"]
    assert "t0.png; data.root=" in cli(*arguments, status=1).err
    skipped = cli(*arguments, "data.unreadable=skip")
    assert "photo (missing in 5 rows)" in skipped.out
    assert "t0.png" in skipped.err and "t1.png" in skipped.err


def test_other_formats_take_several_inputs_or_refuse_them(write):
    header = "@relation 'r: -C 1'\n@attribute y {0,1}\n@attribute body string\n@attribute x numeric\n@data\n"
    options = ReadOptions(text="body", features=["*"])
    assert read(write("t.arff", header + "1,'red',2\n"), options).inputs.excerpt(0) == "body: red\nfeatures: x: 2"
    with pytest.raises(MlxError, match="several inputs"):
        read(write("t.svm", "0 1:1\n"), options)


def test_text_columns_are_matched_by_name_and_renamed_ones_by_place(model):
    frame, expected = samples.mixed_frame(samples.truth(8)), model.predict_proba(samples.mixed_frame(samples.truth(8)))
    for names, rows in [(["body", "title"], frame), (["b", "a"], frame.rename(columns={"title": "b", "body": "a"}))]:
        assert np.array_equal(model.predict_proba(as_inputs(rows, model.schema, ReadOptions(text=names))), expected)


@pytest.mark.parametrize(("joint_units", "least", "most"), [(64, 0.95, 1), (0, 0, 0.7)])
def test_the_joint_layer_learns_what_no_input_says_alone(joint_units, least, most, write):
    first, second = np.random.default_rng(0).integers(2, size=(2, 400))
    words = np.array(["red", "blue"])
    frame = pd.DataFrame({"a": words[first], "b": words[second], "labels": words[first ^ second]})
    rows = read(write("t.csv", frame.to_csv(index=False)), ReadOptions(text=["a", "b"]))
    fitted = trained(rows, encoder={"joint_units": joint_units}, epochs=15, folds=2)
    assert least <= fitted.held_out.validation_metrics()[0]["macro_auc"] <= most


def test_short_and_repeating_text_columns_do_as_well_apart_as_pasted_into_one(shared_data):
    posts = pd.read_json(shared_data / "text/digitalgov/posts.jsonl.gz", lines=True)[:1200:2]
    posts = posts.assign(body=posts["body"].str[:1500], desk=[f"filed at desk{row % 40}" for row in range(600)])
    columns = ["desk", "title", "body"]
    posts["pasted"] = posts[columns].agg(" ".join, axis=1)

    def held_out_map(text):
        splits = Sources.of({"train": posts[[*text, "topics"]], "text": text, "labels": "topics"}).splits()
        return samples.fit(splits.train, members=["linear"], folds=3).held_out.validation_metrics()[0]["map"]

    apart, pasted = held_out_map(columns), held_out_map(["pasted"])
    assert apart > pasted - 0.01  # At equal lengths, the columns lose 0.1.
