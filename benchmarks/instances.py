"""The tables of docs/measurements.md for bags, series, long documents and explanations. They need --root."""

import argparse
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from unittest import mock

import numpy as np
from accuracy import METRICS
from best import with_test_rows
from common import Figures, arguments, load, measure, read, repeated, short, spread, table, train
from PIL import Image
from scipy.io import loadmat

from mlx.datasets import Splits, demo
from mlx.datasets.modalities import text_parts
from mlx.evaluation import evaluate, score

MSRC = "bags/msrcv2/MSCV2.mat"
_ROWS_EXPLAINED = 200


def bags(options: argparse.Namespace) -> None:
    def out_of_fold(file: str, head: str, seed: int) -> Figures:
        fitted = train(read(options.root, train=file), seed, head=head)
        return evaluate(fitted.model, fitted.held_out).metrics

    birds = read(
        options.root,
        **{own: f"bags/birds/miml_birds_random_{n}{own}.arff.gz" for own, n in [("train", 80), ("test", 20)]},
    )
    runs = {
        "msrcv2": partial(out_of_fold, MSRC),
        "reuters": partial(out_of_fold, "bags/reuters/miml_text_data.arff.gz"),
        "birds": lambda head, seed: measure(birds, seed, head=head),
    }
    rows = []
    for name, run in runs.items():
        found = [repeated(options, f"bags {name} {head}", partial(run, head)) for head in ("instance", "linear")]
        rows.append([name, *(" / ".join(short(own[key].mean()) for key in METRICS) for own in found)])
    table(" / ".join(METRICS), ["set", "instance", "linear"], rows)


def series(options: argparse.Namespace) -> None:
    columns = {"labels": "super_class", "split": "split", "id": "ecg_id"}
    splits = read(options.root, train="series/ptbxl/labels.csv", series="signals.npz", **columns)
    found = repeated(options, "series ptbxl", partial(measure, splits))
    keys = ["val_macro_auc", "macro_auc", "map", "seconds"]
    table("ptbxl", keys, [[spread(found[key]) for key in keys]])


def cuad(root: str, **settings: str) -> Splits:
    return with_test_rows(read(root, train="text/cuad/documents.jsonl.gz", text="text", **settings))


def blended(splits: Splits, seed: int) -> Figures:
    """With time for every window on one thread, but not for fine-tuning."""
    assert splits.test
    fitted = train(Splits(splits.train), seed, {"minutes": 150}, "best")
    print(fitted.leaderboard)
    return evaluate(fitted.model, score(fitted.model, splits.test)).metrics


def documents(options: argparse.Namespace) -> None:
    splits, windows = cuad(options.root), {"frozen": True, "windows": 512}
    runs = {
        "TF-IDF": partial(measure, splits),
        "frozen, the first 256 tokens": partial(measure, splits, encoder={"frozen": True}),
        "frozen windows, their mean": partial(measure, splits, encoder=windows, head="linear"),
        "frozen windows": partial(measure, splits, encoder=windows),
        "preset=best": partial(blended, splits),
    }
    found = {name: repeated(options, f"cuad {name}", run) for name, run in runs.items()}
    keys = [*METRICS, "val_map"]
    rows = ([name, *(short(own[key].mean()) if key in own else "" for key in keys)] for name, own in found.items())
    table("cuad", ["model", *keys], rows)


def top_instances(root: str, seed: int) -> Figures:
    """For each true label of a test bag: whether its top instance has that label, and whether a random one would."""
    splits = with_test_rows(read(root, train=MSRC))
    model, hits = train(splits, seed).model, []
    assert splits.test
    for line, truth in zip(
        model.explain(splits.test.inputs, model.labels, 1), loadmat(Path(root, MSRC))["y"][::5, 0], strict=True
    ):
        for label in np.flatnonzero((truth > 0).any(axis=0)) if len(truth) > 1 else ():
            (part,) = line["explanations"][model.labels[label]]["parts"]
            hits.append([truth[part["instance"], label] > 0, (truth[:, label] > 0).mean()])
    return dict(zip(["explained", "random"], np.mean(hits, axis=0), strict=True))


def _places(digits: list[np.ndarray], state: dict) -> Iterator[np.ndarray]:
    """The top left corner of each digit, by repeating the demo's draws."""
    random = np.random.default_rng()
    random.bit_generator.state = state
    random.normal(size=(32, 32))
    for _, cell in zip(digits, random.permutation(9), strict=False):
        yield 1 + 10 * np.array(divmod(cell, 3)) + random.integers(0, 3, 2)
        random.uniform()


def heat_maps(head: str, seed: int) -> Figures:
    """For each digit of a test picture: whether the middle of its heat map's top cell lies on its 8 x 8 pixels."""
    corners, draw = [], demo._picture

    def recording(digits: list[np.ndarray], random: np.random.Generator) -> Image.Image:
        corners.append(list(_places(digits, random.bit_generator.state)))
        return draw(digits, random)

    with tempfile.TemporaryDirectory() as folder, mock.patch.object(demo, "_picture", recording):
        demo.write_demo(Path(folder))
        splits = read(folder, image="image", **{name: f"{name}.csv" for name in demo.ROWS})
        model, hits = train(splits, seed, encoder={"_target_": "cnn", "augment": []}, head=head).model, []
        assert splits.test
        for row, own in enumerate(corners[-len(splits.test) :][:_ROWS_EXPLAINED]):
            names = sorted(model.names(splits.test.truth[row : row + 1].dense()[0] > 0), key=demo.NAMES.index)
            (line,) = model.explain(splits.test.inputs[row : row + 1], names, 1)
            for name, corner in zip(names, own, strict=True):
                middle = 32 * np.reshape(line["explanations"][name]["parts"][0]["box"], (2, 2)).mean(axis=0)[::-1]
                hits.append(((corner <= middle) & (middle <= corner + 8)).all())
    return {"explained": np.mean(hits), "random": 8**2 / 32**2}


def deleted_words(root: str, seed: int) -> Figures:
    """How far the probability of a test row's top label falls without five words."""
    splits, random = load("reuters21578", root), np.random.default_rng(seed)
    model, falls = train(splits, seed).model, []
    assert splits.test
    for text in random.permutation(splits.test.inputs.items)[:_ROWS_EXPLAINED]:
        label, found = next(iter(model.explain([text])[0]["explanations"].items()))
        words = list(text_parts.words(text).values())
        chosen = [found["parts"], random.permutation(words)[:5]]
        texts = [
            text_parts.without(text, {"spans": sorted(s for part in own for s in part["spans"])}) for own in chosen
        ]
        falls.append(found["probability"] - model.predict_frame(texts)[label].to_numpy())
    return dict(zip(["explained", "random"], np.mean(falls, axis=0), strict=True))


def explanations(options: argparse.Namespace) -> None:
    runs = {
        "msrcv2, the top instance": partial(top_instances, options.root),
        "the demo, the heat map's peak": partial(heat_maps, "linear"),
        "the demo with head=instance": partial(heat_maps, "instance"),
        "Reuters, deleting five words": partial(deleted_words, options.root),
    }
    found = ((name, repeated(options, f"explained {name}", run)) for name, run in runs.items())
    table(
        "explanations",
        ["", "explained", "random"],
        ([name, *(short(v.mean()) for v in own.values())] for name, own in found),
    )


PARTS = {part.__name__: part for part in (bags, series, documents, explanations)}

if __name__ == "__main__":
    parsed = arguments(__doc__, PARTS)
    for part in parsed.parts:
        PARTS[part](parsed)
