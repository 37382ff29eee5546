import json
from dataclasses import replace

import numpy as np
import pytest
import yaml

import mlx
from mlx.base.components import CONFIGS, Component, builtin
from mlx.datasets import LabelSpace
from mlx.heads.linear import Linear
from tests import samples
from tests.training.test_loop import trained


@pytest.mark.parametrize(
    ("group", "name"), [(g, name) for g in ("encoder", "head", "loss", "member", "decision") for name in builtin(g)]
)
def test_each_yaml_file_lists_its_classs_defaults(group, name):
    listed = yaml.safe_load((CONFIGS / group / f"{name}.yaml").read_text())
    del listed["_target_"]
    assert listed == json.loads(json.dumps(Component.of(group, name).options))


@pytest.mark.parametrize("head", builtin("head"))
@pytest.mark.parametrize("kind", ["features", "text", "frozen text", "image"])
def test_any_encoder_with_any_head_is_reloaded_exactly(kind, head, tiny_bert, tmp_path):
    encoder = {
        "text": {"name": str(tiny_bert)},
        "frozen text": {"name": str(tiny_bert), "frozen": True},
        "image": {"_target_": "cnn", "image_size": 8},
    }.get(kind)
    data = samples.dataset(kind.split()[-1], 40)
    model = trained(data, encoder=encoder, head=head, epochs=1, folds=2).model
    model.save(tmp_path / "model")
    loaded = mlx.load(tmp_path / "model", device="cpu")
    assert loaded.labels == samples.NAMES
    assert np.array_equal(loaded.predict_proba(data.inputs), model.predict_proba(data.inputs))
    assert loaded.predict(data.inputs) == model.predict(data.inputs)
    assert {file.suffix for file in (tmp_path / "model").rglob("*.*")} <= {".json", ".safetensors", ".txt"}


@pytest.fixture
def folder(tmp_path):
    trained(epochs=1).model.save(tmp_path / "model")
    return tmp_path / "model"


def edit(folder, change):
    saved = json.loads((folder / "model.json").read_text())
    change(saved)
    (folder / "model.json").write_text(json.dumps(saved))


def test_no_rows(folder):
    assert (mlx.load(folder).predict([]), mlx.load(folder).predict_proba([]).shape) == ([], (0, 3))


def test_a_newer_format_is_refused(folder):
    edit(folder, lambda saved: saved.update(format_version=99))
    with pytest.raises(mlx.MlxError, match=r"format 99.*upgrade"):
        mlx.load(folder)


@pytest.mark.parametrize("name", ["weights.safetensors", "model.json", "encoder/preprocessing.json"])
def test_damage_is_noticed(name, folder):
    (folder / name).write_bytes((folder / name).read_bytes()[:-3] + b"\1\2\3")
    with pytest.raises(mlx.MlxError, match=f"damaged.*{name}"):
        mlx.load(folder)


def test_a_file_cannot_name_code_to_run(folder):
    edit(folder, lambda saved: saved["architecture"]["head"].update(name="not_imported.Head"))
    with pytest.raises(mlx.MlxError, match="is not built in"):
        mlx.load(folder)
    edit(
        folder,
        lambda saved: saved["architecture"]["head"].update(name="linear", options={"_target_": "not_imported.Head"}),
    )
    assert mlx.load(folder).architecture.head.cls is Linear


class Own(Linear):
    pass


def test_ones_own_component_loads_when_passed(tmp_path):
    trained(head=Own, epochs=1).model.save(tmp_path / "model")
    with pytest.raises(mlx.MlxError, match="trust="):
        mlx.load(tmp_path / "model")
    assert isinstance(mlx.load(tmp_path / "model", trust=[Own]).network.heads[0], Own)


def test_saving_does_not_delete_other_files(folder, write):
    precious = write("mine/notes.txt", "keep")
    with pytest.raises(mlx.MlxError, match="is not a model as mlx wrote it"):
        mlx.load(folder).save(precious.parent)
    assert precious.read_text() == "keep"


def test_the_label_space_is_saved(folder):
    model = mlx.load(folder)
    space = LabelSpace(model.labels, {"red": ["blue"]}, {"green": "The colour of grass."})
    replace(model, schema=replace(model.schema, labels=space)).save(folder)
    assert mlx.load(folder).label_space.state() == space.state()
    assert space.positions([" BLUE", "pink"]).tolist() == [2, -1]
