"""The first promise: a program that follows a release's manual keeps working."""

import json
import re
import sys
from pathlib import Path
from pkgutil import resolve_name

import numpy as np
import pytest

import mlx
from mlx.cli.overrides import translate
from mlx.datasets import Inputs
from tests import manuals
from tests.samples import ROOT

MANUALS = {file.parent.name: json.loads(file.read_text()) for file in Path(__file__).parent.glob("*/manual.json")}
each_release = pytest.mark.parametrize("release", sorted(MANUALS))


@each_release
def test_its_commands_run(release, cli, tmp_path):
    manuals.write_files(tmp_path)
    pages = {
        name: blocks for name, blocks in MANUALS[release].items() if not re.match("tutorials|extending|index", name)
    }
    ran = manuals.run_commands([pages.pop("README"), pages.pop("training"), *pages.values()], cli)
    assert ran >= {"train", "evaluate", "predict", "calibrate", "compare", "complete", "audit", "suggest", "export"}


@each_release
def test_all_its_settings_and_names_exist(release):
    for blocks in MANUALS[release].values():
        for command, *arguments in manuals.commands(blocks):
            assert all(translate(command, word, False, []) for word in arguments if "=" in word and word[0] != "-")
        for code in (code for language, code in blocks if language != "sh"):
            imports = re.findall(r"(?m)^from (mlx\S*) import (.*)", code)
            names = [f"{module}.{name}" for module, listed in imports for name in listed.split(", ")]
            assert all(map(resolve_name, names + re.findall(r"\bmlx(?:\.\w+)+(?=\()", code)))


@pytest.mark.parametrize("page", ["extending", "tutorials/tickets", "tutorials/images", "tutorials/notebook"])
def test_the_programs_of_50f7aff_run(page, cli, tmp_path, monkeypatch):
    blocks = list(map(tuple, MANUALS["50f7aff"][page]))
    todays = [block for block in manuals.page(ROOT / "docs" / f"{page}.md") if block in blocks]
    if todays == blocks:
        pytest.skip("today's page has the same code, and tests/test_docs.py runs that")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(Inputs, "subclasses", dict(Inputs.subclasses))
    manuals.follow(blocks, cli, "trainer.folds=2")
    assert list(tmp_path.glob("runs/*/model"))


def test_the_programs_of_b4a178b_run(cli, tmp_path, monkeypatch):
    manuals.write_files(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delitem(sys.modules, "my_heads", raising=False)
    (_, head), commands, (_, own_loop) = MANUALS["b4a178b"]["extending"]
    manuals.follow([("python", f"# my_heads.py\n{head}"), commands], cli, "trainer.epochs=2")
    monkeypatch.delitem(sys.modules, "my_heads")
    names = {"mlx": mlx, "np": np, "data": mlx.datasets.read("train.csv"), "rows": np.arange(8)}
    exec(own_loop, names)
    assert (tmp_path / "tags.jsonl").exists() and names["loss"].requires_grad
