"""The image pipeline: how soon a large set starts training, and how many images it delivers for each CPU-second."""

import argparse
import io
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterable
from pathlib import Path

import numpy as np
import torch
from common import ROOT, arguments, ratio, table
from fine_tuning import generated, write_photos
from PIL import Image
from tuned_loops import Files

from mlx.base.components import Component
from mlx.base.settings import Settings
from mlx.encoders.frozen import EncodingCache
from mlx.members.folds import Folds
from mlx.members.neural.batches import LoadedBatches
from mlx.members.settings import resolved

UNTIL_THE_FIRST_STEP = """import os, re, sys
from mlx.cli import main
from mlx.display import progress
def stop(*_):
    print(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1], flush=True)
    os._exit(0)
progress.Display.stepped = stop
main("train", sys.argv[1:])"""


def start_up(options: argparse.Namespace) -> None:
    """`mlx train` with the default ResNet-18, from the command's start to the end of its first step."""
    random, lines, found = np.random.default_rng(0), ["image,labels"], []
    Image.fromarray(random.integers(256, size=(32, 32, 3), dtype=np.uint8)).save(content := io.BytesIO(), "JPEG")
    with tempfile.TemporaryDirectory() as folder:
        for rows in (5_000, 50_000, 1_000_000):
            for row in range(len(lines) - 1, rows):
                if not row % 1000:
                    Path(folder, str(row // 1000)).mkdir()
                name, labels = f"{row // 1000}/{row}.jpg", set(random.integers(20, size=3).tolist())
                Path(folder, name).write_bytes(content.getvalue() + b"%d" % row)  # No two files are the same.
                lines.append(f"{name},{'|'.join(f'label{label}' for label in labels)}")
            Path(folder, "train.csv").write_text("\n".join(lines))
            overrides = [f"data.train={folder}/train.csv", "data.image=image", "encoder.pretrained=false"]
            command = [sys.executable, "-c", UNTIL_THE_FIRST_STEP, *overrides, f"trainer.device={options.device}"]
            started = time.perf_counter()
            printed = subprocess.check_output([*command, f"out={folder}/run{rows}"], cwd=ROOT)
            found.append((rows, time.perf_counter() - started, int(printed.split()[-1]) * 1024 / 1e9))
    table(
        "to the end of the first step",
        ["images", "time", "peak memory", "time, over the first's", "memory, over the first's"],
        (
            [f"{n:,}", f"{t:.1f} s", f"{m:.2f} GB", f"{t / found[0][1]:.2f}", f"{m / found[0][2]:.2f}"]
            for n, t, m in found
        ),
    )


def decoding(options: argparse.Namespace) -> None:
    """JPEGs of 1280 x 960 to training batches of 224 px. Both sides deliver bytes, and normalise on the device."""
    import timm

    rows, cpu = 640, torch.device("cpu")
    torch.set_num_threads(1)

    def rate(batches: Iterable[object]) -> float:
        started = time.process_time()
        for _ in batches:
            pass
        return rows / (time.process_time() - started)

    with tempfile.TemporaryDirectory() as folder:
        data = generated(write_photos(folder, rows, (1280, 960)), 17)
        encoder = Component.of("encoder", {"_target_": "timm", "pretrained": False}).build().fit(data.inputs)
        folds = Folds(1, np.full(rows, -1), encoder.prepare_for_training(data.inputs, EncodingCache(cpu)), data.truth)
        source = LoadedBatches(folds, 0, resolved(Settings(folds=1), encoder.recipe(rows), cpu), 0, cpu)
        first, cached = (rate(source.epoch(epoch)) for epoch in range(2))
        theirs = {}
        for name, jitter in [("timm's loader", 0.4), ("the same without colour jitter", None)]:
            transform = timm.data.create_transform(224, is_training=True, color_jitter=jitter, use_prefetcher=True)
            theirs[name] = rate(torch.utils.data.DataLoader(Files(data, transform), 32, shuffle=True))
    for name, their_rate in theirs.items():
        ratio("loading large JPEGs, first epoch", first, name, their_rate, "a CPU-second")
    ratio("loading large JPEGs, once cached", cached, "timm's loader", theirs["timm's loader"], "a CPU-second")


PARTS = {part.__name__: part for part in (start_up, decoding)}

if __name__ == "__main__":
    parsed = arguments(__doc__, PARTS)
    for part in parsed.parts:
        PARTS[part](parsed)
