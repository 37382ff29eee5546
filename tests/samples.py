"""Small generated data sets whose labels can be learned."""

import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image

from mlx.datasets import Dataset, Labels, ReadOptions, Splits, as_inputs
from mlx.training import fit as fitting
from mlx.training.options import Options
from mlx.training.warm_start import WarmStart

ROOT = Path(__file__).resolve().parents[1]
NAMES = ["red", "green", "blue"]
FILLERS = ["the", "a", "big", "small", "house", "boat"]
CAST = ["Al One", "Cy Two", "Di Three", "Ed Four", "Flo Five"]
MIXED = ReadOptions(text=["title", "body"], image="photo", features=["*"])
# For each modality, the overrides that train on the file of `write_table` without a download.
OVERRIDES = {
    "features": [],
    "text": ["data.text=text"],
    "image": ["data.image=image", "encoder=cnn", "encoder.image_size=8"],
    "bag": ["data.bag=id"],
    "series": ["data.series=series", "encoder.channels=8"],
    "combined": [
        "data.text=[title,body]",
        "data.image=photo",
        "data.features=*",
        "image_encoder=cnn",
        "image_encoder.image_size=8",
    ],
}


def truth(rows, seed=0):
    return (np.random.default_rng(seed).random((rows, 3)) < [0.5, 0.4, 0.3]).astype(float)


def raw_inputs(kind, labels, seed=0):
    random = np.random.default_rng(seed + 100)
    if kind == "combined":
        return mixed_frame(labels, seed)
    if kind == "features":
        return np.hstack([3 * labels, np.zeros((len(labels), 2))]) + random.normal(size=(len(labels), 5))
    if kind == "bag":
        return [bag(row, random) for row in labels]
    if kind == "series":
        return [series(row, random) for row in labels]
    if kind == "text":
        words = ([*np.array(NAMES)[row > 0], *random.choice(FILLERS, random.integers(1, 9))] for row in labels)
        return [" ".join(random.permutation(row)) for row in words]
    return [Image.fromarray((150 * row + random.integers(0, 100, (12, 16, 3))).astype(np.uint8)) for row in labels]


def bag(row, random):
    """One instance for each label, in the labels' order, and then up to three of noise."""
    signs = np.vstack([4 * np.eye(3, 5)[row > 0], np.zeros((random.integers(1, 4), 5))])
    return (signs + 0.5 * random.normal(size=signs.shape)).round(3)


def series(row, random):
    """A channel for each label, which has a bump at steps 8 to 15 if the label holds. One value is missing."""
    values = 0.3 * random.normal(size=(3, random.integers(24, 32)))
    values[:, 8:16] += 2 * row[:, None]
    values[0, 20] = np.nan
    return values.round(3)


def mixed_frame(labels, seed=0):
    """Each label shows in one input only. "red" is a word in the title, but also a meaningless one in the body."""
    random, rows = np.random.default_rng(seed + 200), len(labels)

    def words(extra):
        return " ".join(random.permutation([*extra, *random.choice(FILLERS, 3)]))

    photos = [Image.fromarray((150 * row[1] + random.integers(0, 100, (12, 16, 3))).astype(np.uint8)) for row in labels]
    return pd.DataFrame(
        {
            "title": [words(["red"] * int(row[0])) for row in labels],
            "body": [words(["red"] * int(random.integers(2))) for _ in labels],
            "photo": pd.Series([None if row % 7 == 3 else photo for row, photo in enumerate(photos)], dtype=object),
            "cast": [", ".join([*random.choice(CAST, 2), *["Bo Blue"] * int(row[2])]) for row in labels],
            "year": random.integers(1990, 2000, rows),
        }
    )


def dataset(kind="features", rows=120, seed=0):
    labels = truth(rows, seed)
    inputs = as_inputs(raw_inputs(kind, labels, seed), options=MIXED if kind == "combined" else None)
    return Dataset(kind, np.arange(rows), inputs, Labels.from_matrix(NAMES, labels))


def write_table(path, kind="features", rows=120, seed=0):
    """A CSV file with the columns id, labels, and x0..., text, image, series or those of `mixed_frame`."""
    labels = truth(rows, seed)
    inputs = raw_inputs(kind, labels, seed)
    path.parent.mkdir(parents=True, exist_ok=True)
    if kind in ("features", "bag"):
        frame = pd.DataFrame(np.vstack(inputs)).add_prefix("x")
    elif kind == "series":
        frame = pd.DataFrame({kind: [json.dumps(own.tolist()).replace("NaN", "null") for own in inputs]})
    else:
        frame = inputs if kind == "combined" else pd.DataFrame({kind: pd.Series(inputs, dtype=object)})
    for column in {"image", "photo"} & set(frame):
        for row, image in frame[column].dropna().items():
            image.save(path.parent / f"{path.stem}{row}.png")
            frame.loc[row, column] = f"{path.stem}{row}.png"
    row_of_line = np.repeat(np.arange(rows), list(map(len, inputs)) if kind == "bag" else 1)
    frame.insert(0, "id", [f"{row:03}" for row in row_of_line])
    frame["labels"] = ["|".join(np.array(NAMES)[row > 0]) for row in labels[row_of_line]]
    frame.to_csv(path, index=False)
    return path


def write_tiny_bert(folder, more_words=()):
    import torch
    from transformers import BertConfig, BertModel, BertTokenizer

    words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *NAMES, *FILLERS, *more_words]
    BertTokenizer(vocab={word: index for index, word in enumerate(words)}).save_pretrained(folder)
    sizes = {"hidden_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 32}
    torch.manual_seed(0)
    BertModel(BertConfig(vocab_size=len(words), max_position_embeddings=30, **sizes)).save_pretrained(folder)
    return folder


def write_tiny_vision(folder, family="Dinov2"):
    """A random model of one of transformers' families for images of 16 px, saved as its makers publish it."""
    import torch
    import transformers

    sizes = {"hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 16}
    vision = sizes | {"image_size": 16, "patch_size": 4}
    configs = {"ResNet": {"embedding_size": 8, "hidden_sizes": [8, 16], "depths": [1, 1]}}
    text = sizes | {"vocab_size": 14, "eos_token_id": 3}
    configs |= {name: {"vision_config": vision, "text_config": text} for name in ("CLIP", "Siglip")}
    model = getattr(transformers, family + ("ForImageClassification" if family in ("ViT", "ResNet") else "Model"))
    torch.manual_seed(0)
    model(getattr(transformers, f"{family}Config")(**configs.get(family, vision))).save_pretrained(folder)
    processor = {
        "size": {"height": 16, "width": 16},
        "image_mean": [0.4, 0.5, 0.6],
        "image_std": [0.3] * 3,
        "resample": 2,
    }
    (Path(folder) / "preprocessor_config.json").write_text(json.dumps(processor))
    return folder


def write_tiny_wav2vec(folder):
    import torch
    from transformers import Wav2Vec2Config, Wav2Vec2FeatureExtractor, Wav2Vec2Model

    sizes = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 16}
    convolutions = {"conv_dim": [8, 8], "conv_stride": [10, 8], "conv_kernel": [10, 8], "num_conv_pos_embeddings": 16}
    torch.manual_seed(0)
    Wav2Vec2Model(Wav2Vec2Config(**sizes, **convolutions)).save_pretrained(folder)
    Wav2Vec2FeatureExtractor().save_pretrained(folder)
    return folder


def environment(**extra):
    found = os.environ | {"OMP_NUM_THREADS": "1", "HF_HUB_OFFLINE": "1", "PYTHONPATH": str(ROOT)} | extra
    return found | {"PYTHONPATH": os.pathsep.join([found["PYTHONPATH"], str(ROOT / "tests/startup")])}


def python(*arguments, cwd=None, **extra):
    """Run a fresh interpreter, offline, and return what it printed."""
    done = subprocess.run(
        [sys.executable, *map(str, arguments)],
        cwd=cwd,
        env=environment(**extra),
        capture_output=True,
        text=True,
        timeout=280,
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


def distributions(rows=120):
    features = np.random.default_rng(0).normal(size=(rows, 3))
    shares = np.exp(features) / np.exp(features).sum(axis=1, keepdims=True)
    return Dataset("shares", np.arange(rows), as_inputs(features), Labels.from_matrix(NAMES, shares))


def fit(train, val=None, *, start=None, workspace=None, **given):
    """Trains in memory. The settings go by their last names, as for `mlx.train`; `start` is a model to go on from."""
    of_options = {name: given.pop(name) for name in ("preset", "members", "extra_members", "seed") if name in given}
    parts = [name for name in given if name in ("head", "loss", "decision") or name.endswith("encoder")]
    options = Options({name: given.pop(name) for name in parts}, given, **of_options)
    return fitting.fit(options, Splits(train, val), start and WarmStart(start), workspace)
