"""`mlx.train` and its kin, on frames and data sets."""

import json
import signal

import datasets
import numpy as np
import pandas as pd
import pytest
import torch
from torch.utils.data import DataLoader, IterableDataset, TensorDataset

import mlx
from tests import samples
from tests.training.test_resume import signal_at, weights

QUICK = {"epochs": 3, "folds": 2, "progress": False}


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def tickets(rows=120, seed=0):
    truth = samples.truth(rows, seed)
    frame = samples.mixed_frame(truth, seed).drop(columns="photo")
    frame["title"] += [" green" * int(row[1]) for row in truth]
    frame["tags"] = [[name for name, own in zip(samples.NAMES, row, strict=True) if own] for row in truth]
    return frame.set_axis([f"t{seed}-{row}" for row in range(rows)])


COLUMNS = {"text": ["title", "body"], "features": ["cast"], "labels": "tags"}


def test_a_frame_gives_the_run_that_the_command_gives_for_its_file(cli, tmp_path):
    frame, other = tickets(), tickets(40, 1)
    for name, own in {"t": frame, "other": other}.items():
        own.to_json(f"{name}.jsonl", orient="records", lines=True)
    columns = ["data.text=[title,body]", "data.features=[cast]", "data.labels=tags", "head=cocoa", "head.partners=1"]
    cli(
        "train", "data.train=t.jsonl", "data.test=other.jsonl", *columns, "trainer.epochs=3", "trainer.folds=2", "out=a"
    )
    state = torch.get_rng_state()
    run = mlx.train(frame, test=other, head={"_target_": "cocoa", "partners": 1}, out="b", **COLUMNS, **QUICK)
    assert torch.equal(state, torch.get_rng_state())
    assert weights(tmp_path / "a") == weights(tmp_path / "b")
    written = json.loads((tmp_path / "a/metrics.json").read_text())
    assert written.pop("intervals") and run.metrics == written
    assert json.loads((tmp_path / "b/splits.json").read_text())["ids"]["test"] == list(other.index)
    assert run.summary.loc["map", "test"] == run.metrics["test"]["map"]
    assert list(run.history.index) == [1, 2, 3] and run.history["val/map"].is_monotonic_increasing

    tagged = run.model.predict_frame(other)
    assert list(tagged.index) == list(other.index) and list(tagged) == [*run.model.labels, "labels"]
    assert tagged["labels"].tolist() == run.model.predict(other)
    np.testing.assert_array_equal(tagged[run.model.labels], run.model.predict_proba(other))
    assert run.model.predict_frame(other[:0]).shape == (0, 4)

    result = mlx.evaluate(run, other)
    assert result.metrics == pytest.approx(run.metrics["test"]) == mlx.evaluate("a", "other.jsonl", out="c").metrics
    assert result.by_label.loc["red", "support"] == sum("red" in own for own in other["tags"])
    assert (tmp_path / "c/report.html").exists()


def test_every_holder_of_the_same_rows_gives_the_same_model():
    frame = tickets()[["title", "tags"]].rename(columns={"title": "text", "tags": "labels"})
    names = sorted(samples.NAMES)
    ids = [[names.index(name) for name in own] for own in frame["labels"]]
    features = datasets.Features(text=datasets.Value("string"), labels=datasets.List(datasets.ClassLabel(names=names)))
    hugging_face = datasets.Dataset.from_dict({"text": frame["text"].tolist(), "labels": ids}, features)

    class Pairs(torch.utils.data.Dataset):
        classes = names

        def __len__(self):
            return len(frame)

        def __getitem__(self, row):  # It never raises an IndexError.
            return frame["text"].iloc[row % len(frame)], torch.tensor(
                [1.0 * (j in ids[row % len(ids)]) for j in range(3)]
            )

    backwards = hugging_face.select(range(len(frame))[::-1]).flatten_indices().select(range(len(frame))[::-1])
    expected = mlx.train(frame, text="text", **QUICK).model.predict_frame(frame)
    for data in [frame.to_dict("records"), hugging_face.with_format("torch"), backwards, Pairs()]:
        found = mlx.train(data, text="text", **QUICK).model.predict_frame(data)
        pd.testing.assert_frame_equal(found, expected.reset_index(drop=True))
    val = hugging_face.take(30).map(lambda row, number: {"text": f"new {number}"}, with_indices=True)
    splits = datasets.DatasetDict(train=hugging_face, validation=val, test=hugging_face.take(20))
    assert [own["rows"] for own in mlx.train(splits, text="text", **QUICK).metrics.values()] == [30, 20]


@pytest.mark.parametrize("is_large", [False, True], ids=["in memory", "spilled"])
@pytest.mark.parametrize("form", ["pil", "floats", "bytes", "arrays", "hugging face"])
def test_images_in_memory(form, is_large, monkeypatch):
    if is_large:
        monkeypatch.setattr("mlx.datasets.parsing.spill.IN_MEMORY_BYTES", 0)
    truth = samples.truth(90)
    images = samples.raw_inputs("image", truth)
    pixels = torch.tensor(np.array(images)).permute(0, 3, 1, 2)
    data = TensorDataset(pixels / 255 if form == "floats" else pixels, torch.tensor(truth))
    if form == "hugging face":
        data = datasets.Dataset.from_dict({"image": images, "labels": truth.tolist()})
    if form == "pil":
        data = torch.utils.data.StackDataset(images, truth)
    if form == "arrays":
        data = torch.utils.data.Subset([[*pair] for pair in zip(pixels.numpy(), truth, strict=True)], range(90))
    encoder = {"_target_": "cnn", "image_size": 8}
    model = mlx.train(data, image="image", encoder=encoder, epochs=6, folds=1, lr=0.01, progress=False).model
    assert model.labels == ["0", "1", "2"]
    expected = model.predict_proba(data)
    assert mlx.metrics.mean_average_precision(truth, expected) > 0.95
    for same in (images, pixels, pixels / 255):
        np.testing.assert_allclose(model.predict_proba(same), expected, atol=0.05)


def test_a_torch_data_set_of_vectors_keeps_its_unknown_labels():
    truth = samples.truth(120)
    features = torch.tensor(samples.raw_inputs("features", truth))
    truth[::2, 1] = np.nan
    run = mlx.train(TensorDataset(features, torch.tensor(truth)), **QUICK | {"epochs": 10})
    assert run.model.support.positives == np.nansum(truth, axis=0).tolist()
    assert run.evaluations["val"].calibrated.labels.unknown.nnz == 60
    assert mlx.metrics.mean_average_precision(truth, run.model.predict_proba(features)) > 0.9


def test_a_frame_of_numbered_columns_tensors_and_numbers_that_are_categories():
    truth = samples.truth(60)
    plain = pd.DataFrame(samples.raw_inputs("features", truth))
    frame = plain.assign(shop=pd.Categorical([10, 20, 30] * 20), labels=list(torch.tensor(truth)))
    model = mlx.train(frame, **QUICK, seed=np.int64(1)).model
    assert (model.schema.categorical, model.support.positives) == (["shop"], truth.sum(axis=0).tolist())
    numbered = plain.join(pd.DataFrame(truth, columns=[7, 8, 9]))
    model = mlx.train(numbered, labels=[7, 8, 9], **QUICK).model
    for same in (numbered, plain.iloc[:, ::-1]):
        np.testing.assert_array_equal(model.predict_proba(same), model.predict_proba(plain.to_numpy()))


class Endless(IterableDataset):
    def __iter__(self):
        while True:
            yield "red", ["red"]


@pytest.mark.parametrize(
    ("data", "settings", "message"),
    [
        (Endless(), {}, "has no rows by number"),
        ([], {}, "the train list: has no rows"),
        (tickets(), COLUMNS | {"seed": None}, "seed must be a whole number"),
        (pd.DataFrame({"a": list(np.ones((9, 4, 4, 3))), "labels": "x"}), {}, "say data.image=a"),
        (DataLoader([1]), {}, r"pass its \.dataset"),
        (np.ones((9, 2)), {}, "MultiLabelClassifier takes arrays"),
        (TensorDataset(torch.ones(4, 2, 2, 2, 2), torch.ones(4, 2)), {}, r"has inputs of shape \(2, 2, 2, 2\)"),
        (TensorDataset(*torch.ones(3, 4, 2)), {}, "item 0: has 3 parts"),
        (torch.utils.data.StackDataset(input_ids=[[1]], labels=[[1]]), {}, "give the texts"),
        (tickets()[:0], COLUMNS, "the train DataFrame: has no rows"),
        (tickets().assign(title=[["a b"]] * 120), COLUMNS, "index t0-0, column 'title'"),
        (tickets(), {"text": "titel"}, "did you mean 'title'"),
        (tickets(), {"epoch": 1}, "has no argument 'epoch'; did you mean 'epochs'"),
        (tickets(), {"epochs": 1, "trainer": {"epochs": 2}}, "given both"),
        (tickets(), COLUMNS | {"labels": np.ones((120, 3))}, r"data\.labels must be text"),
        (tickets(), COLUMNS | {"head": 3}, "head cannot be a int"),
        (tickets(), COLUMNS | {"trackers": ["comet"]}, "there is no tracker"),
        (None, {"benchmark": "yeest"}, "did you mean 'yeast'"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_cannot_be_used_is_refused_by_name(data, settings, message, tmp_path):
    with pytest.raises(mlx.MlxError, match=message):
        mlx.train(data, out="run", **settings)
    assert not (tmp_path / "run/config.yaml").exists()


def test_ctrl_c_saves_and_the_same_call_resumes_exactly(cli, tmp_path, monkeypatch):
    settings = COLUMNS | QUICK | {"batch_size": 8}
    mlx.train(tickets(), out="whole", **settings)
    signal_at(monkeypatch, 10, signal.SIGINT)
    with pytest.raises(KeyboardInterrupt, match="resume=True"):
        mlx.train(tickets(), out="run", **settings)
    assert "was started from Python" in cli("train", "resume=true", "out=run", status=1).err
    with pytest.raises(mlx.MlxError, match="the training data has changed"):
        mlx.train(tickets(seed=3), out="run", resume=True, **settings)
    resumed = mlx.train(tickets(), out="run", resume=True, **settings)
    assert weights(tmp_path / "run") == weights(tmp_path / "whole")
    assert list(resumed.history.index) == [1, 2, 3]
    assert mlx.train(tickets(), out="run", resume=True, **settings).was_finished
    tuned = mlx.train(tickets(seed=3), init=resumed, lr=0, **QUICK)
    pairs = zip(tuned.model.network.parameters(), resumed.model.network.parameters(), strict=True)
    assert all(torch.equal(*pair) for pair in pairs)


def test_an_audit_finds_a_wrong_label_by_its_index():
    frame = tickets(200)
    wrong = next(index for index, tags in frame["tags"].items() if "green" in tags)
    frame.at[wrong, "tags"] = [name for name in frame.at[wrong, "tags"] if name != "green"]
    run = mlx.train(frame, **COLUMNS, progress=False, epochs=8, folds=2, lr=0.01)
    clean = mlx.train(tickets(200, 1), **COLUMNS, progress=False, epochs=8, folds=2, lr=0.01)
    for doubts in [
        mlx.audit(run, frame),
        mlx.audit(run.folder),
        mlx.audit(frame, **COLUMNS, epochs=6, lr=0.01),
        mlx.audit(clean.model, frame, out="doubts.csv"),
    ]:
        assert doubts.loc[0, ["id", "label", "given"]].tolist() == [wrong, "green", "no"]
    by_pair = frame.set_index(["year", frame.index])
    assert by_pair.loc[mlx.audit(clean, by_pair, top=1)["id"]].index[0][1] == wrong
    assert pd.read_csv("doubts.csv").loc[0, "id"] == wrong
    assert mlx.audit(run, frame).equals(mlx.audit(run).assign(input=mlx.audit(run, frame)["input"]))


def test_encoders_are_compared_on_the_same_rows(cli, tiny_bert, tmp_path):
    settings = {"text": "title", "labels": "tags", "seeds": 1, "epochs": 2, "progress": False, "out": "board"}
    done = mlx.compare(tickets(), encoders={"words": "tfidf", "bert": tiny_bert}, losses=["focal"], **settings)
    assert set(done.leaderboard.index) == {"words", "bert", "words+focal"}
    assert done.leaderboard["val_macro_f1"].is_monotonic_decreasing
    pd.testing.assert_frame_equal(pd.read_csv("board/leaderboard.csv", index_col=0), done.leaderboard)
    folds = [json.loads(file.read_text())["held_out_in_fold"] for file in tmp_path.glob("board/*/*/splits.json")]
    assert folds[0] == folds[1] == folds[2] and mlx.load(done.best).folds == 1
    with pytest.raises(mlx.MlxError, match="with other entries"):
        mlx.compare(tickets(), encoders={"words": {"hidden": 4}, "bert": tiny_bert}, **settings)

    tickets().to_parquet("t.parquet")
    command = ["compare", "data.train=t.parquet", "data.text=title", "data.labels=tags", "seeds=1", "trainer.epochs=1"]
    cli(*command, f"encoders=[tfidf,{tiny_bert}]", "encoder.frozen=true", "out=frozen")
    assert sorted(mlx.load(run).encoder.frozen for run in tmp_path.glob("frozen/*/seed_0")) == [False, True]
    assert "none of the encoders" in cli(*command, "encoders=[tfidf]", "encoder.frozen=true", status=1).err


def test_a_runs_display_keeps_a_label_as_text():
    frame = tickets().assign(tags=lambda own: own["tags"].map(lambda tags: [f"<b>{name}" for name in tags]))
    run = mlx.train(frame, **COLUMNS, **QUICK, out="<i>")
    shown = run._repr_html_()
    assert "&lt;b&gt;red" in shown and "<b>" not in shown and "<i>" not in shown
    assert f"{run.metrics['val']['macro_f1']:.3f}" in shown and "F1 averaged over labels" in shown
