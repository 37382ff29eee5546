"""Settings that suit the hardware, on devices that are only pretended."""

import time
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from accelerate import Accelerator
from accelerate.state import AcceleratorState

import mlx
from mlx import MlxError
from mlx.base import hardware
from mlx.base.settings import Settings
from mlx.encoders.image.cnn import Cnn
from mlx.encoders.text.transformer import Transformer
from mlx.members.settings import resolved
from mlx.training.workspace import TrainingListener, Workspace
from tests import samples
from tests.training.test_loop import trained

MPS = torch.device("mps")


@pytest.mark.parametrize(
    ("gigabytes", "devices", "rows", "batch_size"),
    [
        (16, 1, 10**6, 32),
        (16, 8, 10**6, 256),
        (80, 1, 10**6, 128),
        (80, 8, 10**6, 1024),
        (80, 1, 1285, 32),
        (80, 8, 1285, 128),
    ],
)
def test_the_default_batch_suits_the_devices_and_the_rows(gigabytes, devices, rows, batch_size, monkeypatch):
    monkeypatch.setattr(hardware, "memory_bytes", lambda device: gigabytes * 1e9)
    monkeypatch.setenv("WORLD_SIZE", str(devices))
    recipe, device = Cnn().fit(samples.dataset("image", 2).inputs).recipe(rows), torch.device("cuda")
    chosen = resolved(Settings(folds=1, precision="bf16"), recipe, device)
    assert (chosen.batch_size, chosen.lr) == (batch_size, pytest.approx(recipe.lr * min(3, (batch_size / 32) ** 0.5)))
    given = resolved(Settings(folds=1, precision="bf16", batch_size=64), recipe, device)
    assert (given.batch_size, given.lr) == (64, recipe.lr)


def test_a_gpu_that_torch_has_no_kernels_for(monkeypatch, caplog):
    answers = {"is_available": True, "device_count": 1, "get_arch_list": ["sm_75", "sm_90a", "sm_120", "compute_120"]}
    for name, answer in (answers | {"get_device_capability": (7, 0), "get_device_name": "V100"}).items():
        monkeypatch.setattr(torch.cuda, name, lambda *_, answer=answer: answer)
    assert hardware.pick_device().type == "cpu" and "V100 (sm_70)" in caplog.text
    with pytest.raises(MlxError, match="only for sm_75 and later"):
        hardware.pick_device("cuda")
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda index: (8, 6))
    assert hardware.pick_device().type == "cuda"


def test_mps_gets_blocking_copies_and_the_usual_layout():
    class Spy:
        def to(self, device, non_blocking):
            return non_blocking

    assert [hardware.to_device(Spy(), device) for device in ("cuda", "mps")] == [True, False]
    assert [Cnn().memory_format(device) for device in (torch.device("cuda"), MPS)] == [
        torch.channels_last,
        torch.contiguous_format,
    ]


def test_without_the_fused_optimiser_as_on_mps_a_bad_step_is_still_skipped(monkeypatch):
    adamw = torch.optim.AdamW
    monkeypatch.setattr(torch.optim, "AdamW", lambda groups, eps, fused: adamw(groups, eps=eps, fused=False))
    head = {"_target_": "tests.training.test_loop.Unsteady", "bad_steps": 2}
    assert trained(head=head, epochs=10).held_out.validation_metrics()[0]["map"] > 0.8


@pytest.fixture
def calls(monkeypatch):
    """For each call of a transformer outside training: its number of rows, and whether it ran in half precision."""
    found, forward = set(), Transformer.forward

    def spy(self, batch):
        found.update([] if self.training else [(len(batch["input_ids"]), torch.is_autocast_enabled("cpu"))])
        return forward(self, batch)

    monkeypatch.setattr(Transformer, "forward", spy)
    return found


@pytest.mark.parametrize("frozen", ["true", "false"])
def test_scoring_obeys_the_batch_size_and_the_precision(frozen, calls, cli, tmp_path, tiny_bert):
    samples.write_table(tmp_path / "t.csv", "text", 60)
    data = ["data.train=t.csv", "data.test=t.csv", "data.text=text", f"encoder.name={tiny_bert}"]
    modest = ["trainer.device=cpu", "trainer.precision=bf16", "trainer.eval_batch_size=5"]
    for command, expected in [
        (
            ["train", *data, f"encoder.frozen={frozen}", "trainer.epochs=1", "trainer.folds=1", *modest, "out=run"],
            (5, True),
        ),
        (["predict", "model=run", "data.input=t.csv", *modest], (5, True)),
        (["evaluate", "model=run", "data.test=t.csv", "trainer.device=cpu"], (60, False)),
    ]:
        calls.clear()
        cli(*command)
        assert max(calls) == expected and {is_half for _, is_half in calls} == {expected[1]}
    assert (
        "fp32 or bf16 or fp16"
        in cli("predict", "model=run", "data.input=t.csv", "trainer.precision=half", status=1).err
    )


def test_a_lowered_training_batch_lowers_that_of_validation(calls, tiny_bert):
    trained(samples.dataset("text"), encoder={"name": str(tiny_bert)}, batch_size=2, epochs=1, precision="fp32")
    assert calls == {(8, False)}


def test_batch_normalisation_takes_a_batch_of_one_row():
    encoder = {"name": "test_resnet", "pretrained": False, "image_size": 32}
    assert len(trained(samples.dataset("image", 10), encoder=encoder, batch_size=1, epochs=1).held_out.scores) == 2


def test_the_callers_own_accelerator_is_left_as_it_was():
    own = Accelerator(cpu=True, mixed_precision="bf16", gradient_accumulation_steps=3)
    try:
        trained(epochs=1, precision="fp32")
        assert (own.mixed_precision, own.gradient_accumulation_steps) == ("bf16", 3)
    finally:
        AcceleratorState._reset_state(reset_partial_state=True)


def test_a_slow_compilation_in_the_first_steps_does_not_end_a_limited_run(monkeypatch):
    clock, steps = [time.monotonic()], []
    monkeypatch.setattr("mlx.members.budget.time", SimpleNamespace(monotonic=lambda: clock[0]))

    class Slow(TrainingListener):
        def stepped(self, step):
            steps.append(step)
            clock[0] += 30 if step in (2, 3) else 1

    samples.fit(
        samples.dataset(), workspace=Workspace([Slow()]), folds=1, minutes=4, epochs=30, patience=30, batch_size=32
    )
    assert len(steps) == 90


def test_workers_go_on_when_shared_memory_is_full(monkeypatch):
    def fail(*_):
        raise RuntimeError("unable to allocate shared memory: No space left on device")

    data, options = samples.dataset("image", 40), {"encoder": "cnn", "epochs": 1}
    expected = trained(data, **options).held_out.scores
    monkeypatch.setattr(torch.UntypedStorage, "_share_fd_cpu_", fail)
    np.testing.assert_array_equal(trained(data, workers=1, **options).held_out.scores, expected)


def test_more_processes_than_gpus_are_refused_before_any_data_is_read(monkeypatch):
    for name in ("WORLD_SIZE", "LOCAL_WORLD_SIZE"):
        monkeypatch.setenv(name, "4")
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    monkeypatch.setattr("mlx.tasks.train.pick_device", lambda _: torch.device("cuda"))
    with pytest.raises(MlxError, match="4 processes need a GPU each, but this machine has 2"):
        mlx.train("no such file.csv", progress=False)


def test_compiled_loops_survive_a_cache_that_was_cut_short(tmp_path):
    (tmp_path / "loop.py").write_text("from mlx.base.compiled import compiled\nprint(compiled(lambda x: x + 1)(1))")
    samples.python("loop.py", cwd=tmp_path)
    cached = list(tmp_path.glob("__pycache__/*.nb[ic]"))
    for file in cached:
        file.write_bytes(file.read_bytes()[:40])
    assert cached and samples.python("loop.py", cwd=tmp_path) == "2\n"
