import csv
import json
import shutil

import pandas as pd
import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import mlx
from mlx.datasets import demo
from tests.samples import NAMES, ROOT, python, write_table

KEYS = {
    "macro_f1",
    "micro_f1",
    "example_f1",
    "subset_accuracy",
    "hamming_loss",
    "map",
    "macro_auc",
    "lrap",
    "ranking_loss",
    "coverage",
    "one_error",
}
QUICK = ("trainer.epochs=2", "trainer.folds=2")


def metrics(folder):
    return json.loads((folder / "metrics.json").read_text())


def lines(path):
    return [json.loads(line) for line in path.read_text(encoding="utf-8").splitlines()]


@pytest.mark.parametrize("kind", ["features", "text", "image"])
def test_from_a_file_to_predictions(kind, cli, tmp_path, tiny_bert):
    train, test = (
        write_table(tmp_path / "train/t.csv", kind, 200),
        write_table(tmp_path / "test/t.csv", kind, 50, seed=1),
    )
    shutil.copytree(tiny_bert, tmp_path / "train/bert")
    choices = {
        "features": [],
        "text": ["data.text=text", "encoder.name=train/bert", "trainer.encoder_lr=3e-3", "trainer.batch_size=8"],
        "image": ["data.image=image", "encoder=cnn", "encoder.image_size=12"],
    }
    printed = cli(
        "train", f"data.train={train}", f"data.test={test}", "out=run", "trainer.epochs=8", *choices[kind]
    ).out
    assert all(word in printed for word in ("cardinality", "density", "distinct label sets", "imbalance"))
    run = tmp_path / "run"
    assert {"model", "metrics.json", "config.yaml", "tensorboard", "checkpoint.pt", "splits.json"} <= {
        path.name for path in run.iterdir()
    }
    assert set(metrics(run)["val"]) >= KEYS
    assert metrics(run)["test"]["macro_f1"] > 0.8
    assert not metrics(run)["val"]["rule_fitted_on_these_rows"]

    shutil.rmtree(tmp_path / "train")
    shutil.move(run / "model", tmp_path / "moved")
    arguments = ("model=moved", f"data.test={test}", "out=again")
    python(ROOT / "evaluate.py", *arguments, cwd=tmp_path) if kind == "text" else cli("evaluate", *arguments)
    assert metrics(tmp_path / "again")["test"] == pytest.approx(metrics(run)["test"], abs=1e-7)

    frame = pd.read_csv(test, dtype=str).drop(columns="labels")
    frame[frame.columns[::-1]].to_csv(test, index=False)
    cli("predict", "model=moved", f"data.input={test}", "out=tags.jsonl")
    tags, model = lines(tmp_path / "tags.jsonl"), mlx.load(tmp_path / "moved")
    inputs = [test.parent / name for name in frame["image"]] if kind == "image" else frame
    assert [line["id"] for line in tags] == list(frame["id"])
    assert [line["labels"] for line in tags] == model.predict(inputs)
    assert list(tags[0]["scores"]) == sorted(NAMES)
    assert [list(line["scores"].values()) for line in tags] == pytest.approx(model.predict_proba(inputs))


def test_the_demo(cli, tmp_path, monkeypatch):
    monkeypatch.setitem(demo.ROWS, "train", 600)
    cli("train", "trainer.epochs=3")
    (run,) = (tmp_path / "runs").iterdir()
    assert metrics(run)["test"]["macro_auc"] > 0.6

    events = EventAccumulator(str(run / "tensorboard")).Reload()
    tags = events.Tags()
    assert {
        "loss/total",
        "loss/labels",
        "learning_rate/head",
        "throughput/rows_per_second",
        "val/map",
        "result_test/macro_f1",
    } <= set(tags["scalars"])
    assert "val_pr/zero" in tags["tensors"]
    assert b"trainer.lr" in b"".join(events.PluginTagToContent("hparams").values())


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("trainer.epoch=1", "did you mean 'trainer.epochs'"),
        ("+trainer.epoch=1", "did you mean 'trainer.epochs'"),
        ("epochs=1", "did you mean 'trainer.epochs'"),
        ("trainer.epochs=many", "must be a whole number"),
        ("trainer.epochs=0", "at least 1"),
        ("trainer.lr=(", "trainer.lr=("),
        ("seed=x", "seed must be a whole number"),
        ("head=linaer", "did you mean 'linear'"),
        ("encoder.hiden=3", "did you mean 'hidden'"),
        ("encoder=timm", "data.image="),
        ("data.test=tt.csv", "did you mean 't.csv'"),
        ("data.labels=label", "did you mean 'labels'"),
        ("data.unreadable=ignore", "fail or skip"),
        ("trainer.device=tpu", "no device 'tpu'"),
        ("--epochs", "key=value"),
    ],
)
def test_a_mistake_gives_one_line(override, message, cli, tmp_path):
    error = cli("train", f"data.train={write_table(tmp_path / 't.csv')}", override, status=1).err
    assert message in error
    assert len(error.splitlines()) == 1


def test_odd_paths_and_names_need_no_second_quotes(cli, tmp_path):
    path = write_table(tmp_path / "我的 数据 (v2), a=[b] #1 it's ${x}" / "1.10.csv", "text")
    pd.read_csv(path).rename(columns={"text": "正文, [raw]", "labels": "2024_01"}).to_csv(path, index=False)
    cli("train", f"data.train={path}", "data.text=正文, [raw]", "data.labels=2024_01", "out=结果, (1)=a", *QUICK)
    assert len(cli("predict", "model=结果, (1)=a/model", f"data.input={path}").out.splitlines()) == 120
    pd.DataFrame({"x": [1, 5], "猫 a": 1, "b,c": 0, "1.10": 1}).to_csv(tmp_path / "c.csv", index=False)
    assert "1.10" in cli("inspect", "data.train=c.csv", "data.labels=[猫 a,'b,c',1.10]").out


def test_a_finished_run_is_not_overwritten_unasked(cli, tmp_path):
    arguments = ("train", f"data.train={write_table(tmp_path / 't.csv')}", "out=run", *QUICK)
    cli(*arguments)
    first = metrics(tmp_path / "run")
    assert "overwrite=true" in cli(*arguments, "seed=1", status=1).err
    assert "finished run" in cli("evaluate", "model=run/model", "data.test=t.csv", "out=run", status=1).err
    cli(*arguments, "overwrite=true", "encoder.hidden=-9", status=1)
    assert "already finished" in cli("train", "out=run", "resume=true").out
    assert metrics(tmp_path / "run") == first
    cli(*arguments, "seed=1", "overwrite=true")
    assert metrics(tmp_path / "run") != first


def test_multirun(cli, tmp_path):
    cli("train", "--multirun", f"data.train={write_table(tmp_path / 'a,b.csv')}", "loss=bce,asl", "out=sweep", *QUICK)
    assert [mlx.load(tmp_path / "sweep" / job).architecture.loss.name for job in "01"] == ["bce", "asl"]


def test_csv_output_stays_text_in_a_spreadsheet(cli, write, tmp_path):
    write(
        "t.csv", "id,x,labels\n" + "".join(f"@{row},{row % 2},{'=SUM(1)' if row % 2 else '-b'}\n" for row in range(40))
    )
    cli("train", "data.train=t.csv", "data.features=[x]", "out=run", "trainer.epochs=10")
    cli("predict", "model=run/model", "data.input=t.csv", "out=tags.csv")
    rows = list(csv.reader((tmp_path / "tags.csv").read_text(encoding="utf-8-sig").splitlines()))
    assert [rows[0], rows[2][:2]] == [["id", "labels", "'-b", "'=SUM(1)"], ["'@1", "'=SUM(1)"]]
    assert "'=SUM(1)" in (tmp_path / "run" / "per_label_val.csv").read_text()


def test_a_failed_prediction_leaves_the_old_output(cli, write, tmp_path):
    cli("train", f"data.train={write_table(tmp_path / 't.csv')}", "out=run", *QUICK)
    old = write("tags.jsonl", "old")
    write("bad.csv", "x0\n1\n")
    cli("predict", "model=run/model", "data.input=bad.csv", "out=tags.jsonl", status=1)
    assert old.read_text() == "old"


def test_inspect(cli, write):
    write("t.csv", "x,labels\n1,[bold]a|b")
    printed = cli("inspect", "data.train=t.csv").out
    assert "commonest pairs" in printed
    assert "[bold]a" in printed
