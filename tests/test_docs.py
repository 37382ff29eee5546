import importlib
import re
import runpy
import shlex
from dataclasses import fields

import nbclient
import nbformat
import pandas as pd
import pytest
from fastapi.testclient import TestClient
from huggingface_hub import hf_hub_download

import mlx
from mlx.base.components import Component, builtin
from mlx.cli import COMMANDS
from mlx.cli.overrides import translate
from mlx.datasets import Inputs
from mlx.serving import create_app
from mlx.settings import Settings
from tests.cli.test_commands import lines, metrics
from tests.samples import ROOT, environment, python, write_table

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text(encoding="utf-8"), re.DOTALL)


def commands(page):
    """Each documented mlx command, as its arguments."""
    text = "".join(blocks(page, "sh")).replace("\\\n", " ")
    found = re.findall(r"(?m)(?:^mlx |\b(?=(?:train|evaluate|predict)\.py))(\w+)(?:\.py)?(.*)", text)
    return [[command, *shlex.split(rest, comments=True)] for command, rest in found]


def write_the_manuals_files(folder):
    for seed, name in enumerate(["train", "test", "new", "recent", "fresh", "partial"]):
        frame = pd.read_csv(write_table(folder / f"{name}.csv", seed=seed), keep_default_na=False)
        frame["labels"] = frame["labels"].str.replace("blue", "fraud")
        if name == "partial":
            frame = frame.drop(columns="labels").assign(red="?", green=0, fraud=1)
        frame.to_csv(folder / f"{name}.csv", index=False)
    write_table(folder / "films.csv", "combined")
    texts = pd.read_csv(write_table(folder / "texts.csv", "text"), keep_default_na=False).rename(
        columns={"text": "body"}
    )
    texts.rename(columns={"labels": "tags"}).to_csv(folder / "reviews.csv", index=False)
    texts.rename(columns={"labels": "topics"}).to_json(folder / "posts.jsonl", orient="records", lines=True)
    texts[["id", "labels"]].to_csv(folder / "labels.csv", index=False)
    texts.drop(columns="labels").to_csv(folder / "texts.csv", index=False)
    table = pd.read_csv(folder / "train.csv", keep_default_na=False)
    table.assign(fold=["train", "val", "test"] * (len(table) // 3)).to_csv(folder / "all.csv", index=False)
    (folder / "taxonomy.yaml").write_text("colour: [red, green]\nfraud:")
    (folder / "descriptions.yaml").write_text("red: like a red boat")
    (folder / "shards").mkdir()
    for part in range(2):
        table[part::4].to_csv(folder / f"{2023 + part}.csv", index=False)
        table[part + 2 :: 4].to_parquet(folder / f"shards/test-{part}.parquet", index=False)


def test_the_manuals_commands_run(cli, tmp_path):
    write_the_manuals_files(tmp_path)
    # What downloads data or weights, and the server, which runs until it is stopped.
    left_out = re.compile(r"\bdata=|experiment=|data\.image=|encoders?=.*transformer|out=runs/big|trackers=|^serve")
    pages = ["training", "data", "labels", "inputs", "heads", "decisions", "labelling", "deployment", "scale"]
    pages += ["monitoring", "explain", "structure"]
    ran = set()
    for page in [ROOT / "README.md", *(ROOT / "docs" / f"{name}.md" for name in pages)]:
        for command in commands(page):
            if left_out.search(" ".join(command)):
                continue
            quickly = ["trainer.epochs=4", "trainer.folds=2"] * (command[0] in ("train", "compare"))
            cli(*command, *quickly)
            ran.add(command[0])
            if command[0] in ("audit", "suggest"):
                path = command[-1].removeprefix("out=")
                asked = pd.read_csv(path, dtype=str)
                asked.assign(**{"answer": "yes"} if "answer" in asked else {"labels": "red"}).to_csv(path, index=False)
    assert ran == set(COMMANDS) - {"serve"}


@pytest.fixture
def follow(cli, write, tmp_path, monkeypatch):
    """Does all that a page says, in order. A Python block that starts with `# NAME.py` is saved as that file."""
    monkeypatch.syspath_prepend(tmp_path)

    def follow(page, *for_training):
        names = {}
        for language, code in re.findall(r"```(sh|python)\n(.*?)```", (ROOT / "docs" / page).read_text("utf-8"), re.S):
            if file := re.match(r"# (\w+\.py)\n", code):
                write(file[1], code)
                importlib.invalidate_caches()
            elif language == "python":
                exec(code, names)
            else:
                for program, *arguments in map(shlex.split, code.replace("\\\n", " ").splitlines()):
                    arguments += for_training * (arguments[0] == "train")
                    cli(*arguments) if program == "mlx" else exec(arguments[1], {})
        return names

    return follow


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
    cells = list(map(nbformat.v4.new_code_cell, blocks(ROOT / "docs/tutorials/notebook.md", "python")))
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
    assert ("data.labels=" in shown) == (command not in ("predict", "explain", "export", "serve"))
    assert ("trainer.epochs=" in shown) == (command in ("train", "compare"))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_documented_settings_and_links_exist(page):
    for command, *arguments in commands(page):
        for override in (word for word in arguments if not word.startswith("--")):
            assert translate(command, override, False, [])
    for target in re.findall(r"\]\((?!http)([^)#]+)", page.read_text(encoding="utf-8")):
        assert (page.parent / target).exists()


@pytest.mark.parametrize(
    ("group", "page"), [("encoder", "training"), ("head", "heads"), ("loss", "heads"), ("decision", "decisions")]
)
def test_every_component_is_documented(group, page):
    text = (ROOT / "docs" / f"{page}.md").read_text(encoding="utf-8")
    assert [name for name in builtin(group) if f"`{name}`" not in text] == []
