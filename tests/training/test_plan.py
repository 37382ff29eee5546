"""The command, `mlx.train` and the estimator resolve the same settings to the same plan."""

import json

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import mlx
from mlx.display.progress import Display
from tests import samples

# Each setting as the command spells it, and as `mlx.train` does.
SETTINGS = [
    [
        ("head=linear", {"head": "linear"}),
        ("head=cocoa head.partners=2", {"head": {"_target_": "cocoa", "partners": 2}}),
    ],
    [("loss=bce", {"loss": "bce"}), ("loss=asl", {"loss": "asl"})],
    [("encoder.dropout=0.5", {"encoder": {"dropout": 0.5}}), ("encoder.hidden=4", {"encoder": {"hidden": 4}})],
    [("decision=f1", {"decision": "f1"}), ("decision.at_least_one=true", {"decision": {"at_least_one": True}})],
    [("trainer.epochs=2", {"epochs": 2}), ("trainer.accumulate=1", {"accumulate": 1})],
    [("trainer.folds=2", {"folds": 2}), ("trainer.shortlist=2", {"shortlist": 2})],
    [("preset=best", {"preset": "best"}), ("members=[neural,kernel]", {"members": ["neural", "kernel"]})],
    [("seed=3", {"seed": 3}), ("trainer.minutes=0.01", {"minutes": 0.01})],
]
COLUMNS = {"features": {}, "text": {"text": "text"}, "bag": {"bag": "id"}}


class Planned(BaseException):
    pass


def plan_of(run):
    """The plan that a run announces, or its error."""
    try:
        run()
    except Planned as stop:
        return json.loads(json.dumps(stop.args[0].described()))
    except mlx.MlxError as error:
        return str(error)
    except AssertionError as failure:  # The command's exit status, with what it printed.
        return str(failure).partition("error: ")[2].partition("\n")[0]


@settings(max_examples=30)
@given(
    kind=st.sampled_from(list(COLUMNS)),
    has_many_labels=st.booleans(),
    chosen=st.tuples(*(st.none() | st.none() | st.sampled_from(choices) for choices in SETTINGS)),
)
def test_the_command_and_python_make_the_same_plan(kind, has_many_labels, chosen, cli, tmp_path, monkeypatch):
    def stop(display, plan, settings):
        raise Planned(plan)

    monkeypatch.setattr(Display, "planned", stop)
    monkeypatch.setattr("mlx.heads.base.MANY_LABELS", 2 if has_many_labels else 10_000)
    samples.write_table(tmp_path / "t.csv", kind, 30)
    overrides = [word for pair in chosen if pair for word in pair[0].split()]
    arguments = {name: value for pair in chosen if pair for name, value in pair[1].items()}
    of_command = plan_of(lambda: cli("train", "data.train=t.csv", *samples.OVERRIDES[kind], *overrides))
    assert of_command and of_command == plan_of(lambda: mlx.train("t.csv", **COLUMNS[kind], **arguments))


def test_a_run_saves_its_plan_and_prints_it(cli, tmp_path):
    samples.write_table(tmp_path / "t.csv", "text")
    printed = cli("train", "data.train=t.csv", "data.text=text", "trainer.epochs=1", "trainer.folds=2", "out=run").out
    plan = json.loads((tmp_path / "run/plan.json").read_text())
    assert "Plan: fit these members on 2 folds: neural, linear." in printed
    assert (list(plan["members"]), plan["folds"], plan["trainer"]) == (
        ["neural", "linear"],
        2,
        {"epochs": 1, "folds": 2},
    )
    assert (plan["features"]["main"]["encoder"]["_target_"], plan["rule"]["_target_"]) == ("tfidf", "balanced_f1")


def test_bags_get_the_same_head_from_every_way_in(cli, tmp_path):
    samples.write_table(tmp_path / "t.csv", "bag", 30)
    quick = {"epochs": 1, "folds": 2}
    cli("compare", "data.train=t.csv", "data.bag=id", "encoders=[mlp]", "seeds=1", "trainer.epochs=1", "out=command")
    compared = mlx.compare("t.csv", bag="id", encoders=["mlp"], seeds=1, **quick, progress=False)
    truth = samples.truth(30)
    estimator = mlx.MultiLabelClassifier(head=None, **quick).fit(samples.raw_inputs("bag", truth), truth)
    models = [mlx.load("command/mlp/seed_0"), mlx.load(compared.best), estimator.model_]
    assert [model.architecture.head.name for model in models] == ["instance"] * 3


def test_compare_ranks_presets_on_the_same_folds(cli, tmp_path):
    samples.write_table(tmp_path / "t.csv", rows=60)
    cli(
        "compare",
        "data.train=t.csv",
        "presets=[default,best]",
        "seeds=1",
        "trainer.epochs=2",
        "trainer.folds=2",
        "out=c",
    )
    assert set(pd.read_csv("c/leaderboard.csv")["model"]) == {"default", "best"}
    plans, splits = (
        [json.loads((tmp_path / "c" / entry / "seed_0" / file).read_text()) for entry in ("default", "best")]
        for file in ("plan.json", "splits.json")
    )
    assert list(plans[0]["members"]) == ["neural"] and "kernel" in plans[1]["members"]
    assert np.array_equal(*(found["held_out_in_fold"] for found in splits))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("train data.train=t.csv trainer.epochs=0", "trainer.epochs must be at least 1"),
        ("train data.train=t.csv trainer.lr=fast", "trainer.lr must be a number"),
        ("train data.train=t.csv head=cocoa head.partnrs=2", "did you mean 'partners'"),
        ("train data.train=t.csv encoder.hidden=wide", "must be a whole number"),
        ("train data.train=t.csv members=[kernal]", "did you mean 'kernel'"),
        ("train data.train=t.cvs", "did you mean 't.csv'"),
        ("train data.train=t.csv data.text=bdy", "'bdy'"),
        ("predict model=rnu data.input=t.csv", "rnu: no such file"),
    ],
)
def test_a_mistake_is_reported_before_torch_is_imported(arguments, message, tmp_path):
    samples.write_table(tmp_path / "t.csv", rows=10)
    script = (
        "import sys, contextlib, mlx.cli; sys.stderr = sys.stdout\n"
        "with contextlib.suppress(SystemExit): mlx.cli.main()\n"
        "assert 'torch' not in sys.modules"
    )
    assert message in samples.python("-c", script, *arguments.split(), cwd=tmp_path)
