"""The pretrained models that a preset chooses among, and about how long each takes on this machine."""

import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch

from mlx.base.distributed import process_count
from mlx.base.hardware import fastest_precision
from mlx.datasets import Bags, Inputs, Texts
from mlx.encoders.text.transformer import LEAST_SHARE_OF_LONG_TEXTS

SIZES = ("tiny", "small", "base")
_SAMPLED_ROWS = 500
_SENTENCES = "sentence-transformers/"
_FEWEST_ROWS_FOR_MODERNBERT = 10_000
_TOP_OF_TEXTS, _TOP_OF_IMAGES = 1 / 2, 1 / 12
_ENGLISH = frozenset("the of and to is that it you for this with was are be have not but they from my".split())  # noqa: SIM905
# The commonest words of German, French, Spanish, Italian, Portuguese and Dutch, for sets that mix them with English.
_NOT_ENGLISH = frozenset("und der das mit von les des une dans los las una que che della não uma het een".split())  # noqa: SIM905
_MOST_OTHER_SHARE = 0.01
_TOKENS_KEPT, _WINDOW_TOKENS, _WINDOW_STRIDE = 256, 128, 110
_LEAST_ENGLISH_SHARE = 0.06  # Of the words. English prose has about 0.2, and other languages under 0.02.
# Floating-point operations a second that a transformer reaches in training, on the low side.
_SPEED_OF_A_THREAD, _SPEED_OF_DEVICES = 4.5e10, {"cuda": 1e13, "mps": 1e12}


@dataclass(frozen=True)
class Backbone:
    """A choice of encoder, and the floating-point operations that it takes to encode one row.

    Attributes:
        top_share: The share of a training step's work that is left if only the top blocks train.
    """

    choice: dict[str, Any]
    operations: float
    top_share: float


@dataclass(frozen=True)
class Reading:
    """How much of each input the backbones read: so many windows or tokens of a text, and images of this side."""

    windows: int = 1
    tokens: int | None = None
    image_size: int | None = None


def _sample(inputs: Inputs) -> list[str]:
    return [inputs.excerpt(row) for row in np.unique(np.linspace(0, len(inputs) - 1, _SAMPLED_ROWS).astype(int))]


def is_english(texts: list[str]) -> bool:
    words = re.findall(r"[^\W\d]+", " ".join(texts).lower())
    is_latin = sum(map(str.isascii, words)) >= 0.9 * len(words)
    is_mixed = sum(word in _NOT_ENGLISH for word in words) > _MOST_OTHER_SHARE * len(words)
    return is_latin and not is_mixed and sum(word in _ENGLISH for word in words) >= _LEAST_ENGLISH_SHARE * len(words)


def _token_counts(inputs: Inputs) -> np.ndarray:
    """About how many tokens each text of a sample has."""
    return np.array([len(text.encode(errors="replace")) / 4 + 3 for text in _sample(inputs)])


def window_counts(inputs: Inputs) -> list[int]:
    """Return the values of `encoder.windows` worth having, largest first: just 1, unless many texts would be cut."""
    texts = [part for part in inputs.each_input().values() if part.kind == Texts.kind and Bags.kind not in inputs.kinds]
    long = [
        counts for counts in map(_token_counts, texts) if np.mean(counts > _TOKENS_KEPT) >= LEAST_SHARE_OF_LONG_TEXTS
    ]
    most = max((int(np.ceil(np.log2(counts.max() / _WINDOW_STRIDE))) for counts in long), default=0)
    return [2**power for power in range(min(most, 9), 1, -1)] + [1]


def _for_texts(inputs: list[Inputs], reading: Reading, to_fine_tune: bool) -> list[Backbone]:
    windows, length = reading.windows, reading.tokens
    texts = [[text[:2000] for text in _sample(part)] for part in inputs]
    kept, overlap = (
        (length or _TOKENS_KEPT, 1) if windows == 1 else (windows * _WINDOW_STRIDE, _WINDOW_TOKENS / _WINDOW_STRIDE)
    )
    tokens = overlap * sum(_token_counts(part).clip(max=kept).mean() for part in inputs)
    choice = {"_target_": "transformer", "windows": windows}
    choice |= {"max_length": length} if length else {}
    # With the number of weights that each token passes through.
    models = {f"{_SENTENCES}paraphrase-multilingual-MiniLM-L12-v2": 22e6}
    models[f"{_SENTENCES}paraphrase-multilingual-mpnet-base-v2"] = 85e6
    if is_english([text for sample in texts for text in sample]):
        # ModernBERT gives no sentence vectors as it is, so it needs many rows to learn from.
        is_modern = to_fine_tune and len(inputs[0]) >= _FEWEST_ROWS_FOR_MODERNBERT
        models = {f"{_SENTENCES}all-MiniLM-L6-v2": 11e6}
        models |= {"answerdotai/ModernBERT-base": 110e6} if is_modern else {f"{_SENTENCES}all-mpnet-base-v2": 85e6}
    small, base = (
        Backbone(choice | {"name": name}, 2 * weights * float(tokens), _TOP_OF_TEXTS)
        for name, weights in models.items()
    )
    return [small, small, base]


def _for_images(inputs: list[Inputs], reading: Reading, to_fine_tune: bool) -> list[Backbone]:
    sized, area = {"image_size": reading.image_size}, ((reading.image_size or 224) / 224) ** 2
    models = [("timm", "resnet18.a1_in1k", 3.7e9), ("hf_vision", "facebook/dinov2-small", 12e9)]
    models += [("hf_vision", "facebook/dinov2-base", 46e9)]
    return [
        Backbone({"_target_": target, "name": name, **sized}, len(inputs) * area * work, _TOP_OF_IMAGES)
        for target, name, work in models
    ]


_LADDERS: dict[str, Callable[[list[Inputs], Reading, bool], list[Backbone]]] = {
    "text": _for_texts,
    "image": _for_images,
}


def ladders(inputs: Inputs, reading: Reading | None = None, to_fine_tune: bool = False) -> dict[str, list[Backbone]]:
    """Return a backbone of each of `SIZES`, for each kind of input that has pretrained models."""
    found = {}
    for kind in (kind for kind in _LADDERS if kind in inputs.kinds):
        parts = [part for part in inputs.each_input().values() if part.kind == kind]
        a_row = len(parts[0]) / len(inputs)  # A bag has several.
        found[kind] = [
            replace(backbone, operations=a_row * backbone.operations)
            for backbone in _LADDERS[kind](parts, reading or Reading(), to_fine_tune)
        ]
    return found


def operations_per_second(device: torch.device) -> float:
    """Return a nominal speed. A measured one would vary, and the same command would then train other members."""
    of_cpu = _SPEED_OF_A_THREAD * torch.get_num_threads() ** 0.9 * (2 if fastest_precision(device) == "bf16" else 1)
    return _SPEED_OF_DEVICES.get(device.type, of_cpu) * process_count()
