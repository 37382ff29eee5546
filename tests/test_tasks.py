"""Each command is a function of the same name, which gives what the command writes."""

import io
import pickle
import pickletools

import joblib
import pandas as pd
import pytest

import mlx
from tests import samples
from tests.cli.test_commands import lines, metrics


@pytest.fixture
def run(cli, tmp_path):
    samples.write_table(tmp_path / "new.csv", rows=12, seed=1)
    return mlx.train(samples.write_table(tmp_path / "t.csv"), epochs=3, folds=2, out="run", progress=False)


def test_predict_explain_and_complete_give_the_commands_lines(run, cli, tmp_path):
    pd.read_csv("new.csv").drop(columns="labels").assign(red=1, green="?", blue=0).to_csv("partial.csv", index=False)
    for task, file, settings in [
        (mlx.predict, "new.csv", {}),
        (mlx.explain, "new.csv", {}),
        (mlx.complete, "partial.csv", {"labels": ["red", "green", "blue"]}),
    ]:
        overrides = ["data.labels=[red,green,blue]"] if settings else []
        cli(task.__name__, "model=run", f"data.input={file}", *overrides, "out=command.jsonl")
        assert task(run, file, **settings) == lines(tmp_path / "command.jsonl")
        assert task("run", file, out="function.jsonl", **settings) == 12
        assert lines(tmp_path / "function.jsonl") == lines(tmp_path / "command.jsonl")
    assert (
        run.model.predict("new.csv")
        == run.model.predict(tmp_path / "new.csv")
        == run.model.predict(pd.read_csv("new.csv"))
    )
    with pytest.raises(mlx.MlxError, match="no argument 'tpo'; did you mean 'top'"):
        mlx.predict(run, "new.csv", tpo=1)


def test_calibrate_and_suggest_give_the_commands_results(run, cli, tmp_path):
    cli("calibrate", "model=run", "decision=precision", "decision.target=0.7", "data.test=new.csv", "out=command")
    done = mlx.calibrate(run, decision={"_target_": "precision", "target": 0.7}, test="new.csv", out="function")
    assert metrics(done.folder) == metrics(tmp_path / "command")
    cli("suggest", "model=run", "data.input=new.csv", "count=3", "out=questions.csv")
    asked = pd.read_csv("questions.csv", dtype=str, keep_default_na=False)
    assert mlx.suggest(run, "new.csv", count=3).to_dict("records") == asked.to_dict("records")


def test_a_pickle_names_only_public_classes(run):
    truth = samples.truth(40)
    rows = samples.raw_inputs("features", truth)
    estimator = mlx.MultiLabelClassifier(members=["neural", "kernel"], epochs=1, folds=2).fit(rows, truth)
    pickletools.dis(content := pickle.dumps(estimator), listing := io.StringIO())
    named = {line.split("'")[1] for line in listing.getvalue().splitlines() if "UNICODE 'mlx" in line}
    assert named == {"mlx.estimator", "mlx.model"}
    assert (pickle.loads(content).predict_proba(rows) == estimator.predict_proba(rows)).all()

    joblib.dump({"tagger": estimator}, "packed.joblib", compress=3)
    mlx.upgrade("packed.joblib", "upgraded.joblib")
    assert (joblib.load("upgraded.joblib")["tagger"].predict(rows) == estimator.predict(rows)).all()


def test_upgrade_refuses_what_is_no_pickle_and_never_replaces_its_input(cli, write):
    path = write("notes.pickle", "not a pickle")
    assert "cannot be read as a pickle" in cli("upgrade", path, "out=new.pickle", status=1).err
    cli("upgrade", path, f"out={path}", "overwrite=true", status=1)
    assert path.read_text() == "not a pickle"
