import json
import re
import runpy
from dataclasses import fields

import nbclient
import nbformat
import pandas as pd
import pytest
from fastapi.testclient import TestClient
from huggingface_hub import hf_hub_download

import mlx
from mlx.base.components import Component, builtin
from mlx.base.settings import Settings
from mlx.cli import COMMANDS
from mlx.cli.overrides import translate
from mlx.datasets import Inputs
from mlx.serving import create_app
from tests import manuals
from tests.cli.test_commands import lines, metrics
from tests.samples import ROOT, environment, python

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]


def test_the_manuals_commands_run(cli, tmp_path):
    manuals.write_files(tmp_path)
    first = ROOT / "docs/training.md"  # The other pages use its model.
    others = [
        file for file in sorted((ROOT / "docs").glob("*.md")) if file.stem not in ("training", "extending", "index")
    ]
    assert manuals.run_commands(map(manuals.page, [PAGES[0], first, *others]), cli) == set(COMMANDS) - {
        "label",
        "serve",
        "upgrade",
    }


@pytest.fixture
def follow(cli, tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    return lambda page, *for_training: manuals.follow(manuals.page(ROOT / "docs" / page), cli, *for_training)


def needs_hub_model(name):
    try:
        hf_hub_download(name, "config.json")
    except OSError as error:
        pytest.skip(f"{name} cannot be downloaded: {type(error).__name__}")


def test_the_tickets_tutorial(follow, tmp_path):
    needs_hub_model("sentence-transformers/all-MiniLM-L6-v2")
    follow("tutorials/tickets.md", "trainer.folds=2")
    assert min(metrics(tmp_path / "runs" / run)["test"]["micro_f1"] for run in ("tickets", "minilm")) > 0.85
    assert metrics(tmp_path / "runs/precise")["test"]["micro_precision"] > 0.95
    assert mlx.load("runs/tickets").importance["features"] > 0.01
    assert len(pd.read_csv("doubts.csv")) > 5 and len(pd.read_csv("tags.csv")) == 20


def test_the_tutorial_without_labels(follow, tmp_path):
    needs_hub_model("sentence-transformers/all-MiniLM-L6-v2")
    follow("tutorials/no_labels.md")
    first, second = (metrics(tmp_path / "checks" / run)["test"]["micro_f1"] for run in ("first", "second"))
    assert 0.7 < first < second  # Its tags are common ones, which a cut made for rare ones would miss.


def test_the_tutorial_of_a_taggers_life(follow, tmp_path):
    follow("tutorials/life.md")
    drift = json.loads((tmp_path / "drift/drift.json").read_text())
    assert drift["quality"]["advice"] == "retrain" and "passkey" in [word["trait"] for word in drift["words"]]
    assert [own["drifted"] for own in drift["segments"].values()][:3] == [False] * 3
    assert metrics(tmp_path / "gate")["difference"]["micro_f1"]["low"] > 0.05


def test_the_images_tutorial(follow, tmp_path):
    needs_hub_model("timm/resnet18.a1_in1k")
    follow("tutorials/images.md")
    assert metrics(tmp_path / "runs/shapes")["test"]["micro_f1"] > 0.75
    assert len(lines(tmp_path / "shapes.jsonl")) == 10 and (tmp_path / "shapes.onnx").exists()


def test_the_notebook_tutorial_in_a_real_kernel(tmp_path, monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    monkeypatch.setenv("PYTHONPATH", environment()["PYTHONPATH"])
    monkeypatch.setenv("PYTHONWARNINGS", "ignore:IProgress not found")  # tqdm's, in a kernel without widgets.
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path))
    cells = [nbformat.v4.new_code_cell(code) for _, code in manuals.page(ROOT / "docs/tutorials/notebook.md")]
    nbclient.execute(notebook := nbformat.v4.new_notebook(cells=cells), cwd=str(tmp_path))
    training = notebook.cells[1].outputs
    assert any(output.output_type == "display_data" for output in training)  # The progress bar.
    assert "epoch   1" in "".join(output.get("text", "") for output in training)
    assert "F1 averaged over labels" in training[-1].data["text/html"]
    assert "['bug', 'urgent']" in notebook.cells[-2].outputs[-1].data["text/plain"]
    warnings = [output.text for cell in notebook.cells for output in cell.outputs if output.get("name") == "stderr"]
    assert [text for text in warnings if "the model has learned" not in text] == []


def test_the_examples_of_extending(follow, cli, write, tmp_path, monkeypatch):
    monkeypatch.setattr(Inputs, "subclasses", dict(Inputs.subclasses))  # The new modality goes with this test.
    names = follow("extending.md", "trainer.folds=2")
    assert min(metrics(tmp_path / "runs" / run)["val"]["map"] for run in ("cosine", "rare", "trigrams")) > 0.5
    assert metrics(tmp_path / "runs/dna")["val"]["map"] > 0.9 and len(pd.read_csv("genes.csv")) == 600
    ridge = {"text": "body", "labels": "tags", "extra_members": [names["RidgeMember"]], "epochs": 1, "progress": False}
    monkeypatch.setattr("mlx.calibration.weights.SHARES", (0.9,))
    run = mlx.train("tickets/train.csv", **ridge)
    assert mlx.evaluate(run.folder, "tickets/test.csv", trust=run.model.trust).metrics["map"] > 0.5
    assert run.model.members["RidgeMember"] == 0.9
    assert names["figures"]["map"] > 0.5
    served = TestClient(create_app(names["run"].model))
    assert served.post("/predict", json={"inputs": ["CCTATCC"]}).json()["predictions"][0]["labels"] == ["TAT"]
    assert "inputs[0]" in served.post("/predict", json={"inputs": ["X"]}).json()["detail"]
    python(ROOT / "evaluate.py", "model=runs/dna", "trust=my_dna.Motifs", "data.test=genes.jsonl", cwd=tmp_path)

    assert "trust=" in cli("predict", "model=runs/cosine", "data.input=tickets/new.csv", status=1).err
    write("conf/head/cosine.yaml", "_target_: my_heads.Cosine")
    data = ["data.train=tickets/test.csv", "data.text=body", "data.labels=tags", "trainer.epochs=1"]
    assert "trust=[my_heads.Cosine]" in cli("train", "--config-dir", "conf", "head=cosine", *data).out


def test_the_reference_is_up_to_date_and_complete():
    pages = runpy.run_path(ROOT / "docs/reference/generate.py")["pages"]()
    for file, content in pages.items():
        assert file.read_text(encoding="utf-8") == content, "run python docs/reference/generate.py"
        assert not re.search(r"\|  \|", content), f"{file.name} has a setting without a meaning"
    api, settings, components = pages.values()
    assert [name for name in mlx.__all__ if f"## mlx.{name}" not in api] == []
    assert [own.name for own in fields(Settings) if f"`trainer.{own.name}`" not in settings] == []
    for group in ("encoder", "head", "loss", "decision"):
        for name in builtin(group):
            section = components.partition(f"### {group}={name}\n")[2].partition("##")[0]
            assert set(re.findall(rf"`{group}\.(\w+)`", section)) == set(Component.of(group, name).options)


@pytest.mark.parametrize("command", COMMANDS)
def test_help_opens_with_an_example_and_lists_what_applies(command, cli):
    shown = cli(command, "--help").out
    assert shown.splitlines()[3].startswith(f"  mlx {command} ")
    assert all(translate(command, f"{key}=1", False, []) for key in re.findall(r"(?m)^  ([\w.]+)=\S", shown))
    assert ("data.labels=" in shown) == (command not in ("predict", "explain", "serve", "upgrade"))
    assert ("trainer.epochs=" in shown) == (command in ("train", "compare", "distill"))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_documented_settings_and_links_exist(page):
    for command, *arguments in manuals.commands(manuals.page(page)):
        for override in (word for word in arguments if "=" in word and not word.startswith("--")):
            assert translate(command, override, False, [])
    for target in re.findall(r"\]\((?!http)([^)#]+)", page.read_text(encoding="utf-8")):
        assert (page.parent / target).exists()


@pytest.mark.parametrize(
    ("group", "page"), [("encoder", "training"), ("head", "heads"), ("loss", "heads"), ("decision", "decisions")]
)
def test_every_component_is_documented(group, page):
    text = (ROOT / "docs" / f"{page}.md").read_text(encoding="utf-8")
    assert [name for name in builtin(group) if f"`{name}`" not in text] == []
