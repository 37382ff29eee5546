"""Plain torch modules as encoder, head and loss, through every command."""

import json
import shlex
import signal
from functools import partial

import numpy as np
import pandas as pd
import pytest
import timm
import torch
import transformers
from fastapi.testclient import TestClient
from torch import nn
from torch.nn import functional as F

import mlx
from mlx.base import blueprints
from mlx.datasets import Labels
from mlx.encoders.wrappers import ImageModule
from mlx.losses import Targets
from mlx.losses.wrapper import LossModule
from mlx.serving import create_app
from tests import samples
from tests.cli.test_commands import lines
from tests.test_modalities import request_rows
from tests.training.test_resume import signal_at, weights

QUICK = {"epochs": 2, "folds": 2, "batch_size": 16, "progress": False}


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


class Gated(nn.Module):
    def __init__(self, inputs, outputs=8, activation=F.gelu):
        super().__init__()
        self.value, self.gate, self.activation = nn.Linear(inputs, outputs), nn.Linear(inputs, outputs), activation

    def forward(self, rows):
        return self.value(rows) * self.activation(self.gate(rows) + 1)


class GatedHead(Gated):
    def __init__(self, width, labels):
        super().__init__(width, labels)


class Words(nn.Module):
    def __init__(self, vocabulary):
        super().__init__()
        self.embedding = nn.Embedding(vocabulary, 16)

    def forward(self, ids):
        return self.embedding(ids)


def convolutions():
    return nn.Sequential(nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8), nn.ReLU())


def own_parts(kind, bert):
    words, pictures = {"_target_": Words, "tokenizer": str(bert)}, {"_target_": convolutions(), "image_size": 8}
    return {
        "features": {"encoder": Gated, "head": GatedHead, "loss": nn.BCEWithLogitsLoss(pos_weight=torch.ones(3))},
        "text": {"text": "text", "encoder": words, "loss": nn.MultiLabelSoftMarginLoss()},
        "image": {"image": "image", "encoder": pictures, "head": nn.Sequential(nn.LazyLinear(4), nn.Linear(4, 3))},
        "combined": {"text": "title", "image": "photo", "features": "*", "text_encoder": words}
        | {"image_encoder": pictures, "feature_encoder": nn.LazyLinear(4), "ignore": "body"},
    }[kind]


@pytest.mark.parametrize("kind", ["features", "text", "image", "combined"])
def test_every_command(kind, tiny_bert, cli, tmp_path, monkeypatch, capsys):
    samples.write_table(tmp_path / "t.csv", kind, 80)
    new = samples.write_table(tmp_path / "new.csv", kind, 20, seed=1)
    parts = own_parts(kind, tiny_bert)
    run = mlx.train("t.csv", test="new.csv", out="run", **parts, **QUICK | {"progress": True})
    next_step = capsys.readouterr().out.partition("To tag new rows: mlx ")[2].splitlines()[0]
    assert ("trust=" in next_step) == (kind != "image")  # torch's own layers need none.
    if run.model.trust:
        assert "trust=" in cli("predict", "model=run", "data.input=new.csv", status=1).err
    cli(*shlex.split(next_step.replace("FILE", "new.csv")))
    expected = [pytest.approx(line["scores"], abs=1e-5) for line in lines(tmp_path / "tags.jsonl")]
    client = TestClient(create_app(run.model))
    served = client.post("/predict", json={"inputs": request_rows(new, kind)}).json()
    assert [line["scores"] for line in served["predictions"]] == expected

    opened = ["model=run", f"trust=[{','.join(run.model.trust)}]"]
    cli("calibrate", *opened, "data.test=new.csv", "out=calibrated")
    found = mlx.evaluate("calibrated", "new.csv", trust=run.model.trust).metrics
    assert found == pytest.approx(run.metrics["test"], abs=1e-6)
    if kind in ("features", "combined"):  # Between them they have every wrapper.
        assert mlx.export("run", "m.onnx", pd.read_csv(new), trust=run.model.trust).rows == 20
    tuned = mlx.train("t.csv", init=run, loss=parts.get("loss"), lr=0, **QUICK).model
    assert all(map(torch.equal, tuned.network.parameters(), run.model.network.parameters()))

    signal_at(monkeypatch, 4, signal.SIGINT)
    with pytest.raises(KeyboardInterrupt):
        mlx.train("t.csv", test="new.csv", out="stopped", **parts, **QUICK)
    mlx.train("t.csv", test="new.csv", out="stopped", resume=True, **parts, **QUICK)
    assert weights(tmp_path / "stopped") == weights(tmp_path / "run")


def test_the_command_line_takes_them_by_their_dotted_paths(cli, tmp_path):
    samples.write_table(tmp_path / "t.csv")
    parts = [f"encoder._target_={__name__}.Gated", "encoder.outputs=5", "loss._target_=torch.nn.BCEWithLogitsLoss"]
    assert f"trust=[{__name__}.Gated]" in cli("train", "data.train=t.csv", *parts, "trainer.epochs=1", "out=run").out
    assert mlx.load("run", trust=Gated).encoder.width == 5


def test_a_users_module_is_not_changed_and_its_weights_are_the_start(tmp_path):
    backbone = timm.create_model("test_resnet", num_classes=0)
    before = {name: own.clone() for name, own in backbone.state_dict().items()}
    table, encoder = samples.write_table(tmp_path / "t.csv", "image", 40), {"_target_": backbone, "image_size": 32}
    run = mlx.train(table, image="image", encoder=encoder, encoder_lr=1e-6, epochs=1, progress=False)
    assert all(torch.equal(own, before[name]) for name, own in backbone.state_dict().items())
    trained = dict(mlx.load(run.folder, trust=run.model.trust).encoder.backbone.named_parameters())
    assert 0 < max((own - before[name]).abs().max() for name, own in trained.items()) < 1e-4


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("test_resnet", {"features_only": True}),
        ("swin_tiny_patch4_window7_224", {"depths": (1, 1), "embed_dim": 12, "img_size": 32, "global_pool": ""}),
    ],
)
def test_the_deepest_feature_map_is_taken_in_its_own_layout(name, options):
    backbone = timm.create_model(name, num_classes=0, **options)
    encoder = ImageModule(backbone, image_size=32).fit(samples.dataset("image", 2).inputs)
    assert encoder.width == backbone.feature_info[-1]["num_chs"]


def test_a_changed_module_is_neither_resumed_nor_taken_for_a_finished_entry(tmp_path, monkeypatch):
    table = samples.write_table(tmp_path / "t.csv")
    for group, before, after in [
        ("encoders", nn.Linear(5, 8), nn.Linear(5, 9)),
        ("losses", nn.BCEWithLogitsLoss(torch.ones(3)), nn.BCEWithLogitsLoss(2 * torch.ones(3))),
        ("losses", lambda logits, y: (logits - y) ** 2, lambda logits, y: (logits - y) ** 4),
    ]:
        settings = QUICK | {"seeds": 1, "out": f"board{id(before)}"}
        mlx.compare(table, **{group: {"mine": before}}, **settings)
        with pytest.raises(mlx.MlxError, match="with other entries"):
            mlx.compare(table, **{group: {"mine": after}}, **settings)
    signal_at(monkeypatch, 2, signal.SIGINT)
    with pytest.raises(KeyboardInterrupt):
        mlx.train(table, encoder=Gated, out="run", **QUICK)
    monkeypatch.setattr(Gated.__init__, "__defaults__", (9, F.gelu))
    with pytest.raises(mlx.MlxError, match="layers of its encoder or head have changed"):
        mlx.train(table, encoder=Gated, out="run", resume=True, **QUICK)


def test_a_transformers_model_brings_its_tokenizer(tiny_bert, tmp_path):
    table, bert = samples.write_table(tmp_path / "t.csv", "text", 40), transformers.AutoModel.from_pretrained(tiny_bert)
    model = mlx.train(table, text="text", encoder=bert, epochs=1, progress=False).model
    again = mlx.load(model.folder, trust=model.trust)
    np.testing.assert_allclose(again.predict_proba(["a red boat"]), model.predict_proba(["a red boat"]), atol=1e-6)


def test_a_torch_loss_skips_unknown_cells_as_the_built_in_one_does():
    truth, logits = torch.tensor([[1, np.nan, 0], [np.nan, 0, 1]]), torch.tensor([[0.5, 9, -1], [9, 2, 0.0]])
    by_hand = sum(np.log1p(np.exp(own)) for own in (-0.5, -1, 2, 0)) / 6
    for own in (nn.BCEWithLogitsLoss(), partial(F.binary_cross_entropy_with_logits, reduction="none")):
        assert LossModule(own)(logits, Targets.from_dense(truth)).item() == pytest.approx(by_hand)
    with pytest.raises(mlx.MlxError, match="cannot skip the 2 unknown labels"):
        LossModule(nn.MultiLabelSoftMarginLoss()).check(Labels.from_matrix(samples.NAMES, truth.numpy()))


@pytest.mark.parametrize(
    ("parts", "message"),
    [
        ({"encoder": nn.Linear(3, 4)}, r"fails on \[batch, 5\]"),
        ({"encoder": nn.Sequential(nn.LazyLinear(4), nn.Flatten(0))}, r"not \[batch, width\]"),
        ({"encoder": Gated(5, activation=lambda x: x)}, r"Gated\.activation is a lambda"),
        ({"encoder": "gated"}, "there is no encoder"),
        ({"encoder": {"_target_": Gated, "output": 3}}, "did you mean 'outputs'"),
        ({"encoder": nn.utils.parametrizations.weight_norm(nn.Linear(5, 4))}, "cannot be saved"),
        ({"head": nn.LazyLinear(4)}, r"must give \[2, 3\]"),
        ({"loss": nn.TripletMarginLoss()}, "fails on logits"),
        ({"loss": lambda logits, targets: 1.0}, "must give a tensor"),
        ({"loss": nn.BCEWithLogitsLoss(), "head": "cocoa"}, "has a loss of its own"),
        ({"decision": nn.Identity()}, "decision cannot be"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_module_that_cannot_serve_is_refused_before_training(parts, message, tmp_path):
    with pytest.raises(mlx.MlxError, match=message):
        mlx.train(samples.write_table(tmp_path / "t.csv"), out="run", **parts, progress=False)
    assert not (tmp_path / "run/config.yaml").exists()


@pytest.mark.parametrize(
    "path", ["os.system", "tests.test_own_modules.shlex.split", "torch.nn.modules.module.torch.load"]
)
def test_a_saved_model_names_no_code_beyond_what_is_trusted(path):
    blueprint = json.dumps(blueprints.describe(Gated(2))).replace("torch.nn.functional.gelu", path)
    with pytest.raises(mlx.MlxError, match=r"is not built in|is not a layer"):
        blueprints.rebuild(json.loads(blueprint), [Gated])
