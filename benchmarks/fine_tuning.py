"""Fine-tuning beside the tuned loops that people write today; speed.py and gpu_check.py run these.

Every side is timed from its raw inputs (texts, image files) to its last training step, without loading the model.
A peer uses bf16 only where the hardware has it, since emulating it would slow that peer down. Without --root the
backbones are random and the inputs generated, so that neither a network nor data is needed.
"""

import argparse
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch
from common import load, model_name, ratio
from PIL import Image

from mlx.base.distributed import usable_cores
from mlx.base.hardware import fastest_precision
from mlx.datasets import Dataset, Labels, Splits, as_inputs
from mlx.metrics import mean_average_precision
from mlx.training.fit import fit
from mlx.training.options import Options
from mlx.training.workspace import TrainingListener, Workspace

MINILM, RESNET = "sentence-transformers/all-MiniLM-L6-v2", "timm/resnet18.a1_in1k"
GOAL, EPOCHS_TRIED = 0.95, (4, 6, 8, 12, 16, 24)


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
        self.end, self.waiting = now(), figures["throughput/share_waiting_for_data"]

    def validated(self, step: int, epoch: int, metrics: dict[str, float], is_best: bool) -> None:
        self.epochs.append((self.end - self.start, metrics["map"]))
        self.start += now() - self.end


def our_run(train: Dataset, val: Dataset, encoder: dict[str, Any], head: str = "linear", **trainer: Any) -> Stopwatch:
    watch = Stopwatch()
    fit(Options({"encoder": encoder, "head": head}, trainer), Splits(train, val), None, Workspace([watch]))
    return watch


def has_bf16(device: str) -> bool:
    return fastest_precision(torch.device(device)) == "bf16"


def generated(inputs: list[Any], labels: int) -> Dataset:
    truth = np.random.default_rng(0).random((len(inputs), labels)) < 0.1
    return Dataset(
        "generated", np.arange(len(inputs)), as_inputs(inputs), Labels.from_matrix(list(map(str, range(labels))), truth)
    )


def best_of_two(*sides: Callable[[], float]) -> list[float]:
    """The least seconds of each side, taken in turns, so that neither alone pays for warming up or for a busy host."""
    return np.min([[side() for side in sides] for _ in range(2)], axis=0).tolist()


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
    import transformers

    rows, device = 4_800 if options.device == "cpu" else 16_000, options.device
    with tempfile.TemporaryDirectory() as folder:
        name = model_name(MINILM, options.root) if options.root else folder
        data = load("goemotions", options.root).train[:rows] if options.root else write_random_minilm(folder, rows)

        def trainer_seconds() -> float:
            tokenizer = transformers.AutoTokenizer.from_pretrained(name)
            task = {"num_labels": len(data.truth.names), "problem_type": "multi_label_classification"}
            model = transformers.AutoModelForSequenceClassification.from_pretrained(name, use_kernels=False, **task)
            arguments = transformers.TrainingArguments(
                f"{folder}/out",
                num_train_epochs=1,
                per_device_train_batch_size=32,
                use_cpu=device == "cpu",
                bf16=has_bf16(device),
                train_sampling_strategy="group_by_length",
                save_strategy="no",
                disable_tqdm=True,
            )
            started = now()
            ids = tokenizer(list(data.inputs.items), truncation=True, max_length=256)["input_ids"]
            examples = [
                {"input_ids": row, "labels": y.tolist()} for row, y in zip(ids, data.truth.dense(), strict=True)
            ]
            trainer = transformers.Trainer(model, arguments, train_dataset=examples, processing_class=tokenizer)
            trainer.remove_callback(transformers.PrinterCallback)
            trainer.train()
            return now() - started

        def our_seconds() -> float:
            return our_run(
                data, data[:32], {"name": name}, epochs=1, batch_size=32, head_first=0, device=device
            ).epochs[0][0]

        ours, theirs = best_of_two(our_seconds, trainer_seconds)
    ratio("fine-tuning MiniLM", rows / ours, "the tuned `Trainer`", rows / theirs, "rows/s")


class Files(torch.utils.data.Dataset):
    def __init__(self, data: Dataset, transform: Callable) -> None:
        self.paths, self.truth, self.transform = data.inputs.items, torch.from_numpy(data.truth.dense()), transform

    def __len__(self) -> int:
        return len(self.paths)

    def __getitem__(self, row: int) -> tuple[torch.Tensor, torch.Tensor]:
        return self.transform(Image.open(self.paths[row]).convert("RGB")), self.truth[row]


def timm_loop(
    model: torch.nn.Module, train: Dataset, val: Dataset, size: int, epochs: int, batch_size: int, device: str
) -> Iterator[tuple[float, float]]:
    """A tuned loop: bf16, channels last, fused AdamW, one cycle, workers. Yields what `Stopwatch.epochs` has."""
    from torchvision import transforms as T

    finishing = [T.ToTensor(), T.Normalize([0.485, 0.456, 0.406], [0.229, 0.224, 0.225])]
    turns = T.RandomApply([lambda image: image.transpose(Image.Transpose.TRANSPOSE)])
    augment = [T.RandomResizedCrop(size, (0.72, 1)), T.RandomHorizontalFlip(), T.RandomVerticalFlip(), turns]
    workers = 0 if device == "cpu" else min(8, usable_cores() - 1)  # On a CPU they would take the model's cores.
    options = {"num_workers": workers, "persistent_workers": workers > 0, "pin_memory": device != "cpu"}
    loader = torch.utils.data.DataLoader(Files(train, T.Compose(augment + finishing)), batch_size, True, **options)
    held_out = torch.utils.data.DataLoader(Files(val, T.Compose([T.Resize((size, size)), *finishing])), 64)
    model.to(device, memory_format=torch.channels_last)
    optimiser = torch.optim.AdamW(model.parameters(), 2e-3, weight_decay=0.05, fused=True)
    schedule, seconds = torch.optim.lr_scheduler.OneCycleLR(optimiser, 2e-3, epochs * len(loader)), 0.0

    def logits(pixels: torch.Tensor) -> torch.Tensor:
        with torch.autocast(device, torch.bfloat16, enabled=has_bf16(device)):
            return model(pixels.to(device, memory_format=torch.channels_last, non_blocking=True)).float()

    for _ in range(epochs):
        started = now()
        model.train()
        for pixels, y in loader:
            optimiser.zero_grad()
            torch.nn.functional.binary_cross_entropy_with_logits(
                logits(pixels), y.to(device, non_blocking=True)
            ).backward()
            optimiser.step()
            schedule.step()
        seconds += now() - started
        model.eval()
        with torch.no_grad():
            yield seconds, mean_average_precision(val.truth.dense(), torch.cat([logits(own) for own, _ in held_out]))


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
    rows, size, batch_size = (320, 128, 32) if device == "cpu" else (12_800, 224, 128)
    with tempfile.TemporaryDirectory() as folder:
        data = generated(write_photos(folder, rows, (512, 384)), 17)
        encoder = {"name": "resnet18", "pretrained": False, "image_size": size, "start_scale": 1.0}
        watches: list[Stopwatch] = []

        def our_seconds() -> float:
            watches.append(
                our_run(data, data[:32], encoder, epochs=3, batch_size=batch_size, head_first=0, device=device)
            )
            return watches[-1].epochs[-1][0]

        def loop_seconds() -> float:
            model = timm.create_model("resnet18", num_classes=17)
            return max(timm_loop(model, data, data[:32], size, 3, batch_size, device))[0]

        ours, theirs = best_of_two(our_seconds, loop_seconds)
    work = f"3 epochs of ResNet-18 at {size} px, waiting {watches[-1].waiting:.0%} for data"
    ratio(work, 3 * rows / ours, "a tuned loop over timm", 3 * rows / theirs, "images/s")


def time_to_accuracy(options: argparse.Namespace) -> None:
    """Each side trains for ever more epochs, until a run reaches the goal on UC Merced's validation rows."""
    import timm

    if not options.root:
        return print("time_to_accuracy needs --root")
    data, name, device = load("ucmerced", options.root), model_name(RESNET, options.root), options.device
    encoder = {"name": name, "image_size": 128, "augment": ["flip", "crop", "rotate"], "start_scale": 0.625}

    def ours(epochs: int) -> list[tuple[float, float]]:
        return our_run(data.train, data.val, encoder, "instance", epochs=epochs, encoder_lr=2e-3, device=device).epochs

    def theirs(epochs: int) -> list[tuple[float, float]]:
        torch.manual_seed(0)
        model = timm.create_model(f"{'local-dir' if Path(name).is_dir() else 'hf-hub'}:{name}", True, num_classes=17)
        return list(timm_loop(model, data.train, data.val, 128, epochs, 32, device))

    def seconds(run: Callable[[int], list[tuple[float, float]]]) -> float:
        for epochs in EPOCHS_TRIED:
            found = run(epochs)
            print(
                f"  {run.__name__}, {epochs} epochs: {found[-1][0]:.1f} s, mAP {max(own for _, own in found):.4f}",
                flush=True,
            )
            if reached := [taken for taken, precision in found if precision >= GOAL]:
                return reached[0]
        return float("nan")

    return ratio(f"ResNet-18 to mAP {GOAL} on UC Merced", seconds(ours), "a tuned loop over timm", seconds(theirs))
