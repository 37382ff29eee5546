"""No command destroys what it did not make, and none takes a damaged file for a whole one."""

import os
import re
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import mlx
from mlx.base.outputs import write_jsonl
from mlx.runs import folders
from tests import samples
from tests.cli.test_commands import QUICK, lines, metrics
from tests.test_model import edit
from tests.training.test_loop import trained
from tests.training.test_resume import signal_at, weights

TRAIN = ("train", "data.train=t.csv", "data.test=t.csv", *QUICK)
COMMANDS = {
    "train": TRAIN,
    "evaluate": ("evaluate", "model=run", "data.test=t.csv"),
    "calibrate": ("calibrate", "model=run"),
}
RESULTS = ["metrics.json", "report.html", "per_label_val.csv", "per_label_test.csv"]
RECORDS = ["splits.json", "held_out.safetensors", "model/model.json"]
WRITES = {
    "train": [*RESULTS, *RECORDS, "config.yaml", "checkpoint.pt"],
    "evaluate": RESULTS,
    "calibrate": RESULTS + RECORDS,
}


@pytest.fixture
def run(cli, tmp_path):
    samples.write_table(tmp_path / "t.csv", rows=40)
    cli(*TRAIN, "out=run")
    return tmp_path / "run"


def contents(folder):
    files = (file for file in folder.rglob("*") if file.is_file() and ".replacement" not in file.parts)
    return {file.relative_to(folder).as_posix(): file.read_bytes() for file in files if file.name != ".mlx.lock"}


@pytest.mark.parametrize("command", COMMANDS)
def test_a_users_own_files_are_refused_or_left_alone(command, run, cli, write, tmp_path):
    for number, name in enumerate(WRITES[command]):
        write(f"mine{number}/{name}", '{"mine": {"a": 1}}')
        assert name.partition("/")[0] in cli(*COMMANDS[command], f"out=mine{number}", status=1).err
        assert list(contents(tmp_path / f"mine{number}")) == [name]
    others = {*WRITES["train"], "notes.txt", ".lock", "tensorboard/events.out.tfevents.1.mine", "demo/train.csv"}
    others = dict.fromkeys(others - set(WRITES[command]), b"mine")
    for name, content in others.items():
        write(f"shared/{name}", content)
    for extra in ([], ["overwrite=true"]):
        cli(*COMMANDS[command], "out=shared", *extra)
        assert contents(tmp_path / "shared").items() >= others.items()


def test_the_demo_and_compare_leave_a_users_files_alone(run, cli, write):
    write("mine/demo/train.csv", "mine"), write("mine/leaderboard.csv", "mine")
    assert "mine/demo" in cli("train", "out=mine", status=1).err
    assert "leaderboard.csv" in cli("compare", "data.train=t.csv", "out=mine", status=1).err


@pytest.mark.parametrize("command", ["predict", "complete"])
def test_a_file_of_results_replaces_only_an_earlier_one(command, run, cli, write, tmp_path):
    shutil.copy("t.csv", "new.csv")
    shutil.move(run / "model", "alone")
    as_excel_saves_it = "\ufeffid,labels,x\r\n1,red,0.5\r\n"
    for out in (
        "t.csv",
        write("excel.csv", as_excel_saves_it),
        write("own.jsonl", '{"id": 1, "text": "", "labels": []}'),
    ):
        before = (tmp_path / out).read_bytes()
        assert "would be replaced" in cli(command, "model=alone", "data.input=new.csv", f"out={out}", status=1).err
        assert (tmp_path / out).read_bytes() == before
    for out in ("a.csv", "a.jsonl", write("empty.csv", "")) * 2:
        cli(command, "model=alone", "data.input=new.csv", f"out={out}")
    corrected = write("a.csv", (tmp_path / "a.csv").read_text().replace("red", "blue"))
    again = (command, "model=alone", "data.input=new.csv", "out=a.csv")
    assert "has changed since" in cli(*again, status=1).err
    assert "red" not in corrected.read_text()
    cli(*again, "overwrite=true")
    assert "red" in corrected.read_text()


def test_predictions_that_a_model_was_trained_on_are_kept(run, cli, write):
    cli("predict", "model=run", "data.input=t.csv", "out=tags.csv")
    cli("train", "data.train=t.csv", "data.train_labels=tags.csv", *QUICK, "out=second")
    assert "trained on" in cli("predict", "model=second", "data.input=t.csv", "out=tags.csv", status=1).err
    assert "would be replaced" in cli("export", "model=run", f"out={write('mine.onnx', 'mine')}", status=1).err
    cli("export", "model=run", "out=ours.onnx")
    with Path("ours.onnx").open("ab") as file:
        file.write(b"signed")
    assert "has changed since" in cli("export", "model=run", "out=ours.onnx", status=1).err


def test_overwrite_keeps_the_old_run_until_the_new_one_is_whole(run, cli, write, tmp_path, monkeypatch):
    write("run/model/notes/card.md", "mine")
    before = contents(run)
    cli(*TRAIN, "seed=1", "out=unbroken")
    cli(*TRAIN, "trainer.lr=1e30", "trainer.epochs=30", "overwrite=true", "out=run", status=1)
    with monkeypatch.context() as patch:
        signal_at(patch, 1, signal.SIGTERM)
        assert "out=run" in cli(*TRAIN, "seed=1", "overwrite=true", "out=run", status=128 + signal.SIGTERM).out
    assert contents(run) == before
    cli("train", "resume=true", "out=run")
    assert (weights(run), metrics(run)) == (weights(tmp_path / "unbroken"), metrics(tmp_path / "unbroken"))
    assert "seed: 1" in (run / "config.yaml").read_text()
    old_events, new_events = ({name for name in own if "tfevents" in name} for own in (before, contents(run)))
    assert (bool(new_events), old_events & new_events, (run / ".replacement").exists()) == (True, set(), False)
    cli("calibrate", "model=run", "decision=f1", "overwrite=true", "out=run")
    mlx.load(run).save(run / "model")
    assert contents(run)["model/notes/card.md"] == b"mine"


def test_a_failed_evaluation_leaves_the_old_results(run, cli, monkeypatch):
    before = contents(run)
    monkeypatch.setattr("mlx.tasks.results.write_report", lambda path, *_: os.write(-1, b""))
    assert "run: Bad file" in cli(*COMMANDS["evaluate"], "out=run", "overwrite=true", status=1).err
    assert contents(run) == before


def test_a_run_killed_while_it_is_published_can_be_resumed(run, cli, tmp_path, monkeypatch):
    cli(*TRAIN, "seed=1", "out=unbroken")
    for last in ("report.html", "config.yaml", "checkpoint.pt", "metrics.json"):
        with monkeypatch.context() as patch:
            swap = folders.swap_in
            patch.setattr(
                folders, "swap_in", lambda new, *rest, s=swap, n=last: sys.exit(9) if new.name == n else s(new, *rest)
            )
            cli(*TRAIN, "seed=1", "overwrite=true", "out=run", status=9)
        cli("train", "resume=true", "out=run")
        assert metrics(run) == metrics(tmp_path / "unbroken")


def test_two_writers_of_one_file_do_not_mix(tmp_path):
    def rows():
        yield {"id": "first"}
        write_jsonl(tmp_path / "a.jsonl", [{"id": "second"}])
        assert lines(tmp_path / "a.jsonl") == [{"id": "second"}]
        yield {"id": "first again"}

    write_jsonl(tmp_path / "a.jsonl", rows())
    assert (lines(tmp_path / "a.jsonl"), len([*tmp_path.iterdir()])) == ([{"id": "first"}, {"id": "first again"}], 1)


def test_resume_refuses_what_it_cannot_go_on_with(run, cli, tmp_path):
    assert "did you mean 'run'" in cli("train", "resume=true", "out=rnu", status=1).err
    assert not (tmp_path / "rnu").exists()
    assert "starts from the beginning" in cli(*TRAIN, "resume=true", "out=fresh").err
    for change, advice in [
        ("decision=top_k", "calibrate"),
        ("decision.smoothing=0", "calibrate"),
        ("data.test=null", "evaluate"),
    ]:
        assert f"mlx {advice}" in cli("train", "resume=true", "out=run", change, status=1).err
    content = bytearray((run / "checkpoint.pt").read_bytes())
    content[len(content) // 2 : len(content) // 2 + 4096] = bytes(4096)
    (run / "checkpoint.pt").write_bytes(content)
    assert "is damaged" in cli("train", "resume=true", "out=run", status=1).err


@pytest.mark.parametrize(
    ("version", "change"),
    [
        (2, lambda saved: saved["labels"]["names"].reverse()),
        (2, lambda saved: saved["schema"]["columns"].reverse()),
        (2, lambda saved: saved["rule"]["cuts"].pop()),
        (2, lambda saved: saved["sha256"].clear()),
        (1, lambda saved: saved["schema"].update(labels=["red", "red", "blue"])),
        (1, lambda saved: saved["rule"].update(cuts=[0.5])),
        (1, lambda saved: saved["rule"].clear()),
        (1, lambda saved: saved["support"]["positives"].pop()),
    ],
)
def test_a_changed_model_json_is_refused(version, change, tmp_path):
    if version == 1:
        shutil.copytree(samples.ROOT / "tests/releases/b4a178b/table/model", tmp_path / "model")
    else:
        trained(epochs=1).model.save(tmp_path / "model")
    edit(tmp_path / "model", change)
    with pytest.raises(mlx.MlxError, match="is damaged"):
        mlx.load(tmp_path / "model")


def test_a_loaded_model_does_not_follow_its_file(tmp_path):
    shutil.copytree(samples.ROOT / "tests/releases/b4a178b/tfidf/model", tmp_path / "model")
    model, file = mlx.load(tmp_path / "model"), tmp_path / "model/weights.safetensors"
    before = model.predict_proba(["red boat"])
    with file.open("rb+") as content:
        content.write(bytes(file.stat().st_size))
    assert np.array_equal(model.predict_proba(["red boat"]), before)


@pytest.mark.skipif(sys.platform == "win32", reason="needs a limit on file sizes")
@pytest.mark.parametrize(
    ("command", "size", "name"),
    [(TRAIN, 300, "config.yaml"), (COMMANDS["calibrate"], 9000, "weights.safetensors|model")],
)
def test_a_failed_write_names_its_file_without_a_traceback(command, size, name, run):
    script = f"import resource as r; from mlx.cli import main; r.setrlimit(r.RLIMIT_FSIZE, ({size}, {size})); main()"
    environment = samples.environment(PYTHONDONTWRITEBYTECODE="1")
    done = subprocess.run(
        [sys.executable, "-c", script, *command, "out=new"], env=environment, capture_output=True, text=True
    )
    assert (done.returncode, "Traceback" in done.stderr) == (1, False)
    assert re.search(rf"error: new.*({name}).*: File too large", done.stderr)


@pytest.mark.parametrize(
    ("arguments", "setting"),
    [
        (["train", "data.train=t.csv", "data.sheet=one"], "data.sheet"),
        (["train", "data.train=t.csv", "data.root=."], "data.root"),
        (["train", "data.train=t.csv", "data.minus_one=unknown"], "data.minus_one"),
        (["train", "data.train=t.csv", "data.input=t.csv"], "data.input"),
        (["train", "data.train=t.csv", "trainer.val_size=0.2"], "trainer.val_size"),
        (["train", "data.train=t.csv", "encoder=identity", "trainer.encoder_lr=0.1"], "trainer.encoder_lr"),
        (["train", "data.train=t.csv", "head=powerset", "head.subsets=3"], "head.subsets"),
        (["train", "data.train=t.csv", "trust=a.B"], "trust"),
        (
            [
                "train",
                "data.train=p.csv",
                "data.image=image",
                "encoder.name=test_resnet",
                "encoder.pretrained=false",
                "encoder.image_size=32",
                "encoder.frozen=true",
                "encoder.augment=[flip,crop]",
            ],
            "encoder.augment",
        ),
        (["predict", "model=run", "data.input=t.csv", "data.labels=tags"], "data.labels"),
        (["evaluate", "model=run", "data.test=t.csv", "data.categorical=[x0]"], "data.categorical"),
        (["evaluate", "model=run", "data.test=t.csv", "data.hide_labels=0.5"], "data.hide_labels"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_setting_without_an_effect_is_named(arguments, setting, cli, tmp_path, request):
    samples.write_table(tmp_path / "t.csv", rows=40)
    if "model=run" in arguments:
        request.getfixturevalue("run")
    samples.write_table(tmp_path / "p.csv", "image", 12)
    notes = cli(*arguments, *QUICK * (arguments[0] == "train")).err
    assert [line.split()[1] for line in notes.splitlines() if "has no effect" in line] == [setting]
