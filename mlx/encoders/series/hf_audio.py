"""Hugging Face audio models, such as wav2vec 2.0, HuBERT, WavLM and Whisper's encoder."""

import math
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from mlx.base.errors import require
from mlx.base.hub import model_source
from mlx.datasets import Series
from mlx.datasets.modalities.base import Part
from mlx.encoders import hugging_face
from mlx.encoders.backbone import BackboneEncoder
from mlx.encoders.base import Batch, Encoding, Prepared, Recipe, light_recipe

_SHORTEST_SECONDS = 0.1  # Less would not fill the first convolutions.


class Clips(Prepared):
    """A batch is `audio` [batch, samples] in mono at the model's rate, padded with zeros, and `samples` [batch]."""

    def __init__(self, inputs: Series, rate: int) -> None:
        self.inputs, self.rate = inputs, rate

    def __len__(self) -> int:
        return len(self.inputs)

    def _clip(self, item: np.ndarray | None) -> Tensor:
        from scipy.signal import resample_poly

        mono = np.zeros(1) if item is None else np.nan_to_num(item).mean(axis=0)
        clip = torch.from_numpy(resample_poly(mono, self.rate, round(self.inputs.rate or self.rate))).float()
        return F.pad(clip, (0, max(0, int(_SHORTEST_SECONDS * self.rate) - len(clip))))

    def batch(self, rows: np.ndarray, augmentation_seed: tuple[int, ...] | None = None) -> Batch:
        clips = list(map(self._clip, self.inputs.items[rows]))
        audio = torch.nn.utils.rnn.pad_sequence(clips, batch_first=True)
        return {"audio": audio, "samples": torch.tensor(list(map(len, clips)))}


class HfAudio(BackboneEncoder):
    """A transformers audio model with its feature extractor. Audio is mixed to mono and resampled for it.

    Each clip goes through the model alone, since padding changes what most of these models give.

    Args:
        name: A name on huggingface.co, or a folder written by `save_pretrained`.
        tokens: A clip's frames are averaged down to this many.
        lora, checkpointing: See `BackboneEncoder`.
    """

    kind = "series"
    scoring_rows = 8
    constants = {"piece_seconds": 30}  # A longer clip is encoded in pieces, as Whisper requires.
    piece_samples: int | None = None  # Set where the extractor would cut a piece of the usual length.
    unexportable = "a Hugging Face audio model needs its feature extractor, which is no part of a graph"

    def __init__(
        self,
        name: str = "openai/whisper-tiny",
        frozen: bool = False,
        tokens: int = 32,
        lora: int = 0,
        checkpointing: bool = False,
    ) -> None:
        super().__init__()
        require(tokens > 0, "encoder.tokens must be positive")
        self.name, self.tokens = name, tokens
        self.set_training_options(frozen, lora, checkpointing)

    def fit(self, inputs: Series) -> Self:
        require(inputs.rate, f"encoder.name={self.name} needs the sampling rate; give it as data.rate=")
        self._load(model_source(self.name), pretrained=True)
        if frames := getattr(self.backbone.config, "num_mel_bins", 0) and getattr(self.extractor, "max_length", 0):
            self.piece_samples = frames * self.extractor.sampling_rate // 100  # AST keeps so many frames of 10 ms.
        return self

    def _load(self, source: str, pretrained: bool) -> Self:
        with hugging_face.loading(self.name) as transformers:
            config = transformers.AutoConfig.from_pretrained(source, trust_remote_code=False)
            self.extractor = transformers.AutoFeatureExtractor.from_pretrained(source, trust_remote_code=False)
            require(hasattr(self.extractor, "sampling_rate"), f"a {config.model_type} model does not take audio")
            # These two draw NumPy's own random numbers, which a checkpoint does not hold.
            config.apply_spec_augment, config.layerdrop = False, 0.0
            self.config, self.width = config.to_json_string(), config.hidden_size
            weights = source if pretrained else None
            self.backbone = hugging_face.encoder_of(transformers.AutoModel, weights, config, ("masked_spec_embed",))
        return self

    def prepare(self, inputs: Series) -> Clips:
        return Clips(inputs, self.extractor.sampling_rate)

    def probe_batch(self) -> Batch:
        samples = self.extractor.sampling_rate // 2
        return {"audio": torch.linspace(0, 1000, samples).sin()[None], "samples": torch.tensor([samples])}

    def _frames(self, piece: Tensor) -> Tensor:
        """Encode [samples] of audio as [frames, width], without the frames of any padding."""
        with torch.autocast("cpu", enabled=False):
            given = self.extractor(piece.cpu().numpy(), sampling_rate=self.extractor.sampling_rate, return_tensors="pt")
        frames = self.backbone(given[self.extractor.model_input_names[0]].to(piece.device)).last_hidden_state[0]
        padded = getattr(self.extractor, "n_samples", len(piece))
        return frames[: math.ceil(len(frames) * len(piece) / padded)]

    def forward(self, batch: Batch) -> Encoding:
        most, rows = self.piece_samples or self.constants["piece_seconds"] * self.extractor.sampling_rate, []
        for audio, samples in zip(batch["audio"], batch["samples"].tolist(), strict=True):
            frames = torch.cat(list(map(self._frames, audio[:samples].tensor_split(math.ceil(samples / most)))))
            poolable = frames.cpu() if frames.is_mps else frames  # MPS pools only by whole factors.
            rows.append(F.adaptive_avg_pool1d(poolable.T.float(), self.tokens).T.to(frames.device))
        tokens = torch.stack(rows)
        return Encoding(tokens.mean(dim=1), tokens, torch.ones_like(tokens[..., 0], dtype=torch.bool))

    def recipe(self, rows: int) -> Recipe:
        if self.frozen:
            return light_recipe(rows)
        ratio = 0.25 if self.lora else 0.025
        return Recipe(int(np.clip(10_000 / rows, 3, 15)), 8, 2e-3, 0.01, patience=4, pretrained_lr_ratio=ratio)

    def token_parts(self, inputs: Series, count: int) -> list[Part | None]:
        return [*inputs.stretches(np.linspace(0, inputs.lengths[0], count + 1).astype(int))]

    def save(self, folder: Path) -> dict[str, Any]:
        self.extractor.save_pretrained(folder)
        (folder / "config.json").write_text(self.config, encoding="utf-8")
        return {"piece_samples": self.piece_samples}

    def restore(self, state: dict[str, Any], folder: Path) -> Self:
        self.piece_samples = state.get("piece_samples")
        return self._load(str(folder.resolve()), pretrained=False)
