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
        "trainer.epochs=2",
        "trainer.device=cpu",
    ]
    arguments += ["encoder.dropout=0", "encoder.input_dropout=0"]
    printed = samples.python(*TORCHRUN, samples.ROOT / "train.py", *arguments, cwd=tmp_path)
    assert printed.count("Saved") == 1
    (run,) = (tmp_path / "runs").iterdir()
    cli("train", *arguments, "out=alone")
    assert (metrics(run)["val"]["rows"], metrics(run)["test"]["rows"]) == (101, 33)
    for split, expected in metrics(tmp_path / "alone").items():
        assert metrics(run)[split] == pytest.approx(expected, abs=1e-4)
