"""What TensorBoard shows of a run, read back by TensorBoard's own code."""

import numpy as np
import pandas as pd
import pytest
from google.protobuf import text_format
from sklearn.metrics import average_precision_score
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from tensorboard.plugins.projector import ProjectorConfig

import mlx
from tests import samples


def train(folder, head, **settings):
    train, val = (samples.write_table(folder / f"{seed}.csv", "features", 40, seed) for seed in range(2))
    run = mlx.train(train, val=val, head=head, folds=1, epochs=3, out=folder / "run", progress=False, **settings)
    return run, EventAccumulator(str(folder / "run/tensorboard")).Reload()


def test_curves_and_the_projector(tmp_path):
    run, events = train(tmp_path, "cocoa", patience=3)
    history, best = run.history, run.history["val/map"].add(run.history["val/lrap"]).argmax()
    assert (history[["gradient_norm/head", "gradient_norm/encoder", "memory/process_gb"]] > 0).all(axis=None)
    for split, file in {"train": "0.csv", "val": "1.csv"}.items():
        rows = mlx.datasets.read(tmp_path / file)
        precisions = average_precision_score(rows.truth.dense(), run.model.predict_proba(rows.inputs), average=None)
        assert history[f"{split}/map"].iloc[best] == pytest.approx(precisions.mean(), abs=1e-5)
    logged = [events.Scalars(f"val_ap/{name}")[best].value for name in run.model.labels]
    assert logged == pytest.approx(precisions, abs=1e-5)
    assert "couplings" in events.Tags()["images"]

    board = tmp_path / "run/tensorboard"
    (shown,) = text_format.Parse((board / "projector_config.pbtxt").read_text(), ProjectorConfig()).embeddings
    vectors, about = (
        np.fromfile(board / shown.tensor_path, "f4"),
        pd.read_csv(board / shown.metadata_path, sep="\t", dtype=str),
    )
    places = pd.Index(rows.ids.astype(str)).get_indexer(about["id"].astype(str))
    expected = run.model.embed(rows.inputs)[places] * run.model.encoder.output_scale
    np.testing.assert_allclose(vectors.reshape(shown.tensor_shape), expected, atol=1e-4)


def test_the_decoders_sets_stand_beside_the_true_ones(tmp_path):
    run, events = train(tmp_path, "seq2seq", decision="native")
    text = events.Tensors("decoded_sets/neural/text_summary")[0].tensor_proto.string_val[0].decode().splitlines()
    decoded = {str(line["id"]): line["labels"] for line in mlx.predict(run, tmp_path / "1.csv")}
    for title, _, found in zip(text[::3], text[1::3], text[2::3], strict=True):
        assert found.partition(":")[2].replace(",", "").split() == decoded[title.split()[1].rstrip(":")]
