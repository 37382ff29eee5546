"""Pins a release: what it saves and predicts, its overrides, and its accuracy on generated data.

Run it once for each release, with that release's code first on the path, and commit the folder that it writes:

    PYTHONPATH=CHECKOUT_OF_THE_RELEASE:. python -P tests/releases/pin.py tests/releases/COMMIT

It goes through the commands and `mlx.train`. Add a run here for each kind of model that a release brings.
"""

import contextlib
import json
import os
import pickle
import re
import shutil
import signal
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import torch
import yaml
from torch import nn

import mlx
from mlx.base.components import CONFIGS
from mlx.cli import COMMANDS, main
from tests import samples
from tests.releases import problems

SMALL = ["encoder.hidden=6", "encoder.linear=2"]
QUICK = ["trainer.epochs=5", "trainer.folds=2", "trainer.lr=0.02", "trainer.batch_size=16"]
TABLE = ["data.train=table.csv", *SMALL, *QUICK]
TEXT = ["data.train=text.csv", "data.text=text"]
IMAGE = ["data.train=images/image.csv", "data.image=image"]
FROZEN = ["encoder.name=bert", "encoder.frozen=true"]
CNN = ["encoder=cnn", "encoder.channels=2", "encoder.image_size=8"]
SERIES = ["data.train=series.csv", "data.series=series", "encoder.channels=2", "trainer.epochs=5"]
PRESET = [*TABLE, "preset=best"]
FEW_TREES = "{_target_:trees,trees:4}"
RUNS = {
    "table": TABLE,
    "tfidf": [*TEXT, *SMALL, *QUICK],
    "visits": ["data.train=visits.csv", *SMALL, *QUICK],
    "transformer": [*TEXT, "encoder.name=bert", "trainer.epochs=3"],
    "windows": [*TEXT, *FROZEN, "encoder.windows=3", "encoder.max_length=6", *QUICK],
    "image": [*IMAGE, *CNN, "trainer.epochs=5"],
    "preset": PRESET,
    "every_member": [*TABLE, f"members=[neural,kernel,neighbours,nearest_rows,keywords,{FEW_TREES},mlknn]"],
    "text_members": [*TEXT, *SMALL, *QUICK, "members=[ngrams,frozen_kernel,frozen_names]", "preset.text_model=bert"],
    "kept": ["data.train=recent.csv", "init=tfidf", "keep_labels=true", "trainer.epochs=3"],
    "label_tree": [*TEXT, "members=[{_target_:label_tree,leaf_size:2}]", "trainer.shortlist=2"],
    "several_inputs": [
        "data.train=mixed/mixed.csv",
        *samples.OVERRIDES["combined"],
        "image_encoder.channels=2",
        *(f"{kind}_{own}" for kind in ("text", "feature") for own in SMALL),
        *QUICK,
    ],
    "bags": ["data.train=bags.csv", "data.bag=id", *SMALL, *QUICK],
    "series": SERIES,
    "hierarchy": [*TABLE, "data.hierarchy=tree.yaml", "head=conditional"],
    "review": [*TABLE, "decision=review", "decision.precision=0.8"],
}
MEMBERS = ["neural", "kernel", "neighbours", "nearest_rows", {"_target_": "trees", "trees": 4}, "cocoa"]
ESTIMATORS = {
    "features": ("features", {"encoder_options": {"hidden": 6}}),
    "text": ("text", {"encoder_options": {"hidden": 6}}),
    "image": ("image", {"encoder": "cnn", "encoder_options": {"channels": 2, "image_size": 8}}),
    "members": ("features", {"encoder_options": {"hidden": 6}, "members": MEMBERS, "decision": "review"}),
    "pretrained": ("text", {"members": ["ngrams", "frozen_kernel", "fine_tuned"], "preset": {"text_model": "bert"}}),
    "bags": ("bag", {"head": "instance", "encoder_options": {"hidden": 6}}),
}
STOPPED_RUNS = ("table", "tfidf", "visits", "image", "series", "preset")
WHOLE_RUNS = ("table", "tfidf")  # Of the others, only the model is kept.


def write_inputs():
    """A table with gaps, categories in two spellings and repeated rows; and a file for each other input."""
    frame = pd.read_csv(samples.write_table(Path("table.csv"), rows=56), dtype={"id": str}).round(3)
    frame.insert(1, "town", np.where(frame["x0"] > 1.5, "Oslo", np.where(frame["x1"] > 1.5, "Lima", "LIMA")))
    frame.insert(2, "weight", [f"{row % 4 * 10} kg" for row in range(56)])
    frame.loc[::9, "x3"] = np.nan
    pd.concat([frame, frame[:8].assign(id=[f"copy{row}" for row in range(8)])]).to_csv("table.csv", index=False)
    samples.write_table(Path("text.csv"), "text", rows=48)
    samples.write_table(Path("images/image.csv"), "image", rows=12)
    samples.write_tiny_bert(Path("bert"))
    for name, kind in {"mixed/mixed": "combined", "bags": "bag", "series": "series"}.items():
        samples.write_table(Path(f"{name}.csv"), kind, rows=16)
    Path("tree.yaml").write_text("{warm: [red], cool: [green, blue]}\n")
    recent = pd.read_csv("text.csv")
    recent.assign(labels=np.where(recent["text"].str.contains("boat"), "afloat", "")).to_csv("recent.csv", index=False)
    days = pd.date_range("2024-01-01", periods=56).strftime("%Y-%m-%d")
    visits = frame.drop(columns="id").assign(patient_id=[f"P{row // 4}" for row in range(56)], day=days)
    visits.assign(copy=frame["labels"].str.contains("red").astype(int)).to_csv("visits.csv", index=False)


def predictions(model, data):
    """The first rows' labels, and their three highest probabilities."""
    with tempfile.TemporaryDirectory() as scratch:
        main("predict", [f"model={model}", f"data.input={data}", "top=3", f"out={scratch}/tags.jsonl"])
        return [json.loads(line) for line in Path(scratch, "tags.jsonl").read_text().splitlines()[:16]]


def pin_models():
    inputs = {name: overrides[0].partition("=")[2] for name, overrides in RUNS.items()} | {"own_modules": "table.csv"}
    for name, overrides in RUNS.items():
        main("train", [*overrides, f"out={name}"])
    backbone = nn.Sequential(nn.LazyLinear(6), nn.GELU())
    mlx.train("table.csv", encoder=backbone, head=nn.LazyLinear(3), epochs=5, folds=2, out="own_modules")
    expected = {name: {"input": data, "lines": predictions(name, data)} for name, data in inputs.items()}
    for name in inputs:
        kept = {"model", *(("splits.json", "held_out.safetensors", "config.yaml") if name in WHOLE_RUNS else ())}
        remove(path for path in Path(name).iterdir() if path.name not in kept)
    return expected


def pin_checkpoints():
    """Each of these runs once more, stopped after its third step."""
    from mlx.members.neural.loop import Loop

    step = Loop.step

    def step_then_signal(self, *arguments):
        step(self, *arguments)
        if self.progress.step == 3:
            os.kill(os.getpid(), signal.SIGTERM)

    Loop.step = step_then_signal
    for name in STOPPED_RUNS:
        with contextlib.suppress(SystemExit):
            main("train", [*RUNS[name], f"out=stopped_{name}"])
        kept = ("checkpoint.pt", "config.yaml", "member_checkpoints")
        remove(path for path in Path(f"stopped_{name}").iterdir() if path.name not in kept)
    Loop.step = step
    return {f"stopped_{name}": name for name in STOPPED_RUNS}


def pin_estimators():
    expected, truth = {}, samples.truth(48)
    for name, (kind, parameters) in ESTIMATORS.items():
        estimator = mlx.MultiLabelClassifier(**parameters, epochs=3, folds=2)
        estimator.fit(samples.raw_inputs(kind, truth), truth)
        rows = samples.raw_inputs(kind, truth[:8], seed=1)
        Path(f"estimator_{name}.pickle").write_bytes(pickle.dumps((estimator, rows)))
        expected[name] = estimator.predict_proba(rows).tolist()
    return expected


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
    groups = ("data", "experiment", "preset")
    choices = {group: sorted(file.stem for file in (CONFIGS / group).glob("*.yaml")) for group in groups}
    return {"commands": commands, "options": options, "choices": choices}


def manual(checkout):
    """The code blocks of each page that a user follows, each with its language."""
    pages = {"README": checkout / "README.md"}
    pages |= {str(page.relative_to(checkout / "docs").with_suffix("")): page for page in checkout.glob("docs/**/*.md")}
    blocks = {name: re.findall(r"```(sh|python|py)\n(.*?)```", page.read_text(), re.S) for name, page in pages.items()}
    return {
        name: found for name, found in blocks.items() if found and not re.match("reference|accuracy|performance", name)
    }


def remove(paths):
    for path in list(paths):
        shutil.rmtree(path) if path.is_dir() else path.unlink()


if __name__ == "__main__":
    torch.set_num_threads(1)
    (folder := Path(sys.argv[1])).mkdir(parents=True)
    os.chdir(folder)
    write_inputs()
    found = {"models": pin_models(), "estimators": pin_estimators(), "checkpoints": pin_checkpoints()}
    remove([Path("bert")])
    for name, content in {
        "expected": found,
        "surface": {"overrides": override_surface()},
        "manual": manual(Path(mlx.__file__).parents[1]),
        "accuracy": {name: problems.measured(name) for name in problems.RUNS},
    }.items():
        Path(f"{name}.json").write_text(json.dumps(content, indent=1) + "\n")
