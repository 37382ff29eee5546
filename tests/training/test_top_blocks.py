"""`encoder.train_blocks`: a cached front, trained top blocks, and the stages of the default."""

import json
import signal
import time
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import torch
import transformers
from safetensors.torch import load_file

import mlx
from mlx import MlxError
from mlx.encoders.top_blocks import TopBlocksEncoder
from mlx.training.workspace import TrainingListener, Workspace
from tests import samples
from tests.encoders.test_backbones import SIZES, with_berts_tokenizer
from tests.samples import fit
from tests.training.test_resume import weights

QUICK = {"epochs": 2, "precision": "fp32", "device": "cpu"}
TEXT_FAMILIES = {
    "Bert": {},
    "MPNet": {},
    "ModernBert": {"pad_token_id": 0, "local_attention": 4},
    "DebertaV2": {},
    "Llama": {},
    "T5": {"vocab_size": 14, "d_model": 16, "d_kv": 8, "d_ff": 16, "num_layers": 3, "num_heads": 2},
}


def write_text_model(family, tiny_bert, folder):
    sizes = TEXT_FAMILIES[family] if family == "T5" else SIZES | {"num_hidden_layers": 3} | TEXT_FAMILIES[family]
    torch.manual_seed(0)
    model = transformers.AutoModel.from_config(getattr(transformers, f"{family}Config")(**sizes))
    return with_berts_tokenizer(model, tiny_bert, folder)


@pytest.fixture(scope="module")
def bert(tiny_bert, tmp_path_factory):
    return write_text_model("Bert", tiny_bert, tmp_path_factory.mktemp("bert3"))


@pytest.fixture
def rows_through_front(monkeypatch):
    counts, front = [], TopBlocksEncoder.front
    monkeypatch.setattr(
        TopBlocksEncoder, "front", lambda self, batch: counts.append(len(out := front(self, batch))) or out
    )
    return counts


@pytest.fixture
def goes_on(monkeypatch):
    """As on a GPU, the run goes on to the whole network."""
    monkeypatch.setattr("mlx.members.neural.climbing._goes_on", lambda *_: True)


def scores(fitted, data):
    """The network's scores for the held-out rows, through the whole of its backbone."""
    network, held = fitted.model.network, np.flatnonzero(fitted.fold_of_row == 0)
    encoder = network.encoders[0].eval()
    with torch.no_grad():
        return network.heads[0](encoder.encode(encoder.prepare(data.inputs).batch(held))).numpy()


@pytest.mark.parametrize(
    "name", [*TEXT_FAMILIES, "Dinov2", "Siglip", "ResNet", "test_vit", "test_resnet", "test_convnext"]
)
def test_only_the_top_block_trains_and_the_cache_gives_what_the_whole_backbone_does(name, tiny_bert, tmp_path):
    encoder, data = {"name": name, "pretrained": False, "image_size": 48}, samples.dataset("image", 40)
    if name in TEXT_FAMILIES:
        encoder, data = {"name": write_text_model(name, tiny_bert, tmp_path)}, samples.dataset("text", 40)
    elif not name.startswith("test_"):
        encoder = {"name": str(samples.write_tiny_vision(tmp_path, name)), "image_size": 40}
    before, after = {}, {}

    class Watch(TrainingListener):
        def attached(self, loop):
            self.weights = loop.network.encoders[0].state_dict()
            before.update({key: tensor.clone() for key, tensor in self.weights.items()})

        def validated(self, *_):
            after.update({key: tensor.clone() for key, tensor in self.weights.items()})

    workspace = Workspace([Watch()])
    fitted = fit(data, encoder=encoder | {"train_blocks": 1}, workspace=workspace, **QUICK)
    cut, changed = fitted.model.encoder.cut, [key for key in before if not torch.equal(before[key], after[key])]
    assert cut.is_separable == (name != "T5")  # Its first block passes the positions on to the others.
    assert changed and not any(
        key.startswith(f"{module}.") or "embed" in key for key in changed for module in cut.modules
    )
    np.testing.assert_allclose(fitted.held_out.scores, scores(fitted, data), atol=0.02)


def test_folds_and_heads_share_one_pass_of_the_front_and_one_saved_copy(
    bert, rows_through_front, all_are_kept, tmp_path, monkeypatch
):
    monkeypatch.setattr("mlx.training.members.MemberFitting.time_a_row", lambda *_: 0.0)
    data, members = samples.dataset("text", 90), ["neural", "cocoa", "seq2seq", "kernel"]
    fitted = fit(data, encoder={"name": bert, "train_blocks": 1}, members=members, folds=3, **QUICK)
    assert sum(rows_through_front) == len(data) + 2 and list(fitted.model.members) == members  # Two are a probe.
    fitted.model.save(tmp_path / "model")
    names = list(load_file(tmp_path / "model/weights.safetensors"))
    assert [sum(f"layer.{layer}.output.dense.weight" in name for name in names) for layer in range(3)] == [1, 1, 10]
    loaded, expected = mlx.load(tmp_path), fitted.model.predict_proba(data.inputs)
    rows_through_front.clear()
    np.testing.assert_allclose(loaded.predict_proba(data.inputs), expected, atol=1e-5)
    assert sum(rows_through_front) == len(data)


@pytest.mark.parametrize(
    "command",
    [
        ["compare", "heads=[linear,per_label]", "baselines=[]", "losses=[]", "seeds=2"],
        ["train", "-m", "head=linear,per_label"],
    ],
)
def test_a_comparison_and_a_sweep_run_the_front_once(command, bert, cli, tmp_path, rows_through_front):
    samples.write_table(tmp_path / "t.csv", "text", 300)
    cli(
        *command,
        "data.train=t.csv",
        "data.text=text",
        f"encoder.name={bert}",
        "encoder.train_blocks=1",
        "trainer.epochs=1",
    )
    assert 300 <= sum(rows_through_front) < 400


def test_past_the_budget_the_front_runs_again_with_the_same_result(tiny_dino, rows_through_front):
    data, encoder = samples.dataset("image", 40), {"name": str(tiny_dino), "train_blocks": 1}
    cached, once = fit(data, encoder=encoder, **QUICK), sum(rows_through_front)
    again = fit(data, encoder=encoder, cache_gb=1e-6, **QUICK)
    assert sum(rows_through_front) - once > 3 * len(data) > 2 * once
    np.testing.assert_allclose(again.held_out.scores, cached.held_out.scores, atol=0.03)


def test_a_time_limit_that_allows_no_pass_over_the_rows_is_kept(tiny_dino, rows_through_front, monkeypatch):
    started = time.monotonic()  # Each row takes a second.
    monkeypatch.setattr("mlx.members.budget.time", SimpleNamespace(monotonic=lambda: started + sum(rows_through_front)))
    monkeypatch.setattr("mlx.training.members.MemberFitting.time_a_row", lambda *_: 0.0)
    monkeypatch.setattr("mlx.training.backbones.operations_per_second", lambda _: 12e9)
    encoder = {"name": str(tiny_dino), "train_blocks": "auto"}
    fit(
        samples.dataset("image", 600),
        encoder=encoder,
        minutes=5,
        val_size=0.03,
        batch_size=8,
        eval_batch_size=8,
        **QUICK,
    )
    assert 150 < sum(rows_through_front) < 330


def test_a_warm_start_can_move_the_cut_of_a_single_model(bert):
    data, new = samples.dataset("text", 40), samples.dataset("text", 40, 1)
    single, folded = (fit(data, encoder={"name": bert}, folds=folds, **QUICK).model for folds in (1, 2))
    tuned = fit(new, start=single, encoder={"train_blocks": 1}, lr=0, encoder_lr=0, **QUICK).model
    assert tuned.encoder.has_front
    np.testing.assert_allclose(tuned.embed(new.inputs), single.embed(new.inputs), atol=1e-5)
    with pytest.raises(MlxError, match="train_blocks can only become all"):
        fit(new, start=folded, encoder={"train_blocks": 1})


def test_augmented_views_are_cached_for_the_training_rows_alone(tiny_dino, rows_through_front):
    encoder = {"name": str(tiny_dino), "train_blocks": 1, "augment": ["flip", "crop"]}
    fit(samples.dataset("image", 40), samples.dataset("image", 20, 1), encoder=encoder, **QUICK | {"epochs": 9})
    assert sum(rows_through_front) == 4 * 40 + 20 + 2 * 2  # With a probe of two rows for each file.


@pytest.mark.parametrize("kind", ["windows", "combined", "bag"])
def test_windows_bags_and_several_inputs_climb_to_the_whole_network(kind, bert, tiny_dino, goes_on, tmp_path):
    text = {"name": bert, "train_blocks": "auto"}
    rows, columns = (
        pd.read_csv(samples.write_table(tmp_path / "t.csv", "combined", 40), keep_default_na=False),
        {"text": "title"},
    )
    if kind == "windows":
        columns |= {"encoder": text | {"windows": 3, "max_length": 4}}
    elif kind == "bag":
        rows, columns = pd.concat([rows, rows.assign(title=rows["body"])]), columns | {"bag": "id", "encoder": text}
    else:
        image = {"name": str(tiny_dino), "frozen": True}
        columns |= {
            "image": "photo",
            "root": str(tmp_path),
            "features": ["year"],
            "text_encoder": text,
            "image_encoder": image,
        }
        rows["photo"] = [name and str(tmp_path / name) for name in rows["photo"]]
    run = mlx.train(rows, out=tmp_path / "run", folds=2, progress=False, **columns, **QUICK)
    np.testing.assert_allclose(mlx.load(run.folder).predict_proba(rows), run.model.predict_proba(rows), atol=1e-5)


def test_a_stage_that_does_harm_leaves_the_one_before(bert, goes_on):
    data, encoder = samples.dataset("text"), {"name": bert, "train_blocks": "auto"}
    idle, ruined = (fit(data, encoder=encoder, lr=rate, encoder_lr=rate, **QUICK) for rate in (0, 50))
    assert idle.held_out.validation_metrics()[0]["map"] > 0.6 and ruined.model.encoder.has_front
    np.testing.assert_allclose(ruined.held_out.scores, idle.held_out.scores, atol=1e-5)


@pytest.fixture
def default_images(tiny_dino, tmp_path, monkeypatch):
    """The default run, with a tiny model in the place of DINOv2-small."""
    monkeypatch.setattr("mlx.encoders.image.hf_vision.model_source", lambda name: str(tiny_dino))
    monkeypatch.setattr("mlx.training.default_backbones._SIDES", (56, 42, 28))  # Its patches are of 4 px.
    stated = json.loads((tiny_dino / "preprocessor_config.json").read_text())
    monkeypatch.setattr("mlx.encoders.image.hf_vision.read_json", lambda name, file: stated)
    samples.write_table(tmp_path / "t.csv", "image", 80)
    return ["train", "data.train=t.csv", "data.image=image", "trainer.precision=fp32", "trainer.epochs=2"]


def test_the_default_for_images_climbs_and_works_with_every_command(default_images, cli, tmp_path, monkeypatch):
    monkeypatch.setattr("mlx.calibration.weights.SHARES", [0.5])
    printed = cli(*default_images, "out=run")
    assert "top 1 of 2 blocks" in printed.err + printed.out and "whole network" not in printed.err + printed.out
    plan, model = json.loads((tmp_path / "run/plan.json").read_text()), mlx.load("run")
    chosen = plan["features"]["main"]["encoder"]
    assert (chosen["name"], chosen["train_blocks"], chosen["image_size"]) == ("facebook/dinov2-small", "auto", 28)
    assert list(model.members) == ["neural", "kernel"] and mlx.evaluate(model, "t.csv").metrics["map"] > 0.9
    assert mlx.export(model, "m.onnx").inputs == ["pixels"]
    cli("explain", "model=run", "data.input=t.csv", "rows=1", "out=why.html")
    samples.write_table(tmp_path / "new.csv", "image", 60, 1)
    kept = mlx.train("new.csv", init="run", keep_labels=True, progress=False).model
    np.testing.assert_allclose(kept.predict_proba("t.csv"), model.predict_proba("t.csv"), atol=1e-5)
    tuned = mlx.train("new.csv", init="run", lr=0, encoder_lr=0, progress=False, **QUICK).model
    np.testing.assert_allclose(tuned.embed("t.csv"), model.embed("t.csv"), atol=1e-5)


@pytest.mark.parametrize("step", [2, 6])
def test_a_run_resumes_in_either_stage(step, default_images, goes_on, cli, tmp_path, monkeypatch):
    assert "whole network" in "".join(vars(cli(*default_images, "out=unbroken")).values())
    steps = []

    def stop_at_the_step(state):
        steps.append(state.step)
        if len(steps) == step:
            signal.raise_signal(signal.SIGTERM)

    monkeypatch.setattr(
        samples, "Stop", type("Stop", (), {"on_step_end": staticmethod(stop_at_the_step)}), raising=False
    )
    cli(*default_images, "callbacks=[tests.samples.Stop]", "out=run", status=128 + signal.SIGTERM)
    cli("train", "resume=true", "out=run")
    assert weights(tmp_path / "run") == weights(tmp_path / "unbroken")


def test_a_wholly_fine_tuned_model_is_saved_and_goes_on_as_such(bert, goes_on, tmp_path, monkeypatch):
    merits = iter(range(10**6))
    monkeypatch.setattr("mlx.members.neural.validation.Validation.__call__", lambda *_: ({"map": 0}, next(merits)))
    data = samples.dataset("text", 60)
    model = fit(data, encoder={"name": bert, "train_blocks": "auto"}, folds=2, **QUICK).model
    first, second = (encoder.backbone.encoder.layer[0].output.dense.weight for encoder in model.network.encoders)
    assert not torch.equal(first, second)
    model.save(tmp_path / "model")
    loaded = mlx.load(tmp_path)
    np.testing.assert_allclose(loaded.predict_proba(data.inputs), model.predict_proba(data.inputs), atol=1e-5)
    again = fit(samples.dataset("text", 60, 1), start=loaded, folds=2, lr=0, encoder_lr=0, **QUICK).model
    torch.testing.assert_close(again.network.state_dict(), model.network.state_dict())


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"train_blocks": 4}, "has 3 blocks"),
        ({"train_blocks": 0}, "frozen=true trains none"),
        ({"train_blocks": 1, "lora": 2}, "encoder.lora needs the whole network"),
        ({"train_blocks": 1, "train_embeddings": True}, "encoder.train_embeddings needs the whole network"),
    ],
)
def test_what_cannot_go_with_it_is_refused_by_name(options, message, bert):
    with pytest.raises(MlxError, match=message):
        fit(samples.dataset("text", 20), encoder={"name": bert, **options})


def test_a_backbone_that_the_user_names_is_wholly_fine_tuned(bert):
    assert not fit(samples.dataset("text", 20), encoder={"name": bert}, **QUICK).model.encoder.has_front
