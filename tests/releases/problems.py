"""Generated problems that no model solves outright, so that a worse model gets a lower figure."""

import numpy as np
from PIL import Image
from scipy.special import expit

from mlx import metrics
from mlx.datasets import Dataset, Labels, as_inputs
from tests.samples import fit

TEST_ROWS = 2000


def table(rows, random):
    """Eight labels, common to rare, that depend on skewed columns through a hidden layer and noise."""
    latent = random.normal(size=(rows, 12))
    logits = np.tanh(latent @ random.normal(size=(12, 10)) / 2) @ random.normal(size=(10, 8))
    logits += 1.5 * (np.abs(latent[:, :8]) < 0.5) - np.linspace(0.5, 5, 8)
    return np.where(np.arange(12) % 2, np.exp(2 * latent), latent), random.random(logits.shape) < expit(logits)


def texts(rows, random):
    """A long tail of 30 labels. Each has a few words of its own, which other texts also use now and then."""
    truth = random.random((rows, 30)) < 0.4 / np.arange(1, 31)

    def text(labels):
        own = [6 * label + word for label in np.flatnonzero(labels) for word in random.integers(6, size=2)]
        words = [*(word for word in own if random.random() < 0.8), *random.integers(900, size=12)]
        return " ".join(f"w{word}" for word in words)

    return list(map(text, truth)), truth


def images(rows, random):
    """Faint bars and squares, anywhere in a noisy picture."""
    truth, pictures = random.random((rows, 3)) < 0.35, random.normal(90, 30, (rows, 12, 12))
    for row, label in zip(*np.nonzero(truth), strict=True):
        (top, left), (height, width) = random.integers(7, size=2), [(1, 6), (6, 1), (3, 3)][label]
        pictures[row, top : top + height, left : left + width] += 80
    return [Image.fromarray(picture.clip(0, 255).astype(np.uint8)) for picture in pictures], truth


THREE_FOLDS = {"folds": 3, "epochs": 40}
RUNS = {
    "table": (table, {}, {}),
    "table with unknown cells": (table, {}, THREE_FOLDS),
    **{head: (table, {"head": head}, THREE_FOLDS) for head in ("per_label", "cocoa", "glocal", "seq2seq")},
    "texts": (texts, {}, {}),
    "images": (
        images,
        {"encoder": {"_target_": "cnn", "image_size": 12, "channels": 8}},
        {"epochs": 12, "precision": "fp32"},
    ),
}


def measured(name, **changes):
    """The test figures of a seeded run on 600 rows."""
    generate, choices, settings = RUNS[name]
    inputs, truth = generate(600 + TEST_ROWS, np.random.default_rng(0))
    labels = Labels.from_matrix([str(label) for label in range(truth.shape[1])], truth[:600].astype(float))
    train = Dataset(name, np.arange(600), as_inputs(inputs[:600]), labels.hide(0.5, 0) if "unknown" in name else labels)
    prediction = fit(train, device="cpu", **choices | changes, **settings).model.prediction(inputs[600:])
    found = metrics.evaluate(truth[600:], prediction.logits, prediction.chosen)
    found["brier"] = np.mean((prediction.probabilities - truth[600:]) ** 2)
    return {key: round(float(found[key]), 4) for key in ("macro_f1", "micro_f1", "map", "brier")}
