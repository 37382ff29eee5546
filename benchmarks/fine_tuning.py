"""Fine-tuning throughput beside the loops that people write today; speed.py runs these.

Every side is timed from its raw inputs (texts, image files) to its last training step, without loading the model.
A tuned peer uses bf16 only where the hardware has it, since emulating it would slow that peer down.
"""

import argparse
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np
import torch
from common import load
from PIL import Image

from mlx.architecture import Architecture
from mlx.datasets import Dataset, Labels, as_inputs
from mlx.hardware import fastest_precision
from mlx.training import Monitor, Settings, fit

MINILM = "sentence-transformers/all-MiniLM-L6-v2"


def now() -> float:
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()
    return time.perf_counter()


class Stopwatch(Monitor):
    start = 0.0

    def working(self, what: str, done: int, total: int) -> None:
        self.start = self.start or now()

    def measured(self, step: int, figures: dict[str, float]) -> None:
        self.end = now()


def our_rate(data: Dataset, encoder: dict[str, Any], epochs: int, device: str) -> float:
    watch, settings = Stopwatch(), Settings(epochs=epochs, batch_size=32, device=device)
    fit(data, data[:32], Architecture.choose(data.inputs.kind, encoder), settings, monitor=watch)
    return epochs * len(data) / (watch.end - watch.start)


def has_bf16(device: str) -> bool:
    return fastest_precision(torch.device(device)) == "bf16"


def generated(inputs: list[Any], labels: int) -> Dataset:
    truth = np.random.default_rng(0).random((len(inputs), labels)) < 0.1
    return Dataset(
        "generated", np.arange(len(inputs)), as_inputs(inputs), Labels.from_matrix(list(map(str, range(labels))), truth)
    )


def compare(work: str, ours: float, theirs: dict[str, float]) -> None:
    print(
        f"{work}: mlx {ours:.0f} rows/s; "
        + "; ".join(f"{name} {rate:.0f}: {ours / rate:.2f}x" for name, rate in theirs.items()),
        flush=True,
    )


def text(options: argparse.Namespace) -> None:
    import transformers

    rows = 1920 if options.device == "cpu" else 32_000
    with tempfile.TemporaryDirectory() as folder:
        if options.root:
            name, data = MINILM, load("goemotions", options.root).train[:rows]
        else:  # MiniLM's shape, and texts as long as those of GoEmotions.
            words, random = (
                ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *(f"w{i}" for i in range(30517))],
                np.random.default_rng(0),
            )
            sizes = {"hidden_size": 384, "num_hidden_layers": 6, "intermediate_size": 1536}
            transformers.BertModel(transformers.BertConfig(**sizes)).save_pretrained(folder)
            transformers.BertTokenizer(vocab={word: i for i, word in enumerate(words)}).save_pretrained(folder)
            name, data = (
                folder,
                generated(
                    [
                        " ".join(words[i] for i in random.integers(5, 30000, random.integers(3, 32)))
                        for _ in range(rows)
                    ],
                    28,
                ),
            )

        def trainer_rate(**settings: Any) -> float:
            tokenizer = transformers.AutoTokenizer.from_pretrained(name)
            task = {"num_labels": len(data.truth.names), "problem_type": "multi_label_classification"}
            model = transformers.AutoModelForSequenceClassification.from_pretrained(name, **task)
            common = {"num_train_epochs": 1, "per_device_train_batch_size": 32, "use_cpu": options.device == "cpu"}
            arguments = transformers.TrainingArguments(
                f"{folder}/out", save_strategy="no", disable_tqdm=True, **common, **settings
            )
            started = now()
            ids = tokenizer(list(data.inputs.items), truncation=True, max_length=256)["input_ids"]
            examples = [
                {"input_ids": row, "labels": y.tolist()} for row, y in zip(ids, data.truth.dense(), strict=True)
            ]
            trainer = transformers.Trainer(model, arguments, train_dataset=examples, processing_class=tokenizer)
            trainer.remove_callback(transformers.PrinterCallback)
            trainer.train()
            return rows / (now() - started)

        ours = our_rate(data, {"name": name}, 1, options.device)
        tuned = trainer_rate(bf16=has_bf16(options.device), train_sampling_strategy="group_by_length")
        work = f"MiniLM in {fastest_precision(torch.device(options.device))}"
        compare(work, ours, {"Trainer's defaults": trainer_rate(), "in that precision with length grouping": tuned})


def images(options: argparse.Namespace) -> None:
    import timm
    from torchvision import transforms

    rows, epochs, device = (480, 3, "cpu") if options.device == "cpu" else (1285, 8, options.device)
    with tempfile.TemporaryDirectory() as folder:
        if options.root:
            data = load("ucmerced", options.root).train[:rows]
        else:
            paths, random = [Path(folder, f"{row}.jpg") for row in range(rows)], np.random.default_rng(0)
            for path in paths:
                Image.fromarray(random.integers(0, 255, (32, 32, 3), np.uint8)).resize((256, 256)).save(path)
            data = generated(paths, 17)
        truth = torch.from_numpy(data.truth.dense())
        transform = transforms.Compose(
            [
                transforms.RandomResizedCrop(128, (0.72, 1)),
                transforms.RandomHorizontalFlip(),
                transforms.ToTensor(),
                transforms.Normalize(0.45, 0.225),
            ]
        )

        class Files(torch.utils.data.Dataset):
            def __len__(self) -> int:
                return rows

            def __getitem__(self, row: int) -> tuple[torch.Tensor, torch.Tensor]:
                return transform(Image.open(data.inputs.items[row]).convert("RGB")), truth[row]

        def loop_rate(tuned: bool) -> float:
            layout = torch.channels_last if tuned else torch.contiguous_format
            model = timm.create_model("resnet18", num_classes=17).to(device, memory_format=layout)
            optimiser = torch.optim.AdamW(model.parameters(), 1e-3)
            workers = 0 if device == "cpu" else 4  # On a CPU they would only take cores from the model.
            loader = torch.utils.data.DataLoader(
                Files(), 32, shuffle=True, num_workers=workers, persistent_workers=workers > 0
            )
            started = now()
            for _ in range(epochs):
                for pixels, y in loader:
                    with torch.autocast(device, torch.bfloat16, enabled=tuned and has_bf16(device)):
                        loss = torch.nn.functional.binary_cross_entropy_with_logits(
                            model(pixels.to(device, memory_format=layout)), y.to(device)
                        )
                    optimiser.zero_grad()
                    loss.backward()
                    optimiser.step()
            return epochs * rows / (now() - started)

        ours = our_rate(data, {"name": "resnet18", "pretrained": False, "image_size": 128}, epochs, device)
        work = f"ResNet-18 in {fastest_precision(torch.device(device))}"
        compare(
            work, ours, {"a plain fp32 loop": loop_rate(False), "in that precision with channels-last": loop_rate(True)}
        )
