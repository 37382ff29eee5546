"""What must hold on a GPU, which `make gpu-check` runs. No network and no data are needed."""

import signal
from contextlib import contextmanager, nullcontext

import numpy as np
import pytest
import torch

import mlx
from mlx.base.components import Component, builtin
from mlx.calibration import Calibration, HeldOut, Scored
from mlx.encoders import Encoding
from mlx.encoders.base import on_device
from mlx.export import export
from mlx.losses import Targets
from mlx.members.neural.loop import Loop
from mlx.training.workspace import Workspace
from tests import samples
from tests.heads.helpers import problem, ready
from tests.samples import fit
from tests.training.test_loop import PLAIN, trained
from tests.training.test_resume import signal_at, weights
from tests.training.test_top_blocks import write_text_model

# The CPU case keeps this file honest on machines without a GPU.
MODES = [
    ("cpu", "bf16"),
    *(pytest.param("cuda", precision, marks=pytest.mark.gpu) for precision in ("fp32", "bf16", "fp16")),
]
OTHER_DEVICES = ["meta", pytest.param("cuda", marks=pytest.mark.gpu)]


@pytest.mark.parametrize(("device", "precision"), MODES)
@pytest.mark.parametrize(
    ("head", "loss"),
    [
        *((head, None) for head in builtin("head")),
        ({"_target_": "tree", "leaf_size": 2}, None),
        *(("linear", loss) for loss in builtin("loss")),
    ],
)
def test_training_agrees_with_the_cpu(head, loss, device, precision):
    data = samples.distributions() if loss == "kl" else samples.dataset()
    expected, found = (
        fit(
            data, encoder=PLAIN, head=head, loss=loss, epochs=1, folds=1, batch_size=8, device=where, precision=how
        ).held_out.scores
        for where, how in [("cpu", "fp32"), (device, precision)]
    )
    assert np.abs(found - expected).mean() < 0.1 * expected.std()


EVERY_AUGMENTATION = ["flip", "crop", "rotate", "colour", "randaugment", "mixup", "cutmix"]


@pytest.mark.parametrize(("device", "precision"), MODES)
@pytest.mark.parametrize("name", ["tfidf", "transformer", "frozen", "lora", "cnn", "vision"])
def test_a_model_trained_on_a_device_predicts_the_same_on_the_cpu(
    name, device, precision, tiny_bert, tiny_dino, tmp_path
):
    encoder = {
        "transformer": {"name": str(tiny_bert), "checkpointing": True},
        "frozen": {"name": str(tiny_bert), "frozen": True},
        "lora": {"name": str(tiny_bert), "lora": 2},
        "vision": {"name": str(tiny_dino), "image_size": 48, "start_scale": 0.5, "augment": EVERY_AUGMENTATION},
    }.get(name, name)
    data = samples.dataset("image" if name in ("cnn", "vision") else "text", 40)
    settings = {"epochs": 2, "folds": 2, "device": device, "precision": precision}
    model = fit(
        data, workspace=Workspace(checkpoint_folder=tmp_path), encoder=encoder, head="seq2seq", **settings
    ).model
    model.save(tmp_path / "model")
    np.testing.assert_allclose(
        mlx.load(tmp_path, "cpu").predict_proba(data.inputs), model.predict_proba(data.inputs), atol=0.03
    )


@pytest.mark.parametrize(("device", "precision"), MODES)
def test_a_blend_trained_on_a_device_predicts_the_same_on_the_cpu(device, precision, tiny_bert, tmp_path):
    data, settings = samples.dataset("text", 60), {"epochs": 1, "folds": 2, "device": device, "precision": precision}
    members = [
        "ngrams_keywords",
        {"_target_": "trees", "trees": 4},
        "frozen_kernel",
        "frozen_names",
        "frozen",
        "fine_tuned",
    ]
    options = {
        "preset": {"text_model": str(tiny_bert)},
        "members": members,
        "workspace": Workspace(checkpoint_folder=tmp_path),
    }
    fitted = fit(data, **settings, **options)
    fitted.model.save(tmp_path / "model")
    assert len(fitted.by_member) == len(members)
    np.testing.assert_allclose(
        mlx.load(tmp_path, "cpu").predict_proba(data.inputs), fitted.model.predict_proba(data.inputs), atol=0.05
    )


@pytest.mark.parametrize(("device", "precision"), MODES)
@pytest.mark.parametrize("kind", ["text", "image"])
def test_the_stages_of_fine_tuning_on_a_device(kind, device, precision, tiny_bert, tiny_dino, tmp_path, all_are_kept):
    encoder = {"name": str(tiny_dino), "image_size": 40}
    if kind == "text":
        encoder = {"name": write_text_model("Bert", tiny_bert, tmp_path / "bert")}
    data, settings = samples.dataset(kind, 60), {"epochs": 2, "folds": 2, "device": device, "precision": precision}
    workspace, members = Workspace(checkpoint_folder=tmp_path), ["neural", "kernel"]
    model = fit(
        data, workspace=workspace, encoder=encoder | {"train_blocks": "auto"}, members=members, **settings
    ).model
    model.save(tmp_path / "model")
    for loaded in (mlx.load(tmp_path, "cpu"), mlx.load(tmp_path, device)):
        np.testing.assert_allclose(loaded.predict_proba(data.inputs), model.predict_proba(data.inputs), atol=0.05)


@pytest.mark.parametrize("device", OTHER_DEVICES)
def test_a_text_step_never_waits_for_the_device(device, tiny_bert):
    inputs = samples.dataset("text", 8).inputs
    encoder = Component.of("encoder", {"_target_": "transformer", "name": str(tiny_bert)}).build().fit(inputs)
    batch = on_device(encoder.prepare(inputs).batch(np.arange(8)), torch.device(device))
    for context in (nullcontext(), refusing_host_syncs(device)):
        encoder.to(device).train()
        with context:
            encoder(batch).pooled.sum().backward()
    assert any(weight.grad is not None for weight in encoder.parameters())


@pytest.mark.parametrize("device", OTHER_DEVICES)
def test_a_blend_that_a_label_tree_leads_follows_to_the_device(device):
    blend = fit(samples.dataset("text", 40), members=["label_tree"], folds=2).model.blend.to(device)
    assert blend.with_weights(blend.weights).device.type == device


@contextmanager
def refusing_host_syncs(device):
    """The meta device has no values, so there whatever needs one raises by itself."""
    if device == "cuda":
        torch.cuda.set_sync_debug_mode("error")
    try:
        yield
    finally:
        if device == "cuda":
            torch.cuda.set_sync_debug_mode("default")


@pytest.mark.parametrize("device", OTHER_DEVICES)
@pytest.mark.parametrize(
    ("name", "options"),
    [
        *((name, {}) for name in ("linear", "per_label", "cocoa", "glocal", "seq2seq", "instance")),
        ("linear", {"negatives": 3}),
        ("tree", {"leaf_size": 2, "beam": 1}),
        ("cocoa", {"balance": "undersample"}),
        ("seq2seq", {"order": "free", "global_embedding": True}),
    ],
)
def test_a_heads_step_never_waits_for_the_device(name, options, device):
    encoding, truth = problem(unknown=0.2, tokens=True)
    head, encoding = ready(name, encoding, truth, **options).to(device), Encoding(*(own.to(device) for own in encoding))
    for context in (nullcontext(), refusing_host_syncs(device)):  # Libraries set themselves up in the first step.
        with context:
            sum(head.train().loss(encoding, Targets.from_dense(truth).to(device)).values()).backward()
    assert any(weight.grad is not None for weight in head.parameters())
    with refusing_host_syncs(device), pytest.raises(RuntimeError):
        encoding.pooled.sum().item()


@pytest.mark.gpu
@pytest.mark.parametrize("kind", ["features", "image"])
def test_a_whole_step_never_waits_for_the_gpu(kind, monkeypatch):
    step, checked = Loop.step, []

    def strict_step(self, *arguments):
        with refusing_host_syncs("cuda") if self.progress.step else nullcontext():
            checked.append(step(self, *arguments))

    monkeypatch.setattr(Loop, "step", strict_step)
    encoder = {"_target_": "cnn", "augment": EVERY_AUGMENTATION} if kind == "image" else None
    trained(samples.dataset(kind), encoder=encoder, device="cuda", epochs=1)
    assert len(checked) == 3


@pytest.mark.parametrize("device", OTHER_DEVICES)
@pytest.mark.parametrize("name", builtin("decision"))
def test_calibration_and_rules_take_tensors_on_any_device(name, device):
    held_out = HeldOut(
        Scored(np.random.default_rng(0).normal(size=(120, 3)).astype(np.float32)), samples.dataset().labels
    )
    calibration, rule = Calibration.fit(held_out), Component.of("decision", name).build().fit(held_out)
    scores = torch.from_numpy(held_out.scores)
    chosen = rule(calibration(scores.to(device)), scores.to(device) > 0)
    assert (chosen.device.type, chosen.shape) == (device, scores.shape)
    assert device == "meta" or torch.equal(chosen.cpu(), rule(calibration(scores), scores > 0))


@pytest.mark.parametrize(("device", "precision"), [MODES[0], MODES[2]])
def test_export_and_warm_starts_take_a_model_where_it_is(device, precision, tmp_path):
    data = samples.dataset("text")
    model = trained(data, device=device, precision=precision, folds=2).model
    assert export(model, tmp_path / "model.onnx").largest_difference < 1e-4
    tuned = fit(
        data, start=model, workspace=Workspace(checkpoint_folder=tmp_path), epochs=1, lr=0, folds=2, device=device
    ).model
    torch.testing.assert_close(list(tuned.network.parameters()), list(model.network.parameters()))
    assert (model.blend.device.type, model.blend.inference.precision) == (device, precision)


@pytest.mark.gpu
def test_a_run_on_a_gpu_resumes_with_other_workers(cli, tmp_path, monkeypatch):
    monkeypatch.setattr(torch.backends.cudnn, "deterministic", True)
    samples.write_table(tmp_path / "t.csv", "image")
    arguments = ["train", "data.train=t.csv", *samples.OVERRIDES["image"], "trainer.epochs=3", "trainer.device=cuda"]
    assert "waiting for data" in cli(*arguments, "out=unbroken").out
    signal_at(monkeypatch, 4, signal.SIGTERM)
    cli(*arguments, "trainer.workers=2", "out=run", status=128 + signal.SIGTERM)
    cli("train", "resume=true", "out=run", "trainer.workers=0")
    assert weights(tmp_path / "run") == weights(tmp_path / "unbroken")
