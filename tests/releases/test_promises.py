"""The two promises, held against each release that `pin.py` has written a folder for."""

import json
import pickle
import shutil
import sys
from functools import reduce
from pathlib import Path

import numpy as np
import pytest

import mlx
from mlx.base.components import Component
from mlx.cli.overrides import translate
from tests.releases import pin, problems

RELEASES = sorted(file.parent for file in Path(__file__).parent.glob("*/expected.json"))


def pinned(release, name):
    return json.loads((release / f"{name}.json").read_text())


def cases(name, *keys):
    """Each release, with each entry of one of its files."""
    found = [(release, case) for release in RELEASES for case in reduce(dict.get, keys, pinned(release, name)) or ()]
    return pytest.mark.parametrize(("release", "case"), found, ids=lambda part: getattr(part, "name", part))


@pytest.fixture
def stored(release, cli, tmp_path):
    """A copy of the release's files in the working folder, and what it predicted."""
    shutil.copytree(release, tmp_path, dirs_exist_ok=True)
    return pinned(release, "expected")["models"]


def assert_predicts(model, expected, tolerance=1e-5):
    found = pin.predictions(model, expected["input"])
    loaded = mlx.load(model)
    thresholds = {} if loaded.rule.thresholds is None else dict(zip(loaded.labels, loaded.rule.thresholds, strict=True))
    for line, wanted in zip(found, expected["lines"], strict=True):
        # A score that lies on its threshold falls to either side, as another processor rounds its last bit.
        ties = {name for name, score in wanted["scores"].items() if abs(score - thresholds.get(name, -1)) < 1e-7}
        one, other = ((own["id"], [name for name in own["labels"] if name not in ties]) for own in (line, wanted))
        assert one == other
        assert line["scores"] == pytest.approx(wanted["scores"], abs=tolerance)


@cases("expected", "models")
def test_a_saved_model_predicts_as_it_did_also_once_saved_again(stored, case):
    assert_predicts(case, stored[case])
    mlx.load(case).save("again")
    assert_predicts("again", stored[case])


@cases("expected", "estimators")
def test_an_upgraded_pickle_predicts_as_it_did_and_can_be_saved(release, case, cli, tmp_path):
    cli("upgrade", release / f"estimator_{case}.pickle", "out=upgraded.pickle")
    estimator, rows = pickle.loads((tmp_path / "upgraded.pickle").read_bytes())
    estimator.model_.save(tmp_path / "model")
    for model in (estimator, pickle.loads(pickle.dumps(estimator)), mlx.load(tmp_path / "model")):
        np.testing.assert_allclose(
            model.predict_proba(rows), pinned(release, "expected")["estimators"][case], atol=1e-5
        )


@cases("expected", "checkpoints")
def test_a_checkpoint_resumes_to_the_model_of_the_unbroken_run(release, stored, case, cli):
    assert "after step 3" in cli("train", "resume=true", f"out={case}").out
    unbroken = stored[pinned(release, "expected")["checkpoints"][case]]
    if "preset" in case:  # Its later members are fitted as they are today.
        found = pin.predictions(case, unbroken["input"])
        assert [line["scores"] for line in found] == [
            pytest.approx(line["scores"], abs=0.1) for line in unbroken["lines"]
        ]
    else:
        assert_predicts(case, unbroken, tolerance=1e-3)  # Other processors round otherwise in training.


@pytest.mark.parametrize("release", RELEASES, ids=lambda release: release.name)
@pytest.mark.parametrize("run", pin.WHOLE_RUNS)
def test_a_run_folder_works_with_the_commands_that_read_it(stored, run, cli):
    data = stored[run]["input"]
    cli("calibrate", f"model={run}", "out=calibrated")
    assert_predicts("calibrated", stored[run])
    assert "differs" not in cli("audit", f"model={run}", f"data.train={data}", "out=doubts.csv").err
    assert "flatters" not in cli("train", f"init={run}", f"data.train={data}", "trainer.epochs=1", "out=tuned").err
    assert "agrees" in cli("export", f"model={run}", f"data.input={data}", "out=model.onnx").out


@cases("surface", "overrides", "commands")
def test_overrides(release, case):
    surface = pinned(release, "surface")["overrides"]
    overrides = [f"{key}=1" for key in surface["commands"][case]["keys"]]
    for group in surface["commands"][case]["groups"]:
        overrides += [f"{group}={choice}" for choice in (surface["choices"] | surface["options"])[group]]
    assert all(translate(case, override, False, []) for override in overrides)


@cases("surface", "overrides", "options")
def test_component_options(release, case):
    for name, options in pinned(release, "surface")["overrides"]["options"][case].items():
        assert name == "auto" or set(options) <= set(Component.of(case, name).options)


def shortfalls(found, expected):
    """The figures that are worse by more than seeds differ."""
    worse = [key for key in ("macro_f1", "micro_f1", "map") if found[key] < expected[key] - 0.015]
    return worse + ["brier"] * (found["brier"] > expected["brier"] + 0.006)


@pytest.mark.parametrize("case", problems.RUNS)
def test_accuracy_has_not_fallen(case):
    found = problems.measured(case)
    assert [key for release in RELEASES for key in shortfalls(found, pinned(release, "accuracy")[case])] == []


@pytest.mark.parametrize(
    ("case", "regression"),
    [
        ("table", {"encoder": {"scaling": "standard"}}),
        ("table", {"decision": "fixed"}),
        ("texts", {"encoder": {"skip_path": False}}),
    ],
    ids=["no quantile scaling", "no thresholds", "no linear member"],
)
def test_a_real_regression_would_be_noticed(case, regression):
    assert shortfalls(problems.measured(case, **regression), pinned(RELEASES[0], "accuracy")[case])


def doubled(value):
    if isinstance(value, dict):
        return {name: doubled(part) for name, part in value.items()}
    return [2 * part for part in value] if isinstance(value, list) else 2 * value


@pytest.mark.parametrize("release", RELEASES, ids=lambda release: release.name)
def test_no_number_in_the_source_changes_what_a_saved_model_says(stored, monkeypatch):
    for name in stored:
        mlx.load(name).save(f"{name}_today")
    packages = ("mlx.encoders.", "mlx.heads.", "mlx.calibration.", "mlx.members.")
    for module in [module for name, module in sys.modules.items() if name.startswith(packages)]:
        for name, value in list(vars(module).items()):
            if name.isupper() and type(value) in (int, float):
                monkeypatch.setattr(module, name, doubled(value))
            elif isinstance(value, type) and value.__module__ == module.__name__ and vars(value).get("constants"):
                monkeypatch.setattr(value, "constants", doubled(value.constants))
    for name, expected in stored.items():
        assert_predicts(name, expected)
        assert_predicts(f"{name}_today", expected)
