"""Encoders and heads joined: one pair for each fold."""

import copy
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from mlx.base.hardware import batch_multiple
from mlx.calibration import shortlists
from mlx.encoders import Batch, Encoder, Encoding, Prepared
from mlx.encoders.base import is_encoded, on_device
from mlx.encoders.top_blocks import TopBlocksEncoder
from mlx.heads import Head
from mlx.losses import Targets
from mlx.members.scorer import Outputs, Scorer
from mlx.members.settings import shortlist_size

_FLOATS_PER_BATCH = 1 << 25


class Network(Scorer):
    """Fold models whose scores are averaged. A frozen encoder is held once, and serves every head.

    Args:
        shortlist: As `trainer.shortlist`.
    """

    encoders: Any
    heads: Any

    def __init__(self, encoders: Sequence[nn.Module], heads: Sequence[Head], shortlist: int | None = None) -> None:
        super().__init__()
        self.encoders, self.heads = nn.ModuleList(encoders), nn.ModuleList(heads)
        self.shortlist = shortlist_size(shortlist, heads[0].labels)

    @property
    def batch_rows(self) -> int:
        floats = max(self.heads[0].floats_per_row, self.heads[0].width)
        return max(1, min(self.encoders[0].scoring_rows * batch_multiple(self.device), _FLOATS_PER_BATCH // floats))

    def trainable(self) -> "Network":
        """Return a network of the same weights without the frozen ones, which takes cached encodings instead."""
        network = Network([encoder.trainable() for encoder in self.encoders], self.heads, self.shortlist or 0)
        return network.to(self.device).infer_with(self.inference)

    def split_encoders(self) -> list[TopBlocksEncoder]:
        """Return the encoders that have a frozen front, wherever they lie."""
        return [module for module in self.modules() if isinstance(module, TopBlocksEncoder) and module.cut]

    def unfrozen(self) -> "Network":
        """Return a copy in which each fold has a front of its own, which trains."""
        whole = Network(list(map(copy.deepcopy, self.encoders)), copy.deepcopy(self.heads), self.shortlist or 0)
        for encoder in whole.split_encoders():
            encoder.unfreeze()
        return whole.to(self.device).infer_with(self.inference)

    def encode(self, batch: Batch, fold: int) -> Encoding:
        encoder = self.encoders[fold % len(self.encoders)]
        is_done = is_encoded(batch) and getattr(encoder, "frozen", False)  # By a blend, for all its members.
        with self.inference.autocast(self.device):
            encoding = Encoding.of(batch) if is_done else encoder(self._with_frozen_run(batch))
        return encoding.float(self.heads[0].uses_tokens)

    def _with_frozen_run(self, batch: Batch) -> Batch:
        with self.inference.autocast(self.device):
            return self.encoders[0].run_frozen(batch) if isinstance(self.encoders[0], Encoder) else batch

    def full_precision(self) -> torch.autocast:
        """Heads always run in fp32: a half-precision sigmoid saturates, and ties the scores that ranking needs."""
        return torch.autocast(self.device.type, enabled=False)

    def forward(self, batches: Sequence[tuple[int, Batch, Targets]]) -> list[dict[str, Tensor]]:
        """Return the loss terms of each batch, under the model of the fold that it names."""
        terms = []
        for fold, batch, targets in batches:
            encoding = self.encode(batch, fold)
            with self.full_precision():
                terms.append(self.heads[fold].loss(encoding, targets))
        return terms

    def encodings(self, batch: Batch, fold: int | None = None) -> Iterator[tuple[Any, Encoding]]:
        """Yield each head, or the one of `fold`, with its encoding of the batch."""
        batch = self._with_frozen_run(batch)
        shared = self.encode(batch, 0) if len(self.encoders) == 1 else None
        for index in range(len(self.heads)) if fold is None else [fold]:
            yield self.heads[index], shared or self.encode(batch, index)

    def outputs(self, batch: Batch, fold: int | None = None, decode: bool = False) -> Outputs:
        finds_highest, shortlist_of_fold = self.shortlist and self.heads[0].finds_highest, []
        scores, sets, pooled = [], [], []
        for head, encoding in self.encodings(batch, fold):
            pooled.append(encoding.pooled)
            with self.full_precision():
                if finds_highest:
                    shortlist_of_fold.append(head.highest(encoding, self.shortlist))
                    continue
                scores.append(head(encoding))
                sets += [head.decode(encoding)] if decode else []
        highest, columns = shortlists.blended(shortlist_of_fold) if finds_highest else (fold_mean(scores), None)
        return Outputs(highest, sets, columns, pooled[0])

    def encode_rows(self, prepared: Prepared, rows: np.ndarray, fold: int = 0) -> Iterator[tuple[np.ndarray, Encoding]]:
        """Yield batches of positions within `rows`, with their encodings."""
        self.eval()
        for positions in self.scoring_batches(prepared, rows):
            with torch.no_grad():
                encoding = self.encode(on_device(prepared.batch(rows[positions]), self.device), fold)
            yield positions, encoding

    def pooled(self, prepared: Prepared, rows: np.ndarray, fold: int = 0) -> Tensor:
        """Return the rows' pooled encodings, [rows, width], on the CPU."""
        features = torch.empty(len(rows), self.heads[0].width)
        for positions, encoding in self.encode_rows(prepared, rows, fold):
            features[positions] = encoding.pooled.cpu()
        return features


def fold_mean(by_fold: list[Tensor]) -> Tensor:
    return sum(by_fold[1:], by_fold[0]) / len(by_fold) if len(by_fold) > 1 else by_fold[0]
