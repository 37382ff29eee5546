import json
import shutil
import socket
import subprocess
import sys

import pytest
import torch

from tests import samples
from tests.cli.test_commands import metrics
from tests.training.worker import outcomes

TORCHRUN = (
    "-m",
    "torch.distributed.run",
    "--nproc-per-node",
    "2",
    "--rdzv-backend",
    "c10d",
    "--rdzv-endpoint",
    "127.0.0.1:0",
    "--local-addr",
    "127.0.0.1",
)


def test_two_processes_have_one_processs_gradients_for_every_head(tmp_path):
    samples.python(*TORCHRUN, "-m", "tests.training.worker", tmp_path)
    first, second = (torch.load(tmp_path / f"{rank}.pt") for rank in (0, 1))
    torch.testing.assert_close(first, second, rtol=0, atol=0)
    for head, alone in outcomes().items():
        torch.testing.assert_close(first[head]["gradient"], alone["gradient"], rtol=1e-3, atol=1e-6)
        torch.testing.assert_close(first[head]["scores"], alone["scores"], rtol=0, atol=1e-2)


def test_two_processes_make_one_run_with_each_row_counted_once(cli, tmp_path):
    samples.write_table(tmp_path / "train.csv", "text", 101)
    samples.write_table(tmp_path / "test.csv", "text", 33, seed=1)
    arguments = [
        "data.train=train.csv",
        "data.test=test.csv",
        "data.text=text",
        "trainer.monitor=macro_f1",
        "callbacks=[tests.training.node.StopInTheLastProcess]",
        "head._target_=torch.nn.Linear",
        "trainer.device=cpu",
    ]
    arguments += ["encoder.dropout=0", "encoder.input_dropout=0"]
    printed = samples.python(*TORCHRUN, samples.ROOT / "train.py", *arguments, cwd=tmp_path)
    assert printed.count("Saved") == 1 and "out of 2." in printed
    (run,) = (tmp_path / "runs").iterdir()
    cli("train", *arguments, "out=alone")
    assert (metrics(run)["val"]["rows"], metrics(run)["test"]["rows"]) == (101, 33)
    for split, expected in metrics(tmp_path / "alone").items():
        assert metrics(run)[split] == pytest.approx(expected, abs=1e-4)


def test_each_process_does_only_its_share(tmp_path, tiny_dino):
    samples.write_table(tmp_path / "t.csv", "image", 40)
    arguments = [
        "data.train=t.csv",
        "trainer.epochs=3",
        "trainer.folds=1",
        "trainer.eval_batch_size=4",
        "trainer.device=cpu",
    ]
    for name, encoder in [
        ("tuned", samples.OVERRIDES["image"]),
        ("frozen", ["data.image=image", f"encoder.name={tiny_dino}", "encoder.frozen=true"]),
    ]:
        samples.python(*TORCHRUN, "-m", "tests.training.node", *arguments, *encoder, f"out={name}", cwd=tmp_path)
        calls = [json.loads((tmp_path / f"calls{rank}.json").read_text()) for rank in (0, 1)]
        assert [own["pixels"] for own in calls] == [20, 20]
        assert [own.get("validation_metrics", 0) for own in calls] == [3, 0]


def on_two_nodes(folders, *arguments, **environment):
    """Run one process in each folder, as if on two machines without a shared disk, and return what each printed."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        meeting = ["--nnodes", "2", "--master-addr", "127.0.0.1", "--master-port", str(free.getsockname()[1])]
    command = [sys.executable, "-m", "torch.distributed.run", *meeting, "--nproc-per-node", "1"]
    nodes = [
        subprocess.Popen(
            [*command, "--node-rank", str(rank), "-m", "tests.training.node", *arguments],
            cwd=folder,
            env=samples.environment(**environment),
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        for rank, folder in enumerate(folders)
    ]
    try:
        return [node.communicate(timeout=200)[0] for node in nodes]
    finally:
        for node in nodes:
            node.kill()


def test_resuming_without_a_shared_disk_is_refused_until_the_folder_is_copied(tmp_path):
    folders = [samples.write_table(tmp_path / name / "t.csv").parent for name in ("first", "second")]
    arguments = ["data.train=t.csv", "trainer.epochs=3", "trainer.folds=1", "trainer.device=cpu", "out=run"]
    assert "Stopped and saved" in on_two_nodes(folders, *arguments, STOP_AT="2")[0]
    for printed in on_two_nodes(folders, *arguments, "resume=true"):
        assert "rank 1 do not see the checkpoint" in printed
    shutil.copytree(folders[0] / "run", folders[1] / "run", dirs_exist_ok=True)
    printed = on_two_nodes(folders, "resume=true", "out=run")[0]
    assert "Resuming after step 2" in printed and "Saved" in printed
