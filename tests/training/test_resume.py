import errno
import os
import signal
import subprocess
import sys
import time

import pytest
import torch

import mlx
from mlx.members.folds import Folds
from mlx.members.neural import signals
from mlx.members.neural.loop import Loop
from mlx.runs.folders import exclusive
from tests import samples

QUICK = ["trainer.epochs=4", "trainer.folds=2", "trainer.batch_size=16", "trainer.averaging=0.5", "trainer.device=cpu"]


@pytest.fixture
def arguments(tmp_path):
    samples.write_table(tmp_path / "t.csv")
    return ["data.train=t.csv", *QUICK]


def weights(run):
    return (run / "model" / "weights.safetensors").read_bytes()


def signal_at(monkeypatch, step, number):
    original = Loop.step

    def step_then_signal(self, *arguments):
        original(self, *arguments)
        if self.progress.step == step:
            os.kill(os.getpid(), number)

    monkeypatch.setattr(Loop, "step", step_then_signal)


@pytest.mark.parametrize(
    ("kind", "extra", "number"),
    [
        ("features", ["head=glocal"], signal.SIGINT),
        ("features", ["head=cocoa", "head.balance=undersample"], signal.SIGTERM),
        ("image", ["data.image=image", "encoder=cnn", "encoder.image_size=8"], signal.SIGTERM),
    ],
)
def test_a_signal_saves_and_resuming_gives_the_same_weights(kind, extra, number, cli, tmp_path, monkeypatch):
    arguments = ["train", f"data.train={samples.write_table(tmp_path / 't.csv', kind)}", *QUICK, *extra]
    cli(*arguments, "out=unbroken")
    signal_at(monkeypatch, 6, number)
    assert "resume=true" in cli(*arguments, "out=run", status=128 + number).out
    assert "resume=true" in cli(*arguments, "out=run", status=1).err
    assert "after step 6" in cli("train", "out=run", "resume=true").out
    assert weights(tmp_path / "run") == weights(tmp_path / "unbroken")


def test_kill_9_in_the_middle_of_a_write(arguments, cli, tmp_path):
    arguments = [*arguments, "trainer.checkpoint_minutes=0"]
    command = [sys.executable, samples.ROOT / "train.py", *arguments, "out=run"]
    with subprocess.Popen(command, cwd=tmp_path, env=samples.environment(), stdout=subprocess.DEVNULL) as process:
        while not all((tmp_path / "run" / name).exists() for name in ("checkpoint.pt", ".checkpoint.pt.partial")):
            assert process.poll() is None
            time.sleep(0.0005)
        process.kill()
    assert not (tmp_path / "run" / "metrics.json").exists()
    cli("train", *arguments, "out=run", "resume=true")
    cli("train", *arguments, "out=unbroken")
    assert weights(tmp_path / "run") == weights(tmp_path / "unbroken")


def test_changed_settings_changed_data_and_damage_are_refused(arguments, cli, tmp_path, monkeypatch):
    signal_at(monkeypatch, 3, signal.SIGINT)
    cli("train", *arguments, "out=run", status=130)
    assert "trainer.lr was 0.002, now 0.5" in cli("train", "out=run", "resume=true", "trainer.lr=0.5", status=1).err
    samples.write_table(tmp_path / "t.csv", seed=1)
    assert "training data has changed" in cli("train", "out=run", "resume=true", status=1).err
    checkpoint = tmp_path / "run" / "checkpoint.pt"
    checkpoint.write_bytes(checkpoint.read_bytes()[:-100])
    assert "damaged" in cli("train", "out=run", "resume=true", status=1).err


def test_a_folder_in_use_is_refused(arguments, cli, tmp_path):
    with exclusive(tmp_path / "run"):
        assert "in use" in cli("train", *arguments, "out=run", "overwrite=true", status=1).err


def test_a_full_disk_leaves_the_last_checkpoint_and_model(arguments, cli, tmp_path, monkeypatch):
    cli("train", *arguments, "out=unbroken")
    before, save, written = weights(tmp_path / "unbroken"), torch.save, []

    def disk_full(*arguments):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    def filling_up(state, file):
        written.append(state)
        save(state, file) if len(written) < 4 else (file.write(b"half"), disk_full())

    with monkeypatch.context() as patch:
        patch.setattr(torch, "save", filling_up)
        patch.setattr("mlx.model.saving.save_file", disk_full)
        assert "disk is full" in cli("train", *arguments, "trainer.checkpoint_minutes=0", "out=run", status=1).err
        with pytest.raises(OSError, match="space"):
            mlx.load(tmp_path / "unbroken").save(tmp_path / "unbroken" / "model")
    assert "after step 3" in cli("train", "out=run", "resume=true").out
    assert weights(tmp_path / "run") == weights(tmp_path / "unbroken") == before


def test_out_of_memory_names_what_to_lower(arguments, cli, monkeypatch):
    monkeypatch.setattr(Loop, "step", lambda *_: torch.empty(2**60, dtype=torch.uint8))
    assert "trainer.batch_size" in cli("train", *arguments, status=1).err


@pytest.mark.parametrize("slow_part", ["backward", "validate"])
def test_a_signal_gets_its_checkpoint_in_the_middle_of_slow_work(slow_part, cli, tmp_path, monkeypatch):
    samples.write_table(tmp_path / "t.csv", "image")
    arguments = ["train", "data.train=t.csv", *samples.OVERRIDES["image"], *QUICK]
    cli(*arguments, "out=unbroken")
    owner, name = (Loop, "backward") if slow_part == "backward" else (Folds, "held_out")
    original, calls = getattr(owner, name), []

    def work_until_killed(*arguments):
        calls.append(original(*arguments))
        if len(calls) < 2:
            return calls[-1]
        (tmp_path / "run/checkpoint.pt").unlink(missing_ok=True)
        os.kill(os.getpid(), signal.SIGTERM)
        deadline = time.monotonic() + 20
        while not (tmp_path / "run/checkpoint.pt").exists() and time.monotonic() < deadline:
            time.sleep(0.01)
        raise SystemExit(137)

    with monkeypatch.context() as patch:
        patch.setattr(signals, "SECONDS_TO_FINISH_A_STEP", 0.01)
        patch.setattr(owner, name, work_until_killed)
        cli(*arguments, "out=run", status=137)
    assert f"after step {1 if slow_part == 'backward' else 8}." in cli("train", "resume=true", "out=run").out
    assert weights(tmp_path / "run") == weights(tmp_path / "unbroken")
