import json
import socket
import subprocess
import sys

import pandas as pd
import pytest
import torch

from tests import samples
from tests.cli.test_commands import metrics
from tests.training.test_presets import board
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
    for split in ("val", "test"):
        assert metrics(run)[split] == pytest.approx(metrics(tmp_path / "alone")[split], abs=1e-4)


def results(folder, rank):
    return json.loads((folder / f"results{rank}.json").read_text())


MEMBERS = [
    "data.train=texts.csv",
    "data.text=text",
    "members=[ngrams,kernel,{_target_:trees,trees:6},frozen_kernel,frozen]",
    "trainer.minutes=5",
    "trainer.epochs=2",
    "trainer.folds=2",
]

STAGES = ["data.train=t.csv", "data.image=image", "encoder.train_blocks=auto", "trainer.minutes=5", "trainer.epochs=2"]


@pytest.fixture(scope="module")
def shared(tmp_path_factory, tiny_bert, tiny_dino):
    """The folder in which one pair of processes has done the work of the next tests."""
    folder = tmp_path_factory.mktemp("two")
    samples.write_table(folder / "t.csv", "image", 40)
    samples.write_table(folder / "mixed.csv", "combined", 90)
    samples.write_table(folder / "texts.csv", "text")
    images = ["data.train=t.csv", "trainer.epochs=3", "trainer.folds=1", "trainer.eval_batch_size=4"]
    commands = [
        [*images, *samples.OVERRIDES["image"], "encoder.augment=[flip]"],
        [*images, "data.image=image", f"encoder.name={tiny_dino}", "encoder.frozen=true"],
        ["data.train=mixed.csv", *samples.OVERRIDES["combined"], "trainer.epochs=15", "trainer.folds=2", "out=mixed"],
        [*MEMBERS, f"preset.text_model={tiny_bert}", "out=members"],
        [*STAGES, f"encoder.name={tiny_dino}", "out=stages"],
    ]
    plan = (json.dumps([*command, "trainer.device=cpu"]) for command in commands)
    samples.python(*TORCHRUN, "-m", "tests.training.node", *plan, "heads", cwd=folder)
    assert [own["printed"] for rank in (0, 1) for own in results(folder, rank) if own["status"]] == []
    return folder


def test_two_processes_have_one_processs_gradients_for_every_head(shared):
    first, second = (torch.load(shared / f"{rank}.pt") for rank in (0, 1))
    torch.testing.assert_close(first, second, rtol=0, atol=0)
    for head, alone in outcomes().items():
        torch.testing.assert_close(first[head]["gradient"], alone["gradient"], rtol=1e-3, atol=1e-6)
        torch.testing.assert_close(first[head]["scores"], alone["scores"], rtol=0, atol=1e-2)


def test_each_process_does_only_its_share_of_one_input_or_several(shared):
    for first, second in list(zip(results(shared, 0), results(shared, 1), strict=True))[:2]:
        assert second["pixels"] == 20 <= first["pixels"] <= 20 + 10  # The first also profiles the held-out rows.
        assert first["validation_metrics"] - second.get("validation_metrics", 0) == 3  # Those of the epochs.
    assert metrics(shared / "mixed")["val"]["rows"] == 90 and metrics(shared / "mixed")["val"]["map"] > 0.85


def test_two_processes_climb_together(shared):
    assert "the whole network" in results(shared, 0)[4]["printed"] and metrics(shared / "stages")["val"]["rows"] == 40


def test_two_processes_fit_the_members_of_one(shared, cli, tmp_path, tiny_bert):
    samples.write_table(tmp_path / "texts.csv", "text")
    cli("train", *MEMBERS, f"preset.text_model={tiny_bert}", "trainer.device=cpu", "out=one")
    pd.testing.assert_series_equal(*(board(run)["map"].sort_index() for run in ("one", shared / "members")), atol=0.01)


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
    start, again, short = map(json.dumps, [arguments, [*arguments, "resume=true"], ["resume=true", "out=run"]])
    output = on_two_nodes(folders, start, again, "copy", short, STOP_AT="2")
    assert all((folder / f"results{rank}.json").exists() for rank, folder in enumerate(folders)), output
    stopped, refused, resumed = (own["printed"] for own in results(folders[0], 0))
    assert "Stopped and saved" in stopped
    assert all("rank 1 do not see the checkpoint" in own for own in (refused, results(folders[1], 1)[1]["printed"]))
    assert "Resuming after step 2" in resumed and "Saved" in resumed
