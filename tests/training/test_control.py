"""Callbacks, the monitored metric, optimisers, schedules, and what a run records."""

import json
import signal
from functools import partial

import numpy as np
import pandas as pd
import pytest
import torch
from safetensors.numpy import load_file
from sklearn.metrics import average_precision_score, f1_score, log_loss
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from tensorboard.plugin_util import markdown_to_safe_html
from torch.optim import lr_scheduler

import mlx
from mlx.base.components import Component
from mlx.calibration import HeldOut, Scored
from mlx.datasets import Labels
from mlx.members.neural.validation import Validation
from tests import samples
from tests.training.test_resume import signal_at, weights

QUICK = {"epochs": 4, "folds": 1, "batch_size": 24, "progress": False}  # Four steps an epoch.


@pytest.fixture
def table(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return samples.write_table(tmp_path / "t.csv")


class Recorder(mlx.Callback):
    def __init__(self, stop_at=None):
        self.seen, self.groups, self.stop_at = [], [], stop_at

    def note(self, hook, state):
        self.seen.append((hook, state.epoch, state.step))
        if self.seen[-1] == self.stop_at:
            state.stop()

    def on_train_begin(self, state):
        self.note("begin", state)

    def on_step_end(self, state):
        self.groups.append(dict(state.optimizer.param_groups[0]))
        self.note("step", state)

    def on_epoch_end(self, state):
        state.log("twice", torch.tensor(2 * state.metrics["val/map"]))
        self.note("epoch", state)

    def on_train_end(self, state):
        self.note("end", state)


@pytest.mark.parametrize(("stop_at", "last"), [(None, (4, 16)), (("epoch", 2, 8), (2, 8)), (("step", 2, 6), (2, 6))])
def test_callbacks_read_log_and_stop(table, stop_at, last):
    run = mlx.train(table, callbacks=[recorder := Recorder(stop_at)], out="run", **QUICK)
    assert recorder.seen[:2] == [("begin", 0, 0), ("step", 1, 1)] and recorder.seen[5] == ("epoch", 1, 4)
    assert recorder.seen[-3:] == [("step", *last), ("epoch", *last), ("end", *last)]
    assert len(run.history) == last[0]
    np.testing.assert_allclose(run.history["twice"], 2 * run.history["val/map"])
    assert mlx.train(table, callbacks=[again := Recorder()], out="run", resume=True, **QUICK).metrics == run.metrics
    assert not again.seen


def stop_at_once(state):
    state.stop()


def lowest_recall(truth, probabilities, predicted):
    return ((truth * predicted).sum(axis=0) / truth.sum(axis=0)).min()


def test_the_command_line_takes_functions_by_their_dotted_paths(table, cli):
    own = [f"callbacks=[{__name__}.stop_at_once]", f"trainer.monitor={__name__}.lowest_recall"]
    shown = cli("train", "data.train=t.csv", *own, "trainer.optimizer=torch.optim.RMSprop").out
    assert "epoch 1, out of 1." in shown and "monitor 0." in shown


@pytest.fixture
def held_out():
    truth = samples.truth(200)
    scores = np.random.default_rng(1).normal(2 * truth - 1).astype(np.float32)
    return HeldOut(Scored(scores), Labels.from_matrix(samples.NAMES, truth))


def test_an_epochs_figures_are_those_of_scikit_learn(held_out):
    def figures(monitor, decision="balanced_f1"):
        return Validation(monitor, Component.of("decision", decision), held_out.labels, False)(held_out)

    truth, scores = held_out.truth, held_out.scores
    found, merit = figures("loss")
    assert -merit == found["loss"] == pytest.approx(log_loss(truth.ravel(), 1 / (1 + np.exp(-scores.ravel()))))
    as_often_as_true = (-scores).argsort(axis=0).argsort(axis=0) < truth.sum(axis=0)
    for average in ("macro", "micro"):
        assert found[f"{average}_f1"] == pytest.approx(f1_score(truth, as_often_as_true, average=average))
    assert figures(average_precision_score)[1] == pytest.approx(found["map"])
    everything = {"_target_": "fixed", "threshold": 0.0}
    assert figures("micro_f1", everything)[1] == pytest.approx(f1_score(truth.ravel(), np.ones(truth.size)))
    assert figures("p@3")[1] == pytest.approx(truth.mean())


def test_the_monitored_figure_picks_the_epoch(table):
    def worst(truth, probabilities):
        return -average_precision_score(truth, probabilities)

    best, perverse = (mlx.train(table, monitor=own, patience=2, **QUICK | {"epochs": 6}) for own in ("map", worst))
    for run, expected in [(best, best.history["val/map"].max()), (perverse, best.history["val/map"][1])]:
        held_out = HeldOut.from_arrays(load_file(run.folder / "held_out.safetensors"), run.model.labels)
        assert average_precision_score(held_out.truth, held_out.scores) == pytest.approx(expected)
    assert len(perverse.history) == 3
    native = mlx.train(table, monitor="subset_accuracy", head="chain", decision="native", **QUICK)
    assert native.metrics["val"]["subset_accuracy"] == pytest.approx(native.history["val/subset_accuracy"].max())


def one_cycle(optimizer, steps):
    return lr_scheduler.OneCycleLR(optimizer, 0.3, steps)


def test_an_optimiser_and_a_schedule_run_as_in_plain_torch_and_resume(table, tmp_path, monkeypatch):
    factory = partial(torch.optim.SGD, lr=0.2, momentum=0.8, weight_decay=1e-4)
    settings = QUICK | {"optimizer": factory, "schedule": one_cycle}
    mlx.train(table, callbacks=[recorder := Recorder()], out="whole", **settings)
    scheduler = one_cycle(optimiser := factory([torch.ones(1, requires_grad=True)]), 16)
    for group in recorder.groups:
        for name in ("lr", "momentum", "weight_decay"):
            assert group[name] == pytest.approx(optimiser.param_groups[0][name])
        optimiser.step()
        scheduler.step()
    assert len(recorder.groups) == 16

    signal_at(monkeypatch, 6, signal.SIGINT)
    with pytest.raises(KeyboardInterrupt):
        mlx.train(table, out="run", **settings)
    for left_out in ("optimizer", "schedule"):
        with pytest.raises(mlx.MlxError, match=rf"trainer\.{left_out} was"):
            mlx.train(table, out="run", resume=True, **settings | {left_out: None})
    mlx.train(table, out="run", resume=True, **settings)
    assert weights(tmp_path / "run") == weights(tmp_path / "whole")


class Misnamed(mlx.Callback):
    def on_epoch_ends(self, state):
        pass


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"monitor": "val_macro_f1"}, "did you mean 'macro_f1'"),
        ({"monitor": "kl"}, "needs loss=kl"),
        ({"monitor": f1_score}, r"fails on \(truth, probabilities\)"),
        ({"monitor": lambda truth, scores: scores}, "must give one number"),
        ({"optimizer": "adamm"}, "did you mean 'adam'"),
        ({"optimizer": torch.optim.SGD([torch.ones(1)])}, r"functools\.partial\(SGD"),
        ({"optimizer": torch.optim.LBFGS}, "cannot train a layer"),
        ({"schedule": "cosin"}, "did you mean 'cosine'"),
        ({"schedule": lr_scheduler.ReduceLROnPlateau}, "cannot depend on a metric"),
        ({"callbacks": [Misnamed]}, "did you mean 'on_epoch_end'"),
        ({"callbacks": [object()]}, "is no function"),
        ({"callbacks": [lambda trainer, module: None]}, "must take one argument"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_cannot_work_is_refused_by_name(table, settings, message):
    with pytest.raises(mlx.MlxError, match=message):
        mlx.train(table, **QUICK, **settings)


def test_tensorboard_shows_inputs_with_their_predictions_as_text(tmp_path):
    frame = samples.mixed_frame(truth := samples.truth(60)).assign(title="# one\r<b>two</b>\n\n[three](http://a)")
    frame["labels"] = [list(np.array(samples.NAMES)[row > 0]) for row in truth]
    encoder = {"_target_": "cnn", "image_size": 8}
    mlx.train(frame, text="title", image="photo", image_encoder=encoder, out=tmp_path, **QUICK | {"epochs": 1})
    events = EventAccumulator(str(tmp_path / "tensorboard")).Reload()
    assert {"val/loss", "val/macro_f1", "val/micro_f1"} <= set(events.Tags()["scalars"])
    assert len(events.Tags()["images"]) > 4
    shown = markdown_to_safe_html(events.Tensors("examples/1/text_summary")[0].tensor_proto.string_val[0])
    assert "&lt;b&gt;two" in shown and "predicted:" in shown
    assert not any(tag in shown for tag in ("<b>", "<h1>", "<a "))


def test_mlflow_and_wandb_get_the_run_also_across_a_resume(table, tmp_path, monkeypatch):
    import mlflow

    monkeypatch.setenv("MLFLOW_TRACKING_URI", store := f"sqlite:///{tmp_path}/mlflow.db")
    for name, value in {"MODE": "offline", "DIR": tmp_path, "CONFIG_DIR": tmp_path, "CACHE_DIR": tmp_path}.items():
        monkeypatch.setenv(f"WANDB_{name}", str(value))
    monkeypatch.setenv("WANDB_ERROR_REPORTING", "false")
    monkeypatch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")
    settings = QUICK | {"trackers": ["mlflow", "wandb"], "monitor": "p@1", "out": "run"}
    signal_at(monkeypatch, 6, signal.SIGINT)
    with pytest.raises(KeyboardInterrupt):
        mlx.train(table, **settings)
    run = mlx.train(table, resume=True, **settings)

    client = mlflow.MlflowClient(store)
    (recorded,) = client.search_runs([client.get_experiment_by_name("mlx").experiment_id])
    assert (recorded.info.status, recorded.data.params["trainer.epochs"]) == ("FINISHED", "4")
    assert recorded.data.metrics["result_val/macro_f1"] == pytest.approx(run.metrics["val"]["macro_f1"])
    by_epoch = [own.value for own in client.get_metric_history(recorded.info.run_id, "val/p_at_1")]
    assert by_epoch == pytest.approx(run.history["val/p@1"].tolist())

    files = sorted(tmp_path.glob("wandb/offline-run-*/*.wandb"))
    first, last = (file.read_bytes() for file in (files[0], files[-1]))
    assert len({file.name for file in files}) == 1 and b"trainer.epochs" in first
    assert b"result_val/macro_f1" in last and json.dumps(run.metrics["val"]["macro_f1"]).encode() in last


def test_a_tracker_that_fails_does_not_cost_the_run(table, tmp_path, monkeypatch, caplog):
    monkeypatch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{tmp_path}/mlflow.db")
    monkeypatch.setattr("mlflow.log_metrics", lambda *_, **__: 1 / 0)
    assert mlx.train(table, trackers="mlflow", **QUICK).metrics["val"]["rows"] == 24
    assert caplog.text.count("mlflow failed") == 1


def test_a_sweep_names_its_jobs_and_ends_with_one_table(table, cli):
    shown = cli("train", "-m", "data.train=t.csv", "trainer.lr=1e-6,0.03", "trainer.epochs=3", "out=sweep").out
    assert "Job 1: data.train=t.csv trainer.lr=0.03 trainer.epochs=3" in shown
    best, worst, verdict = shown.splitlines()[-3:]
    figure = pd.read_json("sweep/1/metrics.json")["val"]["macro_f1"]
    assert best.split()[:3] == ["1", "trainer.lr=0.03", f"{figure:.3f}"] and worst.split()[0] == "0"
    assert verdict.endswith("sweep/1")
