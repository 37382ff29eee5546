from dataclasses import replace

import numpy as np
import pytest
import torch
from torch.nn.utils import parameters_to_vector

import mlx
from mlx import MlxError, metrics
from mlx.base.settings import Settings
from mlx.datasets import Labels
from mlx.encoders.base import light_recipe
from mlx.encoders.image.cnn import Cnn
from mlx.encoders.text.transformer import Transformer
from mlx.heads.linear import Linear
from mlx.members.folds import Folds
from mlx.members.neural.batches import LoadedBatches, epoch_batches
from mlx.members.neural.loop import Loop
from mlx.members.neural.optimisation import rate_factor
from mlx.members.settings import resolved
from mlx.training.workspace import TrainingListener, Workspace
from tests import samples
from tests.samples import fit

PLAIN = {"_target_": "mlp", "dropout": 0, "input_dropout": 0}


def trained(data=None, val=None, encoder=None, head="linear", decision=None, listener=None, **settings):
    settings = {"epochs": 3, "folds": 1, "device": "cpu"} | settings
    workspace = Workspace([listener] if listener else [])
    return fit(
        data or samples.dataset(), val, workspace=workspace, encoder=encoder, head=head, decision=decision, **settings
    )


def weights(fitted):
    return fitted.model.network.state_dict()


class Recorder(TrainingListener):
    def __init__(self):
        self.epochs, self.figures = [], []

    def validated(self, step, epoch, metrics, is_best):
        self.epochs.append(metrics)

    def measured(self, step, figures):
        self.figures.append(figures)


def test_the_seed_decides_everything():
    torch.testing.assert_close(weights(trained()), weights(trained()), rtol=0, atol=0)
    assert not np.allclose(trained().held_out.scores[:5], trained(seed=1).held_out.scores[:5])


def test_accumulation_equals_a_larger_batch():
    whole, pieces = trained(encoder=PLAIN, batch_size=33), trained(encoder=PLAIN, batch_size=11, accumulate=3)
    torch.testing.assert_close(weights(whole), weights(pieces), atol=1e-4, rtol=0)


def test_stops_early_and_keeps_the_best_weights():
    noise = replace(samples.dataset(), labels=samples.dataset(seed=5).labels)
    fitted = trained(noise, listener=(seen := Recorder()), epochs=100, patience=3, averaging=0)
    merits = [epoch["map"] + epoch["lrap"] for epoch in seen.epochs]
    assert len(merits) == np.argmax(merits) + 4 < 100
    assert fitted.held_out.validation_metrics()[0].items() <= seen.epochs[-4].items()


def test_preprocessing_and_weights_never_see_the_hold_out():
    data = samples.dataset()
    before = trained(data, epochs=1)
    data.inputs.numbers[before.fold_of_row == 0] += 100
    after = trained(data, epochs=1)
    assert (before.fold_of_row == 0).mean() == pytest.approx(0.2, abs=0.03)
    torch.testing.assert_close(weights(before), weights(after))


def test_unknown_is_not_learned_as_negative():
    data, test = samples.dataset(rows=300), samples.dataset(seed=1)
    hidden = replace(data, labels=data.labels.hide(0.7, 0))
    mean = trained(hidden, epochs=20, folds=3).model.predict_proba(test.inputs).mean(axis=0)
    assert mean == pytest.approx(test.labels.dense().mean(axis=0), abs=0.1)


def test_fold_scores_come_from_the_model_that_never_saw_the_row():
    data, val = samples.dataset(), samples.dataset(rows=30, seed=1)
    fitted = trained(data, val, folds=3)
    network, prepare = fitted.model.network, fitted.model.encoder.prepare
    by_fold = [
        np.stack([network.score_rows(prepare(d.inputs), np.arange(len(d)), fold).values for fold in range(3)])
        for d in (data, val)
    ]
    expected = np.vstack([by_fold[0][fitted.fold_of_row, np.arange(120)], by_fold[1].mean(axis=0)])
    np.testing.assert_allclose(fitted.held_out.scores, expected, atol=1e-5)

    noise = replace(data, labels=Labels.from_matrix(samples.NAMES, samples.truth(120, seed=9)))
    held_out = trained(noise, folds=3, epochs=30, patience=30, lr=0.03, encoder=PLAIN).held_out
    assert metrics.evaluate(held_out.truth, held_out.scores)["macro_auc"] < 0.62


def test_folds_by_default_only_where_training_is_cheap():
    assert trained(folds=None, epochs=1).model.folds == 5
    assert trained(samples.dataset("image", 20), encoder="cnn", folds=None, epochs=1).model.folds == 1


@pytest.mark.parametrize("precision", ["fp32", "bf16"])
def test_encoder_and_head_have_their_own_rates(precision):
    data = samples.dataset("image", 40)
    torch.manual_seed(0)
    start = Cnn().fit(data.inputs).backbone[0].weight
    still, moved = (trained(data, encoder="cnn", epochs=1, encoder_lr=lr, precision=precision) for lr in (0, None))
    assert torch.equal(still.model.encoder.backbone[0].weight, start)
    assert not torch.equal(moved.model.encoder.backbone[0].weight, start)


def test_a_frozen_encoder_runs_once_for_each_row_and_stays_as_it_was(tiny_bert, monkeypatch):
    data, rows, forward = samples.dataset("text"), [], Transformer.forward
    monkeypatch.setattr(
        Transformer, "forward", lambda self, batch: rows.append(len(batch["input_ids"])) or forward(self, batch)
    )
    fitted = trained(data, encoder={"name": str(tiny_bert), "frozen": True}, folds=None)
    assert (sum(rows), len(fitted.model.network.encoders), len(fitted.model.network.heads)) == (120, 1, 5)
    torch.testing.assert_close(
        fitted.model.encoder.state_dict(), Transformer(str(tiny_bert)).fit(data.inputs).state_dict()
    )


class Unsteady(Linear):
    def __init__(self, width, labels, loss=None, bad_steps=0):
        super().__init__(width, labels, loss)
        self.bad_steps = bad_steps

    def loss(self, encoding, targets):
        self.bad_steps -= 1
        return {"labels": super().loss(encoding, targets)["labels"] * (torch.nan if self.bad_steps >= 0 else 1)}


def test_a_bad_step_is_skipped_but_many_stop_the_run():
    assert trained(head={"_target_": Unsteady, "bad_steps": 2}, epochs=10).held_out.validation_metrics()[0]["map"] > 0.8
    with pytest.raises(MlxError, match=r"not been finite.*trainer\.lr"):
        trained(head={"_target_": Unsteady, "bad_steps": 999}, epochs=50)


def test_clipping_bounds_the_gradient(monkeypatch):
    norms, step = [], torch.optim.AdamW.step

    def spy(self, *arguments):
        norms.append(
            torch.cat([p.grad.flatten() for group in self.param_groups for p in group["params"]]).norm().item()
        )
        return step(self, *arguments)

    monkeypatch.setattr(torch.optim.AdamW, "step", spy)
    trained(clip=0.01, epochs=1)
    assert norms == pytest.approx([0.01] * 3, rel=1e-3)


def test_warm_up_and_decay():
    assert [rate_factor(step, 6, "linear", 0.34) for step in range(6)] == pytest.approx(
        [1 / 3, 2 / 3, 1, 0.75, 0.5, 0.25]
    )
    trained(listener=(seen := Recorder()), schedule="cosine", lr=1e-2, epochs=2, batch_size=96)
    assert [figures["learning_rate/head"] for figures in seen.figures] == pytest.approx([1e-2, 5e-3])


def test_batches_by_length_cover_every_row_with_little_padding():
    random = np.random.default_rng(0)
    lengths = random.integers(1, 100, 1001)
    batches = epoch_batches(random.permutation(1001), 60, lengths, random)
    assert sorted(np.concatenate(batches)) == list(range(1001))
    assert sum(len(batch) * lengths[batch].max() for batch in batches) < 1.06 * lengths.sum()


def test_a_head_that_cannot_fit_says_so():
    with pytest.raises(MlxError, match=r"head=per_label would need about .* GB"):
        trained(head={"_target_": "per_label", "hidden": 10**9})


def test_a_batch_source_gives_the_same_batches_from_any_step_on():
    data = samples.dataset("image", 50)
    folds = Folds(2, np.arange(50) % 2, Cnn(image_size=8).fit(data.inputs).prepare(data.inputs), data.labels)
    settings = resolved(Settings(folds=2, batch_size=3, accumulate=2), light_recipe(50), torch.device("cpu"))
    source = LoadedBatches(folds, 1, settings, 0, torch.device("cpu"))
    whole, rest = (
        [[batch for batches in step.passes for batch in batches] for step in source.epoch(3, first)] for first in (0, 2)
    )
    assert len(whole) == source.steps_per_epoch == 5
    assert [sum(own.weight for own in step) for step in whole] == pytest.approx([1] * 5)
    assert sorted(row for step in whole for own in step for row in own.targets.rows.tolist()) == list(range(25))
    torch.testing.assert_close(*([own.inputs for step in steps for own in step] for steps in (whole[2:], rest)))


def test_cached_encodings_are_reused_only_for_the_same_rows_and_options(tiny_bert):
    shared, settings = {}, {"epochs": 1, "folds": 1, "device": "cpu"}

    def scores(pooling, store, seed=0):
        encoder, workspace = {"name": str(tiny_bert), "frozen": True, "pooling": pooling}, Workspace(encodings=store)
        return fit(samples.dataset("text", seed=seed), workspace=workspace, encoder=encoder, **settings).held_out.scores

    for pooling, seed in [("mean", 0), ("first", 0), ("mean", 1), ("mean", 0)]:
        assert np.array_equal(scores(pooling, shared, seed), scores(pooling, None, seed))
    assert len(shared) == 3


def test_the_head_trains_alone_at_first(monkeypatch):
    step, moved = Loop.step, []

    def spy(self, *arguments):
        parts = (self.network.encoders, self.network.heads)
        before = [parameters_to_vector(part.parameters()).clone() for part in parts]
        step(self, *arguments)
        moved.append(
            [
                not torch.equal(parameters_to_vector(part.parameters()), old)
                for part, old in zip(parts, before, strict=True)
            ]
        )

    monkeypatch.setattr(Loop, "step", spy)
    trained(epochs=2, head_first=0.5)
    assert moved == [[False, True]] * 3 + [[True, True]] * 3


def test_each_block_gets_a_share_of_the_next_ones_rate(tiny_dino, tmp_path):
    states, settings = [], {"epochs": 1, "encoder_lr": 0.1, "layer_decay": 0.5, "schedule": "constant", "warmup": 0}
    data, out = samples.write_table(tmp_path / "t.csv", "image", 10), tmp_path / "run"
    mlx.train(data, image="image", encoder=tiny_dino, callbacks=[states.append], out=out, progress=False, **settings)
    network, groups = states[0].network, states[0].optimizer.param_groups
    backbone = network.encoders[0].backbone
    rates = {weight: group["lr"] for group in groups for weight in group["params"]}
    parts = [backbone.embeddings, *backbone.encoder.layer, backbone.layernorm, network.heads]
    assert [{rates[weight] for weight in part.parameters()} for part in parts] == [
        {0.025},
        {0.05},
        {0.1},
        {0.1},
        {2e-3},
    ]
