"""The speed of the same steps in mlx and in tuned loops; speed.py and gpu_check.py run these.

Every side is timed from its raw inputs (texts, image files) to its last training step, without loading the model.
Without --root the backbones are random and the inputs generated, so that neither a network nor data is needed.
"""

import argparse
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch
from common import load, model_name, ratio
from PIL import Image
from quality_for_time import MINILM
from tuned_loops import WholeDino, image_loop, text_trainer

from mlx.datasets import Dataset, Labels, Splits, as_inputs
from mlx.training.fit import fit
from mlx.training.options import Options
from mlx.training.workspace import TrainingListener, Workspace


def now() -> float:
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()
    return time.perf_counter()


class Stopwatch(TrainingListener):
    """Times a run from preparing its inputs on. `epochs` has each one's training seconds so far, and its mAP."""

    start = 0.0

    def __init__(self) -> None:
        self.epochs: list[tuple[float, float]] = []

    def working(self, what: str, done: int, total: int) -> None:
        self.start = self.start or now()

    def measured(self, step: int, figures: dict[str, float]) -> None:
        self.end = now()

    def validated(self, step: int, epoch: int, metrics: dict[str, float], is_best: bool) -> None:
        self.epochs.append((self.end - self.start, metrics["map"]))
        self.start += now() - self.end


def our_run(train: Dataset, val: Dataset, encoder: dict[str, Any], head: str = "linear", **trainer: Any) -> Stopwatch:
    watch = Stopwatch()
    fit(Options({"encoder": encoder, "head": head}, trainer), Splits(train, val), None, Workspace([watch]))
    return watch


def generated(inputs: list[Any], labels: int) -> Dataset:
    truth = np.random.default_rng(0).random((len(inputs), labels)) < 0.1
    return Dataset(
        "generated", np.arange(len(inputs)), as_inputs(inputs), Labels.from_matrix(list(map(str, range(labels))), truth)
    )


def cold_and_warm(
    work: str, ours: Callable[[], float], peer: str, theirs: Callable[[], float], rows: int, unit: str
) -> None:
    """Time each side twice, in turns. The first runs also pay for choosing and compiling kernels."""
    for state in ("cold", "warm"):
        ratio(f"{work}, {state}", rows / ours(), peer, rows / theirs(), unit)


def seconds_of(work: Callable[[], object]) -> float:
    started = now()
    work()
    return now() - started


def write_random_minilm(folder: str, rows: int) -> Dataset:
    """Write a model of MiniLM's shape, and return texts as long as those of GoEmotions."""
    import transformers

    words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *(f"w{i}" for i in range(30517))]
    sizes, random = {"hidden_size": 384, "num_hidden_layers": 6, "intermediate_size": 1536}, np.random.default_rng(0)
    transformers.BertModel(transformers.BertConfig(**sizes)).save_pretrained(folder)
    transformers.BertTokenizer(vocab={word: i for i, word in enumerate(words)}).save_pretrained(folder)
    lengths = random.integers(3, 32, rows)
    return generated([" ".join(words[i] for i in random.integers(5, 30000, length)) for length in lengths], 28)


def text(options: argparse.Namespace) -> None:
    rows, device = 4_800 if options.device == "cpu" else 8_000, options.device
    with tempfile.TemporaryDirectory() as folder:
        name = model_name(MINILM, options.root) if options.root else folder
        data = load("goemotions", options.root).train[:rows] if options.root else write_random_minilm(folder, rows)

        def ours() -> float:
            return our_run(data, data[:32], {"name": name}, epochs=1, batch_size=32, device=device).epochs[0][0]

        def theirs() -> float:
            return seconds_of(text_trainer(name, data, 1, device))

        cold_and_warm("fine-tuning all of MiniLM", ours, "the tuned `Trainer`", theirs, rows, "rows/s")


def write_photos(folder: str, count: int, size: tuple[int, int]) -> list[Path]:
    """JPEGs with detail at every scale, which take about as many bytes a pixel as photographs do."""
    random, paths = np.random.default_rng(0), [Path(folder, f"{row}.jpg") for row in range(count)]
    for path in paths[:16]:
        noises = (random.integers(256, size=(size[1] // k, size[0] // k, 3), dtype=np.uint8) for k in (64, 16, 4, 1))
        layers = [np.asarray(Image.fromarray(noise).resize(size)) for noise in noises]
        Image.fromarray(np.average(layers, 0, [10, 4, 2, 1]).astype(np.uint8)).save(path, quality=90)
    for row in range(16, count):
        paths[row].write_bytes(paths[row % 16].read_bytes() + b"%d" % row)
    return paths


def images(options: argparse.Namespace) -> None:
    """The same steps at the same size on both sides, on JPEGs of 512 x 384."""
    import timm

    device = options.device
    rows, size, batch_size = (320, 128, 32) if device == "cpu" else (6_400, 224, 128)
    with tempfile.TemporaryDirectory() as folder:
        data = generated(write_photos(folder, rows, (512, 384)), 17)
        encoder = {"name": "resnet18", "pretrained": False, "image_size": size, "start_scale": 1.0}

        def ours() -> float:
            return our_run(data, data[:32], encoder, epochs=3, batch_size=batch_size, device=device).epochs[-1][0]

        def theirs() -> float:
            model = timm.create_model("resnet18", num_classes=17)
            return seconds_of(lambda: list(image_loop(model, data, size, 3, batch_size, device)))

        work = f"3 epochs of ResNet-18 at {size} px"
        cold_and_warm(work, ours, "a tuned loop over timm", theirs, 3 * rows, "images/s")


def top_blocks(options: argparse.Namespace) -> None:
    """The default's first two stages, whole runs with their loading, beside as many epochs of the whole network."""
    import transformers

    device, epochs = options.device, 4
    rows, size, batch_size = (96, 154, 32) if device == "cpu" else (4_096, 224, 128)
    with tempfile.TemporaryDirectory() as folder:
        config = transformers.Dinov2Config(hidden_size=384, num_attention_heads=6, image_size=518)
        transformers.Dinov2Model(config).save_pretrained(folder)
        data = generated(write_photos(folder, rows, (512, 384)), 17)
        encoder = {"name": folder, "image_size": size, "train_blocks": 2}

        def ours() -> float:
            return seconds_of(lambda: our_run(data, data[:32], encoder, "instance", epochs=epochs, device=device))

        def theirs() -> float:
            return seconds_of(lambda: list(image_loop(WholeDino(folder, 17), data, size, epochs, batch_size, device)))

        work = f"{epochs} epochs of DINOv2-small's top blocks at {size} px"
        cold_and_warm(work, ours, "a tuned loop over all of it", theirs, epochs * rows, "images/s")
