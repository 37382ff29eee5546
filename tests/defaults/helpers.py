"""Rows whose right result is known: their labels are either random, or plain to see."""

import numpy as np
import pandas as pd

import mlx

TOOLS = ["saw", "drill", "file", "clamp", "plane", "chisel", "rasp", "vice"]


def train(rows, **settings):
    return mlx.train(rows, progress=False, device="cpu", **settings)


def listed(truth, names=("a", "b", "c")):
    return ["|".join(np.array(names)[row]) for row in truth]


def random_labels(rows, seed=0):
    return listed(np.random.default_rng(seed + 50).random((rows, 3)) < 0.3)


def random_texts(rows, seed=0):
    """Nothing can be learned from them but the rows themselves."""
    words = np.random.default_rng(seed).integers(1500, size=(rows, 14))
    return pd.DataFrame(
        {"text": [" ".join(f"w{own}" for own in row) for row in words], "labels": random_labels(rows, seed)}
    )


def orders(rows, names=TOOLS, seed=0):
    """Every other text names a tool, which is its label. The others have none."""
    random = np.random.default_rng(seed)
    tools = [names[row // 2 % len(names)] if row % 2 else "" for row in random.permutation(rows)]
    return pd.DataFrame(
        {"text": [f"one {own or 'parcel'} k{random.integers(10**7)}" for own in tools], "labels": tools}
    )


def measurements(rows, seed=0, labels=3, cut=0.5, noise=0.0):
    """Each label is its own column past a cut."""
    random = np.random.default_rng(seed)
    values = random.normal(size=(rows, labels))
    truth = values + noise * random.normal(size=values.shape) > cut
    return pd.DataFrame(values).add_prefix("x").assign(labels=listed(truth, [f"y{own}" for own in range(labels)]))
