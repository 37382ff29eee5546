"""A compact residual network for time series and audio."""

import logging
import math
from dataclasses import replace
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from mlx.base.distributed import from_main
from mlx.base.errors import require
from mlx.datasets import Labels, Schema, Series
from mlx.datasets.modalities.base import Part
from mlx.datasets.modalities.series import LEAST_AUDIO_RATE
from mlx.datasets.parsing.table import objects
from mlx.encoders.base import Batch, Encoder, Encoding, Prepared, Recipe, fine_tuning_batch, on_device
from mlx.encoders.image.harmless import Probe
from mlx.encoders.onnx_adapters import OnnxAdapter
from mlx.encoders.series.log_mel import LogMel

log = logging.getLogger(__name__)

_ROWS_MEASURED = 500
_USUAL_CROP, _LEAST_KEPT = 0.2, 0.6  # A short stretch is noisier than the whole, even where it has the same labels.
_STEPS_OF_A_ROW = 4000  # In sizing a batch, a longer series counts as several rows.
_FEWEST_TOKENS, _HALVINGS_FOR_LONG_ROWS, _MOST_HALVINGS = 32, 4, 7
_FEWEST_CROPPED_STEPS, _FEWEST_DROPPED_CHANNELS = 64, 8


class Steps(Prepared):
    """A batch is `values` [batch, channels, steps], padded with NaN, and `lengths` [batch].

    Args:
        crop: In training, a row gives a random stretch of this share of its steps.
    """

    lengths: np.ndarray

    def __init__(self, inputs: Series, crop: float = 1.0) -> None:
        self.items, self.channels, self.crop = inputs.items, len(inputs.channels), crop
        self.lengths = inputs.lengths.clip(min=1)
        self.instances = -(-self.lengths // _STEPS_OF_A_ROW)

    def __len__(self) -> int:
        return len(self.items)

    def batch(self, rows: np.ndarray, augmentation_seed: tuple[int, ...] | None = None) -> Batch:
        lengths, starts = self.lengths[rows], np.zeros(len(rows), int)
        if augmentation_seed is not None:
            kept = np.minimum(np.ceil(self.crop * lengths).astype(int).clip(min=_FEWEST_CROPPED_STEPS), lengths)
            draws = np.array([np.random.default_rng([*augmentation_seed, row]).random() for row in rows.tolist()])
            starts, lengths = (draws * (lengths - kept + 1)).astype(int), kept
        values = np.full((len(rows), self.channels, max(lengths.max(), 2)), np.nan, np.float32)
        for padded, item, start, length in zip(values, self.items[rows], starts, lengths, strict=True):
            padded[:, :length] = np.nan if item is None else item[:, start : start + length]
        return {"values": torch.from_numpy(values), "lengths": torch.from_numpy(lengths)}


class _Block(nn.Module):
    """A convolution and a shortcut. Padding is zeroed after it, so a row's result does not depend on its batch."""

    def __init__(self, before: int, after: int, stride: int, has_shortcut: bool) -> None:
        super().__init__()
        self.stride, self.shortcut = stride, nn.Conv1d(before, after, 1, bias=False) if has_shortcut else None
        self.filters = nn.Sequential(nn.Conv1d(before, after, 7, stride, 3, bias=False), nn.BatchNorm1d(after))

    def forward(self, steps: Tensor, mask: Tensor) -> tuple[Tensor, Tensor]:
        mask, filtered = mask[..., :: self.stride], self.filters(steps)
        return F.relu(filtered + self.shortcut(steps[..., :: self.stride]) if self.shortcut else filtered) * mask, mask


class Resnet1d(Encoder):
    """Residual blocks over time, after Wang, Yan and Oates (IJCNN 2017).

    Departures: a block has one convolution instead of three, and strides shorten a long series.
    Each channel is standardised, and a missing value becomes its mean. If training had gaps, a further channel for
    each marks them. A token stands for a stretch of steps, and the pooled vector is the tokens' mean.

    Args:
        channels: The width of the first block; the later ones have up to four times as many.
        crop: Training takes a random stretch of this share of each series. By default it is a fifth, if such
            stretches are shown to keep the labels, and otherwise the whole.
        input_dropout: The chance that training blanks a channel of a row, if there are at least eight, or mel bands.
        mel_bands: Go through a log-mel spectrogram of this many bands; by default 64 from a rate of 4,000 on.
    """

    kind = "series"
    scoring_rows = 256
    constants = {"mel_window_seconds": 0.025, "mel_hop_seconds": 0.01, "mel_floor": 1e-4}
    trains_quickly = False
    is_crop_open = False  # The user gave no `crop`, so `choose_augmentation` may choose one.

    def __init__(
        self,
        channels: int = 32,
        crop: float | None = None,
        dropout: float = 0.1,
        input_dropout: float = 0.15,
        mel_bands: int | None = None,
    ) -> None:
        super().__init__()
        require(channels > 0 and (mel_bands or 0) >= 0, "encoder.channels must be positive, and mel_bands not negative")
        self.is_crop_open, crop = crop is None, 1.0 if crop is None else crop
        require(0 < crop <= 1 and 0 <= dropout < 1, "encoder.crop must lie in (0, 1], and encoder.dropout in [0, 1)")
        require(0 <= input_dropout < 1, "encoder.input_dropout must lie in [0, 1)")
        self.channels, self.crop, self.mel_bands = channels, crop, mel_bands
        self.dropout, self.input_dropout = dropout, input_dropout

    def fit(self, inputs: Series) -> Self:
        usual_bands = 64 if (inputs.rate or 0) >= LEAST_AUDIO_RATE else 0
        bands = usual_bands if self.mel_bands is None else self.mel_bands
        require(not bands or inputs.rate, "encoder.mel_bands needs the sampling rate; give it as data.rate=")
        self.shape: dict[str, Any] = {"inputs": len(inputs.channels), "rate": inputs.rate, "bands": bands}
        self._build_front_end()
        stride = math.ceil(len(inputs) / _ROWS_MEASURED)
        sample = [self._front(torch.tensor(item[None]))[0] for item in inputs.items[::stride]]
        values = torch.cat(sample, dim=1).double()
        mean = values.nanmean(dim=1).nan_to_num()
        deviation = (values - mean[:, None]).square().nanmean(dim=1).nan_to_num().sqrt()
        halvings = math.log2(np.median([item.shape[1] for item in sample]) / _FEWEST_TOKENS)
        # A few very long series would cost many times their share in blocks that do not shorten them.
        mean_steps = inputs.lengths.mean() / (self.mel.hop if self.mel else 1)
        halvings = max(halvings, min(math.log2(mean_steps / _FEWEST_TOKENS / 2), _HALVINGS_FOR_LONG_ROWS))
        self.shape |= {
            "mean": mean.tolist(),
            "deviation": deviation.where(deviation > 0, 1).tolist(),
            "marks_gaps": not bands and any(np.isnan(item).any() for item in inputs.items),
            "halvings": int(np.clip(halvings, 0, _MOST_HALVINGS)),
        }
        return self.restore(self.shape, Path())

    @property
    def augments_by_default(self) -> bool:
        return self.is_crop_open

    def choose_augmentation(self, inputs: Series, labels: Labels, device: torch.device) -> None:
        def objection() -> str | None:
            whole, cropped = (self.to(device).eval()._probe_features(inputs, crop, device) for crop in (1, _USUAL_CROP))
            self.cpu().train()
            return Probe(whole, labels).objection(cropped, _LEAST_KEPT)

        if inputs.lengths.max() <= _FEWEST_CROPPED_STEPS:
            return
        if reason := from_main(objection):
            log.info(f"training takes whole series, and no random crop, since {reason}; see encoder.crop")
        else:
            self.crop = _USUAL_CROP

    @torch.no_grad()
    def _probe_features(self, inputs: Series, crop: float, device: torch.device) -> list[np.ndarray]:
        """Return the mean and the highest response of each filter. Even untrained filters describe a series well."""
        steps, found = Steps(inputs, crop), np.empty((2, len(inputs), self.width), np.float32)
        for rows in steps.like_lengths(np.arange(len(inputs)), 32):
            pooled, tokens, mask = self(on_device(steps.batch(rows, (0,)), device))
            found[:, rows] = torch.stack([pooled, (tokens * mask[..., None]).amax(dim=1)]).cpu().numpy()
        return list(found)

    def _build_front_end(self) -> None:
        rate, self.mel = self.shape["rate"], None
        if self.shape["bands"]:
            window, hop = (max(2, round(rate * self.constants[f"mel_{name}_seconds"])) for name in ("window", "hop"))
            self.mel = LogMel(rate, self.shape["bands"], window, hop, self.constants["mel_floor"])

    def _front(self, values: Tensor) -> Tensor:
        return self.mel(torch.where(values.isnan(), 0, values)) if self.mel else values

    def restore(self, state: dict[str, Any], folder: Path) -> Self:
        self.shape = state
        self._build_front_end()
        for name in ("mean", "deviation"):
            self.register_buffer(name, torch.tensor(state[name])[:, None], persistent=False)
        blocks, before = [], len(state["mean"]) * (1 + state["marks_gaps"])
        for depth in range(max(state["halvings"], 4)):
            after = round(self.channels * min(4, 2 ** (depth / 2)))
            blocks.append(_Block(before, after, 2 if depth < state["halvings"] else 1, depth > 0))
            before = after
        self.blocks, self.width = nn.ModuleList(blocks), before
        return self

    def save(self, folder: Path) -> dict[str, Any]:
        return self.shape

    def prepare(self, inputs: Series) -> Steps:
        return Steps(inputs, self.crop)

    def forward(self, batch: Batch) -> Encoding:
        values = batch["values"]
        mask = (torch.arange(values.shape[2], device=values.device) < batch["lengths"][:, None])[:, None]
        with torch.autocast(values.device.type, enabled=False):
            steps = (self._front(values.where(mask, 0)) - self.get_buffer("mean")) / self.get_buffer("deviation")
        mask, is_gap = mask[..., :: self.mel.hop] if self.mel else mask, steps.isnan()
        steps = torch.where(is_gap, 0, steps)
        if self.training and steps.shape[1] >= _FEWEST_DROPPED_CHANNELS:
            steps = steps * (torch.rand_like(steps[..., :1]) >= self.input_dropout)
        steps = (torch.cat([steps, is_gap.to(steps)], dim=1) if self.shape["marks_gaps"] else steps) * mask
        for block in self.blocks:
            steps, mask = block(steps, mask)
        tokens = F.dropout1d(steps, self.dropout, self.training).transpose(1, 2)
        return Encoding(tokens.sum(dim=1) / mask.sum(dim=2), tokens, mask[:, 0])

    def recipe(self, rows: int) -> Recipe:
        epochs = int(np.clip(50_000 / rows, 10, 80))
        recipe = Recipe(epochs, **fine_tuning_batch(rows), lr=8e-3, weight_decay=0.1, patience=epochs)
        return replace(recipe, schedule="cosine", averaging=0.8, half_precision=False)

    def idle_options(self) -> dict[str, str]:
        is_idle = len(self.shape["mean"]) < _FEWEST_DROPPED_CHANNELS
        return {"input_dropout": f"there are under {_FEWEST_DROPPED_CHANNELS} channels"} if is_idle else {}

    def token_parts(self, inputs: Series, count: int) -> list[Part | None]:
        """Return the stretch of steps that each token stands for, which is centred on its stride's first step."""
        stride = 2 ** self.shape["halvings"] * (self.mel.hop if self.mel else 1)
        edges = np.append(0, np.arange(1, count) * stride - stride // 2)
        return [*inputs.stretches(np.append(edges, inputs.lengths[0]))]

    def onnx_adapter(self, schema: Schema) -> "StepAdapter":
        return StepAdapter(self, schema)


class StepAdapter(OnnxAdapter):
    encoder: Resnet1d

    def free_axes(self, name: str) -> dict[int, str]:
        return {0: "batch", 2: "steps"} if name == "values" else {0: "batch"}

    def metadata(self) -> dict[str, Any]:
        return {"channels": self.schema.channels, "rate": self.schema.rate}

    def probes(self) -> Series:
        shape, mel = self.encoder.shape, self.encoder.mel
        centre, spread = (0, 0.1) if mel else (np.array(shape[name])[:, None] for name in ("mean", "deviation"))
        stride = 2 ** shape["halvings"] * (mel.hop if mel else 1)
        noise = (self.random.normal(size=(shape["inputs"], stride * tokens + 1)) for tokens in (9, 20, 3, 14, 0))
        return Series(objects((centre + spread * steps).astype(np.float32) for steps in noise), self.schema.channels)
