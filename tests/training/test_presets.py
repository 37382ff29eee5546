"""`preset=best`, `members=` and `trainer.minutes=`."""

import json
import signal
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import torch
from fastapi.testclient import TestClient

import mlx
from mlx.base.settings import Settings
from mlx.datasets import Dataset, Labels, Splits, as_inputs
from mlx.members import budget
from mlx.members.architecture import Architecture
from mlx.members.neural.loop import Loop
from mlx.members.similarity.kernel import KernelMember
from mlx.members.trees import TreeMember
from mlx.serving import create_app
from mlx.training import backbones
from mlx.training.options import Options
from mlx.training.plan import Sizes
from mlx.training.planning import make_plan
from mlx.training.presets import Best
from mlx.training.problem import Problem
from mlx.training.rows import Rows
from mlx.training.workspace import Workspace
from tests import samples
from tests.cli.test_commands import lines, metrics
from tests.samples import fit
from tests.training.test_resume import signal_at
from tests.training.test_resume import weights as saved_weights

QUICK = ["trainer.epochs=2", "trainer.folds=2", "trainer.device=cpu"]


def board(run):
    return pd.read_csv(f"{run}/members.csv", index_col=0, encoding="utf-8-sig", keep_default_na=False)


@pytest.fixture
def texts(tmp_path, tiny_bert):
    samples.write_table(tmp_path / "t.csv", "text")
    return ["train", "data.train=t.csv", "data.text=text", f"preset.text_model={tiny_bert}", *QUICK]


def test_a_blend_of_several_inputs_works_with_every_command(cli, tmp_path, tiny_bert, tiny_dino, all_are_kept):
    samples.write_table(tmp_path / "t.csv", "combined", 90)
    samples.write_table(tmp_path / "new.csv", "combined", 20, seed=1)
    models = ["preset=best", f"preset.text_model={tiny_bert}", f"preset.image_model={tiny_dino}"]
    inputs = ["data.text=[title,body]", "data.image=photo", "data.features=*", "image_encoder.image_size=16"]
    printed = cli("train", "data.train=t.csv", *inputs, *models, *QUICK, "out=run").out
    model = mlx.load("run")
    assert {"ngrams", "frozen_trees", "frozen_names", "frozen_kernel_photo", "fine_tuned"} <= set(model.members)
    assert list(board("run").index[-1:]) == ["the blend"] and "ms to predict" in printed
    assert model.importance["title"] > 0.05 + abs(model.importance["body"])
    assert (tmp_path / "run/tensorboard/fine_tuned").is_dir() and "frozen_kernel (" in (
        tmp_path / "run/report.html"
    ).read_text()

    cli("evaluate", "model=run", "data.test=new.csv", "out=checked")
    assert metrics(tmp_path / "checked")["test"]["map"] > 0.9
    cli("predict", "model=run", "data.input=new.csv", "out=tags.jsonl")
    cli("suggest", "model=run", "data.input=new.csv", "count=2", "out=questions.csv")
    cli("audit", "model=run", "data.train=t.csv", "out=doubts.csv")
    cli("complete", "model=run", "data.input=new.csv", "out=completed.jsonl")
    row = pd.read_csv("new.csv").iloc[3].drop(["photo", "labels", "id"]).to_json()
    (served,) = TestClient(create_app(model)).post("/predict", json={"inputs": [json.loads(row)]}).json()["predictions"]
    assert served["scores"] == pytest.approx(lines(tmp_path / "tags.jsonl")[3]["scores"], abs=1e-5)

    # The run's own encoder is then unused, and the export has none of its inputs.
    cli("calibrate", "model=run", "members=[ngrams]", "out=fewer")
    assert all(name.startswith("ngrams/") for name in mlx.export("fewer", "fewer.onnx").inputs)


def test_texts_get_a_decoder_and_a_fine_tuned_model_which_are_exported(cli, texts, all_are_kept):
    rows = pd.read_csv("t.csv")
    rows[rows["labels"].str.count("[|]") < 1].to_csv("t.csv", index=False)  # A decoder of one step is quick to export.
    cli(*texts, "preset=best", "trainer.folds=1", "out=run")
    assert {"frozen", "frozen_seq2seq", "fine_tuned", "ngrams_keywords"} < set(mlx.load("run").members)
    cli("calibrate", "model=run", "members=[linear,ngrams_keywords,frozen_seq2seq,fine_tuned]", "out=one_of_each")
    exported = mlx.export("one_of_each", "m.onnx")
    assert {"counts", "ngrams/counts", "frozen/input_ids", "fine_tuned/input_ids"} < set(exported.inputs)
    stored = [name for name in mlx.load("run").blend.saved_weights() if name.endswith("word_embeddings.weight")]
    assert len(stored) == 2  # The frozen encoder is there once for its four members.


def test_the_presets_network_is_that_of_a_plain_run_which_mentions_the_preset(cli, tmp_path):
    samples.write_table(tmp_path / "t.csv")
    assert "preset=best" in cli("train", "data.train=t.csv", *QUICK, "out=plain").out
    cli("train", "data.train=t.csv", *QUICK, "preset=best", "out=best")
    assert set(board("best").index) == {
        "neural",
        "kernel",
        "plain_kernel",
        "neighbours",
        "trees",
        "per_label",
        "the blend",
    }
    torch.testing.assert_close(*(mlx.load(run).network.state_dict() for run in ("plain", "best")), rtol=0, atol=0)
    cli("train", "data.train=t.csv", *QUICK, "out=best", "overwrite=true")
    assert not [path.name for path in (tmp_path / "best").rglob("*") if "member" in path.name]
    assert not list((tmp_path / "best/tensorboard").glob("*/events*"))


@pytest.mark.parametrize("choice", [{"head": "cocoa"}, {"loss": "asl"}, {"encoder": {"pretrained": False}}])
def test_a_choice_for_the_neural_member_keeps_it_in_the_preset(choice):
    plan = make_plan(Options(choice, preset="best"), Rows.of(Splits(samples.dataset("image", 20))))
    assert plan.main_network and "fine_tuned" not in plan.members


def test_a_warm_start_keeps_its_folds_and_its_network_however_short_the_time():
    start = fit(samples.dataset(), epochs=1, folds=1).model
    model = fit(samples.dataset(seed=1), minutes=1e-4, start=start, members=["kernel", "neural"]).model
    assert (model.folds, list(model.members)) == (1, ["neural"])


def test_settings_that_no_named_member_uses_are_named(cli, texts):
    notes = cli(*texts, "members=[ngrams]", "encoder.max_features=50", "out=run").err
    assert "encoder.max_features has no effect" in notes and "preset.text_model has no effect" in notes


def test_glocal_is_tried_where_labels_are_missing():
    data = samples.dataset()
    hidden = Dataset("partial", data.ids, data.inputs, data.labels.hide(0.3, 0))
    assert "glocal" in fit(hidden, epochs=1, folds=2, preset="best").by_member


def test_keeping_some_members_gives_the_model_that_training_them_alone_does(cli, tmp_path):
    samples.write_table(tmp_path / "t.csv")
    samples.write_table(tmp_path / "v.csv", rows=40, seed=1)
    cli("train", "data.train=t.csv", *QUICK, "members=[neural,kernel,{_target_:trees,trees:8}]", "out=all")
    cli("train", "data.train=t.csv", "trainer.folds=2", "members=[kernel,{_target_:trees,trees:8}]", "out=two")
    assert (
        "model: neural, kernel, trees."
        in cli("train", "init=all", "data.train=v.csv", "trainer.epochs=1", "out=next").out
    )
    cli("calibrate", "model=all", "members=[trees,kernel]", "out=kept")
    rows = pd.read_csv("v.csv")
    np.testing.assert_allclose(mlx.load("kept").predict_proba(rows), mlx.load("two").predict_proba(rows), atol=1e-5)
    cli("calibrate", "model=kept", "decision=micro_f1", "out=again")
    assert metrics(tmp_path / "again")["val"]["brier"] == pytest.approx(metrics(tmp_path / "two")["val"]["brier"])
    cli("calibrate", "model=again", "members=kernel", "data.val=v.csv", "out=one")
    assert (mlx.load("one").members, mlx.load("one").architecture.decision.name) == ({"kernel": 1}, "micro_f1")
    cli("suggest", "model=one", "data.input=v.csv", "count=2", "out=questions.csv")
    assert "did you mean 'trees'" in cli("calibrate", "model=all", "members=[tree]", "out=no", status=1).err
    cli("train", "data.train=t.csv", "init=one", "out=from_one")
    assert list(mlx.load("from_one").members) == ["kernel"]


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (["members=[kernal]"], "did you mean 'kernel'"),
        (["members=[]"], "members is empty"),
        (["members=[kernel,kernel]"], "two members are called 'kernel'"),
        (["members=[{_target_:kernel,ramp:1}]"], "did you mean 'ramps'"),
        (["members=[{_target_:kernel,name:keys}]"], "cannot be called 'keys'"),
        (["members=[frozen]"], "frozen needs texts or images"),
        (["members=[names]"], "none of the members could be fitted (names: it needs texts"),
        (["members=[kernel]", "head=cocoa"], "head=cocoa is for the neural member"),
        (["preset=bset"], "did you mean 'best'"),
        (["preset.text_model=x"], "needs preset=best"),
        (["preset=best", "preset.image_model=x"], "the data has no image"),
        (["trainer.minutes=0"], "must be positive"),
    ],
)
def test_what_cannot_work_is_refused_by_name(overrides, message, cli, tmp_path):
    samples.write_table(tmp_path / "t.csv")
    assert message in cli("train", "data.train=t.csv", *overrides, status=1).err


def test_members_that_cannot_be_had_are_left_out_with_a_note(cli, texts, monkeypatch):
    def exhaust(self, job):
        raise torch.OutOfMemoryError

    monkeypatch.setattr(KernelMember, "fit", exhaust)
    notes = cli(*texts, "preset.text_model=./absent", "members=[frozen_names,frozen,kernel,linear]", "out=run").err
    assert list(mlx.load("run").members) == ["linear"] and "the frozen member is left out" in notes
    assert "cannot be loaded" in board("run").loc["frozen_names", "note"]
    assert "out of memory" in board("run").loc["kernel", "note"]


def test_a_head_does_not_start_from_an_encoder_that_has_learned_its_held_out_rows(tiny_bert):
    fitted = fit(samples.dataset("text"), encoder={"name": str(tiny_bert)}, epochs=1, members=["neural", "cocoa"])
    assert "cannot be shared" in fitted.leaderboard.loc["cocoa", "note"]


def test_a_smaller_backbone_stands_in_for_one_that_cannot_be_loaded(tiny_bert, monkeypatch, caplog):
    ladder = [backbones.Backbone({"name": name}, 1, 1) for name in (str(tiny_bert), str(tiny_bert), "./absent")]
    monkeypatch.setitem(backbones._LADDERS, "text", lambda *_: ladder)
    model = fit(samples.dataset("text"), members=["frozen_kernel"]).model
    assert model.blend.features["frozen"].architecture.encoder.options["name"] == str(tiny_bert)
    assert "a smaller model is tried" in caplog.text


def test_resuming_keeps_the_finished_members_and_gives_the_same_model(cli, texts, tmp_path, monkeypatch):
    arguments = [*texts, "members=[kernel,frozen_kernel,neural,frozen_cocoa,fine_tuned]"]
    cli(*arguments, "out=unbroken")
    with monkeypatch.context() as patch:
        signal_at(patch, 3, signal.SIGTERM)
        cli(*arguments, "out=run", status=128 + signal.SIGTERM)
        patch.setattr(KernelMember, "fit", None)
        for _ in range(2):  # Each further network is stopped once as well.
            cli("train", "resume=true", "out=run", status=128 + signal.SIGTERM)
        assert "members was" in cli("train", "resume=true", "out=run", "members=[kernel]", status=1).err
        assert (
            "frozen encoder has changed"
            in cli("train", "resume=true", "out=run", "preset.text_model=./b", status=1).err
        )
        cli("train", "resume=true", "out=run")
        patch.setattr(Loop, "step", None)
        assert "already finished" in cli("train", "resume=true", "out=run").out
    assert saved_weights(tmp_path / "run") == saved_weights(tmp_path / "unbroken")
    assert metrics(tmp_path / "run") == metrics(tmp_path / "unbroken")


@pytest.fixture
def clock(monkeypatch):
    """Only a training step takes time, which is one second."""
    clock, step = SimpleNamespace(now=0.0, rates=[]), Loop.backward

    def slow_step(self, *arguments):
        clock.now += 1
        clock.rates.append(self.torch_optimiser.param_groups[0]["lr"])
        return step(self, *arguments)

    monkeypatch.setattr(Loop, "backward", slow_step)
    monkeypatch.setattr(budget, "time", SimpleNamespace(monotonic=lambda: clock.now))
    return clock


def timed(minutes, members=None, **settings):
    return fit(
        samples.dataset(),
        workspace=Workspace(started=0),
        folds=1,
        patience=999,
        minutes=minutes,
        members=members,
        **settings,
    )


def test_a_schedule_that_does_not_fit_is_run_through_faster(clock):
    timed(1, epochs=500, schedule="linear", warmup=0.1, lr=1.0e-2)
    assert 45 < clock.now <= 60
    assert max(clock.rates) > 0.9e-2 and clock.rates[-1] < 0.1e-2


def test_a_budget_that_is_ample_changes_nothing(clock):
    np.testing.assert_array_equal(*(timed(minutes, epochs=5).held_out.scores for minutes in (1, None)))


def test_however_short_the_time_there_is_a_model(clock):
    fitted = timed(0.001, ["neural", "kernel"])
    assert clock.now == 1 and list(fitted.model.members) == ["neural"]
    assert "used up" in fitted.leaderboard.loc["kernel", "note"]


def test_a_member_that_would_overrun_is_given_up_early(clock, monkeypatch):
    grow = TreeMember._grow

    def slowly(*arguments):
        clock.now += 1
        return grow(*arguments)

    monkeypatch.setattr(TreeMember, "_grow", slowly)
    fitted = timed(1, ["kernel", "trees", "neural"], epochs=2)
    assert list(fitted.by_member) == ["neural", "kernel"] and clock.now < 15


@pytest.mark.parametrize(
    ("rows", "speed", "minutes", "expected"),
    [
        (300, 1e11, 10, Sizes("base", "small", 3)),
        (30_000, 1e11, 0.1, Sizes()),
        (30_000, 1e11, 1, Sizes("tiny")),
        (30_000, 1e11, 3, Sizes(None, "tiny", 1)),
        (30_000, 1e11, None, Sizes("small", "small", 1)),
        (30_000, 1e13, None, Sizes("base", "base", 1)),
    ],
)
def test_backbones_and_folds_follow_the_rows_the_hardware_and_the_time(rows, speed, minutes, expected, monkeypatch):
    monkeypatch.setattr(backbones, "operations_per_second", lambda device: speed)
    texts = as_inputs(["this is a text of the usual length for a ticket"] * rows)
    data = Dataset("texts", np.arange(rows), texts, Labels.from_matrix(samples.NAMES, samples.truth(rows)))
    found = Best().sizes(Problem(data, None, 0, Architecture.choose("text"), Settings(minutes=minutes)), None)
    assert (found.frozen, found.fine_tuned, found.folds) == (expected.frozen, expected.fine_tuned, expected.folds)


@pytest.mark.parametrize(
    ("text", "model"),
    [
        ("I was charged twice for the same order", "all-MiniLM"),
        ("Die Rechnung kam zweimal, und niemand antwortet mir", "multilingual"),
        ("This is the first half of the set, and it is in English. Die Rechnung kam mit der Post", "multilingual"),
        ("我被收了两次钱 the end", "multilingual"),
    ],
)
def test_the_text_model_suits_the_language(text, model):
    assert model in backbones.ladders(as_inputs([text]))["text"][0].choice["name"]
