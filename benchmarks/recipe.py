"""What each part of the fine-tuning recipe is worth on validation rows. No test row is scored.

Each variant changes one thing in a plain recipe. On a GPU, several runs go at once.
"""

import argparse
import logging
import multiprocessing
import time
from typing import Any

import numpy as np
from common import Figures, arguments, load, model_name, repeated, spread, table, train
from quality_for_time import MINILM, RESNET

from mlx.base.distributed import usable_cores
from mlx.datasets import Splits

AERIAL = ["flip", "crop", "rotate"]
# The data, the encoder, the epochs and the encoder's learning rate.
TASKS: dict[str, tuple[str, dict[str, Any], int, float]] = {
    "resnet": ("ucmerced", {"name": RESNET, "image_size": 128, "augment": AERIAL}, 6, 1e-3),
    "resnet_long": ("ucmerced", {"name": RESNET, "image_size": 128, "augment": AERIAL}, 15, 1e-3),
    "dinov2": ("ucmerced", {"name": "facebook/dinov2-small", "augment": AERIAL}, 8, 5e-5),
    "minilm": ("goemotions", {"name": MINILM}, 5, 1.5e-4),
}
# "rate" multiplies the encoder's learning rate, and "augment" adds to the task's own.
VARIANTS: dict[str, dict[str, Any]] = {
    "plain": {},
    "twice the encoder's rate": {"rate": 2},
    "head=instance": {"head": "instance"},
    "head first": {"trainer": {"head_first": 0.15}},
    "layer decay at twice the rate": {"rate": 2, "trainer": {"layer_decay": 0.8}},
    "EMA": {"trainer": {"averaging": 0.5}},
    "rising resolution": {"encoder": {"start_scale": 0.5}, "augment": []},
    **{name: {"augment": [name]} for name in ("colour", "randaugment", "mixup", "cutmix")},
}


def measured(options: argparse.Namespace, task: str, variant: str) -> dict[str, np.ndarray] | None:
    logging.getLogger("mlx").setLevel(logging.ERROR)
    (name, encoder, epochs, rate), change = TASKS[task], VARIANTS[variant]
    if "augment" in change and "augment" not in encoder:
        return None
    encoder = encoder | {"name": model_name(encoder["name"], options.root)} | change.get("encoder", {})
    encoder |= {"augment": AERIAL + change["augment"]} if "augment" in change else {}
    trainer = {"epochs": epochs, "patience": epochs, "batch_size": 32, "head_first": 0.0, "layer_decay": 1.0}
    trainer |= {"encoder_lr": rate * change.get("rate", 1), "device": options.device, "workers": 0}

    def run(seed: int) -> Figures:
        whole, started = load(name, options.root), time.perf_counter()
        data, head = Splits(whole.train[:4000], whole.val), change.get("head", "linear")
        fitted = train(data, seed, trainer | change.get("trainer", {}), encoder=encoder, head=head)
        return {"map": fitted.held_out.validation_metrics()[0]["map"], "seconds": time.perf_counter() - started}

    return repeated(options, f"recipe {task} {variant}", run)


if __name__ == "__main__":
    parsed = arguments(__doc__, TASKS)
    jobs = [(parsed, task, variant) for variant in VARIANTS for task in parsed.parts]
    with multiprocessing.get_context("spawn").Pool(1 if parsed.device == "cpu" else usable_cores()) as pool:
        results = iter(pool.starmap(measured, jobs, chunksize=1))
    cells = (spread(found["map"]) if found else "" for found in results)
    table("validation mAP", ["", *parsed.parts], ([name, *(next(cells) for _ in parsed.parts)] for name in VARIANTS))
