"""What a sentence-transformers model states about its own use: its pooling, normalisation and prompts."""

import logging
import re
from dataclasses import dataclass
from pathlib import PurePosixPath
from typing import Self

import torch
from torch import Tensor
from torch.nn import functional as F

from mlx.base.errors import listing, require
from mlx.base.hub import read_json

log = logging.getLogger(__name__)

_POOLINGS = {"cls": "first", "mean": "mean", "max": "max", "lasttoken": "last", "weightedmean": "weighted"}
_OLDER_POOLING_KEYS = {
    "cls_token": "cls",
    "mean_tokens": "mean",
    "max_tokens": "max",
    "weightedmean_tokens": "weightedmean",
}
_PROMPT_NAMES = ("classification", "multilabelclassification")


@dataclass(frozen=True)
class Embedding:
    """How a text becomes one vector.

    Attributes:
        pooling: "mean", "first", "last", "max", or a mean that is "weighted" by position.
        length: The vector is normalised to this length; None leaves it as it is.
        prompt: Goes before every text.
        unpooled: How many tokens at the start, which are the prompt's, are left out of the pooling.
        lowers_case: Texts are made lower-case before they are tokenised.
    """

    pooling: str
    length: float | None = None
    prompt: str = ""
    unpooled: int = 0
    lowers_case: bool = False

    def pooled(self, tokens: Tensor, mask: Tensor) -> Tensor:
        """[batch, length, width], padded at the end as [batch, length] `mask` says -> [batch, width]."""
        places, sizes = torch.arange(mask.shape[1], device=mask.device), mask.sum(dim=1, keepdim=True)
        if self.unpooled:
            mask = mask & (places >= (sizes - 1).clamp(max=self.unpooled))
        if self.pooling == "first":
            vector = tokens[:, 0]
        elif self.pooling == "max":
            vector = tokens.masked_fill(~mask[..., None], -torch.inf).amax(dim=1)
        else:
            weights = {"mean": mask, "last": places == sizes - 1, "weighted": mask * (places + 1)}[self.pooling]
            vector = (tokens.float() * weights[..., None]).sum(dim=1) / weights.sum(dim=1, keepdim=True)
        return self.length * F.normalize(vector.float()) if self.length else vector


@dataclass(frozen=True)
class SentenceConfig:
    """What the files of a sentence-transformers model say. Other models state nothing."""

    pooling: str | None = None
    normalises: bool = False
    prompt: str = ""
    pools_prompt: bool = True
    length: int | None = None
    lowers_case: bool = False

    @classmethod
    def of(cls, name: str) -> Self:
        modules = {item["type"].rpartition(".")[2]: item["path"] for item in read_json(name, "modules.json") or []}
        if "Pooling" not in modules:
            return cls(prompt=_unstated_prompt(name))
        if others := modules.keys() - {"Transformer", "Pooling", "Normalize"}:
            log.info(f"{name}: the head takes the place of its modules after the pooling: {listing(sorted(others))}")
        config = read_json(name, f"{modules['Pooling']}/config.json") or {}
        keys = [key.removeprefix("pooling_mode_") for key, value in config.items() if value is True and "_mode_" in key]
        modes = config.get("pooling_mode") or [_OLDER_POOLING_KEYS.get(key, key) for key in keys] or "mean"
        mode = modes if isinstance(modes, str) else "+".join(modes)
        general = read_json(name, "config_sentence_transformers.json") or {}
        prompts = {key.lower(): prompt for key, prompt in (general.get("prompts") or {}).items()}
        wanted = [*_PROMPT_NAMES, (general.get("default_prompt_name") or "").lower()]
        tokenising = (
            read_json(name, str(PurePosixPath(modules.get("Transformer", ""), "sentence_bert_config.json"))) or {}
        )
        return cls(
            _POOLINGS.get(mode, mode),
            "Normalize" in modules,
            next((prompts[key] for key in wanted if prompts.get(key)), _unstated_prompt(name)),
            config.get("include_prompt", True),
            tokenising.get("max_seq_length"),
            bool(tokenising.get("do_lower_case")),
        )

    def usable_pooling(self) -> str | None:
        is_known = self.pooling in (None, *_POOLINGS.values())
        require(is_known, f"it states the pooling {self.pooling!r}, which mlx lacks; choose one with encoder.pooling=")
        return self.pooling


def _unstated_prompt(name: str) -> str:
    """E5 was trained with a prompt that only its model card names."""
    return "query: " if re.search(r"(^|/)(multilingual-)?e5-(small|base|large)(-v2)?/?$", name) else ""
