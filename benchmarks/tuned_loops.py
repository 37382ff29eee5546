"""The tuned fine-tuning loops that people write today, as peers.

A peer uses bf16 only where the hardware has it, since emulating it would slow that peer down.
"""

import tempfile
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch
from PIL import Image

from mlx.base.distributed import usable_cores
from mlx.base.hardware import fastest_precision
from mlx.datasets import Dataset

Scorer = Callable[[Dataset], np.ndarray]


def has_bf16(device: str) -> bool:
    return fastest_precision(torch.device(device)) == "bf16"


def text_trainer(name: str, train: Dataset, epochs: int, device: str) -> Callable[[], Scorer]:
    """Load a model, and return what trains it with the transformers `Trainer`: in bf16, on rows grouped by length."""
    import transformers

    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    task = {"num_labels": len(train.truth.names), "problem_type": "multi_label_classification"}
    model = transformers.AutoModelForSequenceClassification.from_pretrained(name, use_kernels=False, **task)

    def examples(data: Dataset) -> list[dict[str, Any]]:
        ids = tokenizer(list(data.inputs.items), truncation=True, max_length=256)["input_ids"]
        return [{"input_ids": row, "labels": y.tolist()} for row, y in zip(ids, data.truth.dense(), strict=True)]

    def run() -> Scorer:
        # The rates and the output bias are those that mlx uses. With its own defaults, it ends far lower.
        model.classifier.bias.data = torch.from_numpy(train.truth.priors()).logit().float()
        groups = [{"params": model.base_model.parameters()}, {"params": model.classifier.parameters(), "lr": 2e-3}]
        with tempfile.TemporaryDirectory() as folder:
            arguments = transformers.TrainingArguments(
                folder,
                num_train_epochs=epochs,
                per_device_train_batch_size=32,
                per_device_eval_batch_size=64,
                warmup_steps=0.1,
                use_cpu=device == "cpu",
                bf16=has_bf16(device),
                train_sampling_strategy="group_by_length",
                save_strategy="no",
                disable_tqdm=True,
            )
            model.to(device)
            optimisers = (torch.optim.AdamW(groups, 1.5e-4, fused=True), None)
            trainer = transformers.Trainer(
                model, arguments, train_dataset=examples(train), processing_class=tokenizer, optimizers=optimisers
            )
            trainer.remove_callback(transformers.PrinterCallback)
            trainer.train()

        @torch.no_grad()
        def scores(data: Dataset) -> np.ndarray:
            texts, found = data.inputs.items, np.empty(data.truth.matrix.shape, np.float32)
            for rows in np.array_split(np.argsort(list(map(len, texts))), -(-len(texts) // 64)):
                batch = tokenizer(list(texts[rows]), truncation=True, max_length=256, padding=True, return_tensors="pt")
                found[rows] = model.eval()(**batch.to(device)).logits.float().cpu().numpy()
            return found

        return scores

    return run


class Files(torch.utils.data.Dataset):
    def __init__(self, data: Dataset, transform: Callable) -> None:
        self.paths, self.truth, self.transform = data.inputs.items, torch.from_numpy(data.truth.dense()), transform

    def __len__(self) -> int:
        return len(self.paths)

    def __getitem__(self, row: int) -> tuple[torch.Tensor, torch.Tensor]:
        return self.transform(Image.open(self.paths[row]).convert("RGB")), self.truth[row]


class WholeDino(torch.nn.Module):
    """DINOv2 under the classifier of transformers, which sees the class token and the mean patch."""

    def __init__(self, name: str, labels: int) -> None:
        import transformers

        super().__init__()
        load = transformers.AutoModelForImageClassification.from_pretrained
        self.model = load(name, num_labels=labels, use_kernels=False)

    def forward(self, pixels: torch.Tensor) -> torch.Tensor:
        return self.model(pixels).logits

    def groups(self) -> list[dict[str, Any]]:
        parts = {self.model.base_model: 5e-5, self.model.classifier: 2e-3}
        return [{"params": part.parameters(), "lr": rate} for part, rate in parts.items()]


def image_loop(
    model: torch.nn.Module, train: Dataset, size: int, epochs: int, batch_size: int, device: str
) -> Iterator[Scorer]:
    """Train with bf16, channels last, fused AdamW, one cycle and workers, and yield after each epoch."""
    from torchvision import transforms as T

    finishing = [T.ToTensor(), T.Normalize([0.485, 0.456, 0.406], [0.229, 0.224, 0.225])]
    turns = T.RandomApply([lambda image: image.transpose(Image.Transpose.TRANSPOSE)])
    augment = [T.RandomResizedCrop(size, (0.72, 1)), T.RandomHorizontalFlip(), T.RandomVerticalFlip(), turns]
    workers = 0 if device == "cpu" else min(8, usable_cores() - 1)  # On a CPU they would take the model's cores.
    options = {"num_workers": workers, "persistent_workers": workers > 0, "pin_memory": device != "cpu"}
    loader = torch.utils.data.DataLoader(Files(train, T.Compose(augment + finishing)), batch_size, True, **options)
    model.to(device, memory_format=torch.channels_last)
    groups = model.groups() if isinstance(model, WholeDino) else model.parameters()
    optimiser = torch.optim.AdamW(groups, 2e-3, weight_decay=0.05, fused=True)
    rates = [group["lr"] for group in optimiser.param_groups]
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, rates, epochs * len(loader))

    def logits(pixels: torch.Tensor) -> torch.Tensor:
        with torch.autocast(device, torch.bfloat16, enabled=has_bf16(device)):
            return model(pixels.to(device, memory_format=torch.channels_last, non_blocking=True)).float()

    @torch.no_grad()
    def scores(data: Dataset) -> np.ndarray:
        model.eval()
        batches = torch.utils.data.DataLoader(Files(data, T.Compose([T.Resize((size, size)), *finishing])), 64)
        return torch.cat([logits(pixels) for pixels, _ in batches]).cpu().numpy()

    for _ in range(epochs):
        model.train()
        for pixels, y in loader:
            optimiser.zero_grad()
            truth = y.to(device, non_blocking=True)
            torch.nn.functional.binary_cross_entropy_with_logits(logits(pixels), truth).backward()
            optimiser.step()
            schedule.step()
        yield scores
