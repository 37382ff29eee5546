"""Pins a release: what it saves and predicts, its public surface, and its accuracy on generated data.

Run it once for each release, with that release's code first on the path, and commit the folder that it writes:

    PYTHONPATH=CHECKOUT_OF_THE_RELEASE:. python -P tests/releases/pin.py tests/releases/COMMIT

It uses only the public surface of the first release, so it runs against any later one.
"""

import contextlib
import inspect
import json
import os
import pickle
import pkgutil
import shutil
import signal
import sys
import tempfile
from importlib import import_module
from pathlib import Path

import numpy as np
import pandas as pd
import torch
import yaml
from mlx.training.loop import Loop

import mlx
from mlx.cli import COMMANDS, main
from mlx.components import CONFIGS
from tests import samples
from tests.releases import problems

SMALL = ["encoder.hidden=6", "encoder.linear=2"]
QUICK = ["trainer.epochs=5", "trainer.folds=2", "trainer.lr=0.02", "trainer.batch_size=16"]
TABLE = ["data.train=table.csv", *SMALL, *QUICK]
TEXT = ["data.train=text.csv", "data.text=text"]
IMAGE = ["data.train=images/image.csv", "data.image=image"]
RUNS = {
    "table": TABLE,
    "tfidf": [*TEXT, *SMALL, *QUICK],
    "tfidf_native": [*TEXT, *SMALL, *QUICK, "head=crf", "decision=native"],
    "transformer": [*TEXT, "encoder.name=bert", "trainer.epochs=3"],
    "frozen": [*TEXT, "encoder.name=bert", "encoder.frozen=true", "encoder.pooling=first", *QUICK],
    "image": [*IMAGE, "encoder=cnn", "encoder.channels=2", "encoder.image_size=8", "trainer.epochs=3"],
    "per_label": [*TABLE, "head=per_label", "decision=f1"],
    "cocoa": [*TABLE, "head=cocoa", "decision=example_f1"],
    "glocal": [*TABLE, "head=glocal", "decision=stacked"],
    "seq2seq": [*TABLE, "head=seq2seq", "head.hidden=8", "decision=native"],
    "many_labels": ["data.train=many.svm", "encoder.hidden=1", "encoder.linear=1", "trainer.epochs=2"],
}
WHOLE_RUNS = ("table", "tfidf")  # Of the others, only the model is kept.


def write_inputs():
    """A table with gaps, categories in two spellings and repeated rows; texts; images; and 10,001 labels."""
    frame = pd.read_csv(samples.write_table(Path("table.csv"), rows=56), dtype={"id": str}).round(3)
    frame.insert(1, "town", np.where(frame["x0"] > 1.5, "Oslo", np.where(frame["x1"] > 1.5, "Lima", "LIMA")))
    frame.insert(2, "weight", [f"{row % 4 * 10} kg" for row in range(56)])
    frame.loc[::9, "x3"] = np.nan
    pd.concat([frame, frame[:8].assign(id=[f"copy{row}" for row in range(8)])]).to_csv("table.csv", index=False)
    samples.write_table(Path("text.csv"), "text", rows=48)
    samples.write_table(Path("images/image.csv"), "image", rows=12)
    rows = [f"{row % 4},{9990 + row % 11} {row % 4}:1 {4 + row % 3}:0.5" for row in range(12)]
    Path("many.svm").write_text("\n".join(["12 7 10001", *rows]) + "\n")
    samples.write_tiny_bert(Path("bert"))


def predictions(model, data):
    """The first rows' labels, and their three highest probabilities."""
    with tempfile.TemporaryDirectory() as scratch:
        main("predict", [f"model={model}", f"data.input={data}", "top=3", f"out={scratch}/tags.jsonl"])
        return [json.loads(line) for line in Path(scratch, "tags.jsonl").read_text().splitlines()[:16]]


def pin_models():
    expected = {}
    for name, overrides in RUNS.items():
        main("train", [*overrides, f"out={name}"])
        data = overrides[0].partition("=")[2]
        expected[name] = {"input": data, "lines": predictions(name, data)}
        kept = {"model", *(("splits.json", "held_out.safetensors", "config.yaml") if name in WHOLE_RUNS else ())}
        remove(path for path in Path(name).iterdir() if path.name not in kept)
    return expected


def pin_checkpoint():
    """The run of `table`, stopped in its second epoch."""
    step = Loop.step

    def step_then_signal(self, *arguments):
        step(self, *arguments)
        if self.progress.step == 3:
            os.kill(os.getpid(), signal.SIGTERM)

    Loop.step = step_then_signal
    with contextlib.suppress(SystemExit):
        main("train", [*TABLE, "out=stopped"])
    Loop.step = step
    remove(path for path in Path("stopped").iterdir() if path.name not in ("checkpoint.pt", "config.yaml"))


def pin_estimators():
    expected, truth = {}, samples.truth(48)
    for kind in ("features", "text", "image"):
        encoder, options = ("cnn", {"channels": 2, "image_size": 8}) if kind == "image" else (None, {"hidden": 6})
        estimator = mlx.MultiLabelClassifier(encoder, encoder_options=options, epochs=3, folds=2)
        estimator.fit(samples.raw_inputs(kind, truth), truth)
        rows = samples.raw_inputs(kind, truth[:8], seed=1)
        Path(f"estimator_{kind}.pickle").write_bytes(pickle.dumps((estimator, rows)))
        expected[kind] = estimator.predict_proba(rows).tolist()
    return expected


def parameters(function):
    """As `name`, `name=` if it has a default, and with `*` in front if it is keyword-only."""
    return [
        f"{'*' * (p.kind is p.KEYWORD_ONLY)}{p.name}{'=' * (p.default is not p.empty)}"
        for p in inspect.signature(function).parameters.values()
        if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)
    ]


def python_surface():
    """For each module, the parameters of each public function, class and method; null for a name that has none."""
    surface = {}
    for name in ["mlx", *(found.name for found in pkgutil.walk_packages(mlx.__path__, "mlx."))]:
        module = import_module(name)
        names = dict.fromkeys(getattr(module, "__all__", []))
        for key, value in vars(module).items():
            if key.startswith("_") or getattr(value, "__module__", None) != name or not callable(value):
                continue
            is_class = inspect.isclass(value)
            names[key] = None if is_class and not inspect.isfunction(value.__init__) else parameters(value)
            for member in (member for member in vars(value) if is_class and not member.startswith("_")):
                is_method = inspect.isfunction(found := getattr(value, member)) or inspect.ismethod(found)
                names[f"{key}.{member}"] = parameters(found) if is_method else None
        surface[name] = {key: value if value is None else " ".join(value) for key, value in names.items()}
    return surface


def flattened(config, prefix=""):
    for key, value in config.items():
        if isinstance(value, dict):
            yield from flattened(value, f"{prefix}{key}.")
        elif key not in ("defaults", "_target_"):
            yield prefix + key


def override_surface():
    def settings(name, prefix=""):
        return list(flattened(yaml.safe_load((CONFIGS / f"{name}.yaml").read_text()), prefix))

    commands = {}
    for command in COMMANDS:
        defaults = yaml.safe_load((CONFIGS / f"{command}.yaml").read_text())["defaults"]
        keys = settings(command) + settings("trainer") * ("trainer" in defaults)
        groups = [group for entry in defaults if isinstance(entry, dict) for group in entry]
        commands[command] = {"groups": groups, "keys": keys + settings("data/files", "data.") * ("data" in groups)}
    options = {
        group: {file.stem: settings(f"{group}/{file.stem}") for file in sorted((CONFIGS / group).glob("*.yaml"))}
        for group in ("encoder", "head", "loss", "decision")
    }
    choices = {group: sorted(f.stem for f in (CONFIGS / group).glob("*.yaml")) for group in ("data", "experiment")}
    return {"commands": commands, "options": options, "choices": choices}


def remove(paths):
    for path in list(paths):
        shutil.rmtree(path) if path.is_dir() else path.unlink()


if __name__ == "__main__":
    torch.set_num_threads(1)
    (folder := Path(sys.argv[1])).mkdir(parents=True)
    os.chdir(folder)
    write_inputs()
    found = {"models": pin_models(), "estimators": pin_estimators()}
    pin_checkpoint()
    remove([Path("bert")])
    for name, content in {
        "expected": found,
        "surface": {"python": python_surface(), "overrides": override_surface()},
        "accuracy": {name: problems.measured(name) for name in problems.RUNS},
    }.items():
        Path(f"{name}.json").write_text(json.dumps(content, indent=1) + "\n")
