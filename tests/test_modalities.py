"""What every modality in configs/modality must do, by itself and through every command."""

import ast
import base64
import json
import signal

import numpy as np
import pandas as pd
import pytest
from fastapi.testclient import TestClient

import mlx
from mlx.datasets import Schema
from mlx.datasets.modalities import modalities
from mlx.serving import create_app
from tests import samples
from tests.cli.test_commands import lines, metrics
from tests.training.test_resume import signal_at, weights

every_modality = pytest.mark.parametrize("kind", modalities())


@every_modality
def test_rows_are_sliced_joined_fingerprinted_and_shown(kind):
    inputs = samples.dataset(kind, 12).inputs
    contents = list(inputs.contents())
    assert (type(inputs), len(inputs), len(set(contents))) == (modalities()[kind], 12, 12)
    assert list(inputs[np.array([5, 2])].joined(inputs[:1]).contents()) == [contents[5], contents[2], contents[0]]
    assert inputs.excerpt(0) and inputs.preview(0) and any(inputs.column_roles("name").values())
    schema = inputs.schema(samples.NAMES)
    assert Schema.from_state(json.loads(json.dumps(schema.state())), samples.NAMES) == schema
    assert list(inputs.conformed(schema, "again").contents()) == contents


def request_rows(path, kind):
    """The file's rows as a client would send them, with each image's bytes for its name."""

    def sent(cell):
        is_image = isinstance(cell, str) and cell.endswith(".png")
        return base64.b64encode((path.parent / cell).read_bytes()).decode() if is_image else cell

    rows = json.loads(pd.read_csv(path).drop(columns=["id", "labels"]).map(sent).to_json(orient="records"))
    if kind == "bag":
        return [[rows[line] for line in own] for own in pd.read_csv(path).groupby("id").indices.values()]
    return [json.loads(row[kind]) if kind == "series" else row.get(kind, row) for row in rows]


@every_modality
def test_every_command(kind, cli, tmp_path, monkeypatch):
    monkeypatch.setattr("mlx.training.planning.with_pool_member", lambda plan, _: plan)  # It would fetch a model.
    samples.write_table(tmp_path / "t.csv", kind, 80)
    new = samples.write_table(tmp_path / "new.csv", kind, 20, seed=1)
    data = ["data.train=t.csv", *samples.OVERRIDES[kind]]
    quickly = ["trainer.epochs=3", "trainer.folds=2", "trainer.batch_size=8"]
    cli("train", *data, *quickly, "data.test=new.csv", "out=run")
    cli("evaluate", "model=run", "data.test=new.csv", "out=evaluated")
    assert metrics(tmp_path / "evaluated")["test"] == pytest.approx(metrics(tmp_path / "run")["test"], abs=1e-6)
    cli("calibrate", "model=run", "data.test=new.csv", "out=calibrated")
    assert metrics(tmp_path / "calibrated")["test"] == pytest.approx(metrics(tmp_path / "run")["test"], abs=1e-6)

    cli("predict", "model=run", "data.input=new.csv", "out=tags.jsonl")
    served = TestClient(create_app(mlx.load("run"))).post("/predict", json={"inputs": request_rows(new, kind)}).json()
    expected = [pytest.approx(line["scores"], abs=1e-5) for line in lines(tmp_path / "tags.jsonl")]
    assert [line["scores"] for line in served["predictions"]] == expected
    exported = "run"
    if kind in ("image", "series", "combined"):  # Each fold of these takes seconds to trace, and all are alike.
        exported = "single"
        cli("train", *data, "trainer.epochs=3", "trainer.folds=1", "out=single")
    assert "agrees with PyTorch on 20" in cli("export", f"model={exported}", "data.input=new.csv", "out=m.onnx").out

    cli("explain", "model=run", "data.input=new.csv", "out=why.jsonl", "labels=[red]", "rows=4")
    cli("explain", "model=run", "data.input=new.csv", "out=why.html", "rows=2")
    reasons = [line["explanations"]["red"] for line in lines(tmp_path / "why.jsonl")]
    assert [own["probability"] for own in reasons] == pytest.approx(
        [line["scores"]["red"] for line in lines(tmp_path / "tags.jsonl")[:4]], abs=1e-5
    )
    assert all(own["parts"] for own in reasons) and 'class="explanation"' in (tmp_path / "why.html").read_text()

    assert "of 80 rows" in cli("audit", "model=run", "data.train=t.csv", "out=doubts.csv").out
    cli("suggest", "model=run", "data.input=new.csv", "count=3", "out=asked.csv")
    pd.read_csv("asked.csv").assign(labels="red").to_csv("asked.csv", index=False)
    tuning = ["init=run", "data.train=t.csv", "data.pool=new.csv", "data.answers=asked.csv", "trainer.epochs=1"]
    assert "add 3 training rows" in cli("train", *tuning, "trainer.lr=0", "trainer.folds=2", "out=tuned").err
    before, after = (list(mlx.load(name).network.parameters()) for name in ("run", "tuned"))
    assert all(np.array_equal(old.detach(), own.detach()) for old, own in zip(before, after, strict=True))
    pd.read_csv(new).assign(labels="?").to_csv("partial.csv", index=False)
    assert "60 unknown cells" in cli("complete", "model=run", "data.input=partial.csv", "out=filled.csv").out
    cli("compare", *data, *quickly, "heads=[linear]", "losses=[]", "baselines=[tree]", "seeds=1", "out=board")
    assert len(pd.read_csv("board/leaderboard.csv")) == 2

    signal_at(monkeypatch, 7, signal.SIGTERM)
    cli("train", *data, *quickly, "out=stopped", status=128 + signal.SIGTERM)
    cli("train", "resume=true", "out=stopped")
    assert weights(tmp_path / "stopped") == weights(tmp_path / "run")


def test_nothing_outside_a_modalitys_module_tests_the_kind_of_input():
    kinds, classes, found = list(modalities()), {own.__name__ for own in modalities().values()}, []
    for file in (samples.ROOT / "mlx").rglob("*.py"):
        for node in [] if "modalities" in file.parts else ast.walk(ast.parse(file.read_text(encoding="utf-8"))):
            inner = list(ast.walk(node)) if isinstance(node, ast.Compare | ast.Call) else []
            by_class = isinstance(node, ast.Call) and getattr(node.func, "id", None) == "isinstance"
            if by_class and any(getattr(part, "id", None) in classes for part in inner):
                found.append(f"{file.name}:{node.lineno}")
            names_a_kind = any(getattr(part, "value", None) in kinds for part in inner)
            if isinstance(node, ast.Compare) and "kind" in ast.unparse(node) and names_a_kind:
                found.append(f"{file.name}:{node.lineno}")
    assert found == []
