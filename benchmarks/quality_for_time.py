"""The mAP that fine-tuning reaches for its CPU-seconds, beside tuned loops. It draws them in quality_for_time.png.

A peer's time is that of its training steps alone. mlx's is all of `fit`: loading the backbone, encoding, training,
validating and calibrating. Run it with OMP_NUM_THREADS=1, since idle threads spin.
"""

import argparse
import time
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from common import Figures, arguments, load, model_name, read, repeated, short, table, train
from tuned_loops import Scorer, WholeDino, image_loop, text_trainer

from mlx.datasets import Splits
from mlx.evaluation import evaluate, score
from mlx.metrics import mean_average_precision

MINILM, RESNET, DINO = "sentence-transformers/all-MiniLM-L6-v2", "timm/resnet18.a1_in1k", "facebook/dinov2-small"
Runs = dict[str, dict[str, Callable[[int], Figures]]]  # By the line that they lie on, and then by their own name.


def ours(splits: Splits, trainer: dict[str, Any] | None = None, **choices: Any) -> Callable[[int], Figures]:
    def run(seed: int) -> Figures:
        started = time.process_time()
        fitted = train(splits, seed, trainer, **choices)
        seconds, test = time.process_time() - started, evaluate(fitted.model, score(fitted.model, splits.test))
        precision, recall = (np.nan_to_num(test.by_label[name]).mean() for name in ("precision", "recall"))
        return {
            "seconds": seconds,
            "val": fitted.held_out.validation_metrics()[0]["map"],
            "test": test.metrics["map"],
            "macro_f1": test.metrics["macro_f1_all_labels"],
            "f1_of_means": 2 * precision * recall / (precision + recall),
        }

    return run


def of_peer(splits: Splits, run: Callable[[], Scorer]) -> Figures:
    started = time.process_time()
    scores = run()
    seconds, parts = time.process_time() - started, {"val": splits.val, "test": splits.test}
    maps = {name: mean_average_precision(data.truth.dense(), scores(data)) for name, data in parts.items()}
    return {"seconds": seconds, **maps}


def ucmerced(options: argparse.Namespace) -> Runs:
    import timm

    splits, resnet = load("ucmerced", options.root), model_name(RESNET, options.root)

    def loop(build: Callable[[], torch.nn.Module], size: int, epochs: int) -> Callable[[int], Figures]:
        def run(seed: int) -> Figures:
            torch.manual_seed(seed)
            model = build()
            return of_peer(splits, lambda: list(image_loop(model, splits.train, size, epochs, 32, options.device))[-1])

        return run

    def new_resnet() -> torch.nn.Module:
        return timm.create_model(f"{'hf-hub' if resnet == RESNET else 'local-dir'}:{resnet}", True, num_classes=17)

    def new_dino() -> torch.nn.Module:
        return WholeDino(model_name(DINO, options.root), 17)

    return {
        "a loop over ResNet-18, 128 px": {f"{n} epochs": loop(new_resnet, 128, n) for n in (4, 6, 8)},
        "a loop over all of DINOv2-small, 224 px": {"2 epochs": loop(new_dino, 224, 2)},
        "mlx": {
            "frozen, 112 px": ours(splits, encoder={"frozen": True, "image_size": 112}),
            "default": ours(splits),
        },
    }


def corel5k_photos(options: argparse.Namespace) -> Runs:
    files = {split: f"corel5k-photos/{split}.csv" for split in ("train", "test")}
    splits = read(options.root, **files, image="file", labels="tags")
    resnet = {"name": model_name(RESNET, options.root), "augment": ["flip", "crop"]}
    return {
        "all of ResNet-18, 224 px": {"encoder=timm": ours(splits, encoder=resnet)},
        "mlx": {"default": ours(splits), "preset=best": ours(splits, preset="best")},
    }


def goemotions(options: argparse.Namespace) -> Runs:
    splits = load("goemotions", options.root)

    def trainer(seed: int) -> Figures:
        torch.manual_seed(seed)
        return of_peer(splits, text_trainer(model_name(MINILM, options.root), splits.train, 2, options.device))

    return {
        "the Trainer over MiniLM": {"2 epochs": trainer},
        "mlx": {
            "encoder=transformer": ours(splits, encoder="transformer"),
            "preset=best, 15 minutes": ours(splits, {"minutes": 15}, preset="best"),
        },
    }


def five_heads(options: argparse.Namespace) -> Runs:
    splits, others = load("ucmerced", options.root), ["per_label", "cocoa", "glocal", "seq2seq"]
    members = {"one head": ["neural"], "five heads": ["neural", *others]}
    return {"mlx": {name: ours(splits, head="linear", members=chosen) for name, chosen in members.items()}}


PARTS = {part.__name__: part for part in (ucmerced, corel5k_photos, goemotions, five_heads)}
COLUMNS = {"val": "val mAP", "test": "test mAP", "macro_f1": "macro-F1", "f1_of_means": "F1 of the means"}

if __name__ == "__main__":
    from matplotlib.figure import Figure

    options = arguments(__doc__, PARTS)
    figure = Figure((5 * len(options.parts), 4), layout="constrained")
    for part, axes in zip(options.parts, figure.subplots(1, len(options.parts), squeeze=False)[0], strict=True):
        rows = []
        for line, runs in PARTS[part](options).items():
            found = {name: repeated(options, f"{part} {line} {name}", run) for name, run in runs.items()}
            means = {name: {key: values.mean() for key, values in each.items()} for name, each in found.items()}
            axes.plot(
                *zip(*sorted((run["seconds"], run["test"]) for run in means.values()), strict=True), "o-", label=line
            )
            for name, run in means.items():
                axes.annotate(
                    name, (run["seconds"], run["test"]), (0, 5), textcoords="offset points", size=7, ha="center"
                )
                rows.append(
                    [line, name, f"{run['seconds']:.0f}", *(short(run[key]) if key in run else "" for key in COLUMNS)]
                )
        table(part, ["", "", "CPU-seconds", *COLUMNS.values()], rows)
        axes.set(title=part, xlabel="CPU-seconds", ylabel="test mAP", xscale="log")
        axes.margins(0.15)
        axes.legend(fontsize=8, loc="upper center", bbox_to_anchor=(0.5, -0.18))
    figure.savefig(options.results / "quality_for_time.png", dpi=110)
