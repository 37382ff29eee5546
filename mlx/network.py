"""Encoders and heads joined: one pair for each fold."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from mlx.calibration import Scored
from mlx.encoders import Batch, Encoding, Prepared
from mlx.encoders.matrices import product
from mlx.heads import Head
from mlx.heads.base import has_many_labels
from mlx.losses import Targets

_FLOATS_PER_BATCH = 1 << 25
SHORTLIST = 100


def on_device(batch: Batch, device: torch.device) -> Batch:
    return {name: tensor.to(device, non_blocking=True) for name, tensor in batch.items()}


class Network(nn.Module):
    """Fold models whose scores are averaged. A frozen encoder is held once, and serves every head."""

    encoders: Any
    heads: Any

    def __init__(self, encoders: Sequence[nn.Module], heads: Sequence[Head]) -> None:
        super().__init__()
        self.encoders, self.heads = nn.ModuleList(encoders), nn.ModuleList(heads)
        self.skip_path: Any = None
        self.register_buffer("anchor", torch.empty(0), persistent=False)

    @property
    def device(self) -> torch.device:
        return self.get_buffer("anchor").device

    @property
    def shortlists(self) -> bool:
        """Whether only each row's highest scores are kept."""
        return has_many_labels(self.heads[0].labels)

    def add_skip_path(self, weight: Tensor, bias: Tensor, share: Tensor, scale: Tensor) -> None:
        """From now on, `share` of the scores is `scale` times this linear function of the features."""
        self.skip_path = nn.Module()
        for name, value in {"weight": weight, "bias": bias, "share": share, "scale": scale}.items():
            self.skip_path.register_buffer(name, value.to(self.device))

    def combined(self, by_fold: list[Tensor], batch: Batch) -> Tensor:
        scores = sum(by_fold[1:], by_fold[0]) / len(by_fold) if len(by_fold) > 1 else by_fold[0]
        if (path := self.skip_path) is None:
            return scores
        return (1 - path.share) * scores + path.share * path.scale * (product(batch, path.weight) + path.bias)

    def load_weights(self, weights: dict[str, Tensor]) -> None:
        """Like `load_state_dict`, for a network that was just built."""
        if path := {key.partition(".")[2]: value for key, value in weights.items() if key.startswith("skip_path.")}:
            self.add_skip_path(**path)
        self.load_state_dict(weights)

    def encode(self, batch: Batch, fold: int) -> Encoding:
        encoder = self.encoders[fold % len(self.encoders)]
        return encoder(batch).float(self.heads[0].uses_tokens)

    def full_precision(self) -> torch.autocast:
        """Heads always run in fp32: a half-precision sigmoid saturates, and ties the scores that ranking needs."""
        return torch.autocast(self.device.type, enabled=False)

    def forward(self, batches: Sequence[tuple[Batch, Targets]]) -> list[dict[str, Tensor]]:
        """Each fold's loss terms on its own batch."""
        terms = []
        for fold, (batch, targets) in enumerate(batches):
            encoding = self.encode(batch, fold)
            with self.full_precision():
                terms.append(self.heads[fold].loss(encoding, targets))
        return terms

    def encodings(self, batch: Batch, fold: int | None = None) -> Iterator[tuple[Any, Encoding]]:
        """Each head, or the one of `fold`, with its encoding of the batch."""
        shared = self.encode(batch, 0) if len(self.encoders) == 1 else None
        for index in range(len(self.heads)) if fold is None else [fold]:
            yield self.heads[index], shared or self.encode(batch, index)

    def score(self, batch: Batch, fold: int | None = None, decode: bool = False) -> tuple[Tensor, Tensor | None]:
        """The mean scores [batch, labels] of all folds, or those of one; if `decode`, also the heads' own sets."""
        scores, sets = [], []
        for head, encoding in self.encodings(batch, fold):
            with self.full_precision():
                scores.append(head(encoding))
                sets += [head.decode(encoding)] if decode else []
        mean = self.combined(scores, batch)
        return mean, _most_voted(torch.stack(sets), mean) if decode else None

    def scoring_batches(self, prepared: Prepared, rows: np.ndarray) -> list[np.ndarray]:
        """Positions within `rows`, in batches of like length that are small enough for the head."""
        order = np.arange(len(rows)) if prepared.lengths is None else np.argsort(prepared.lengths[rows], kind="stable")
        floats = max(self.heads[0].floats_per_row, self.heads[0].width)
        size = max(1, min(self.encoders[0].scoring_rows, _FLOATS_PER_BATCH // floats))
        return [order[start : start + size] for start in range(0, len(rows), size)]

    @torch.no_grad()
    def score_rows(self, prepared: Prepared, rows: np.ndarray, fold: int | None = None, decode: bool = False) -> Scored:
        """Raw scores in the order of `rows`."""
        self.eval()
        shape = (len(rows), min(SHORTLIST, self.heads[0].labels) if self.shortlists else self.heads[0].labels)
        scored = Scored(
            np.empty(shape, np.float32),
            np.empty(shape, bool) if decode else None,
            np.empty(shape, int) if self.shortlists else None,
        )
        for positions in self.scoring_batches(prepared, rows):
            scores, sets = self.score(on_device(prepared.batch(rows[positions]), self.device), fold, decode)
            columns = None
            if self.shortlists:
                scores, columns = scores.topk(shape[1])
                sets = None if sets is None else sets.gather(1, columns)
            for whole, part in zip(vars(scored).values(), (scores, sets, columns), strict=True):
                if part is not None:
                    whole[positions] = part.cpu().numpy()
        return scored

    def encode_rows(self, prepared: Prepared, rows: np.ndarray, fold: int = 0) -> Iterator[tuple[np.ndarray, Encoding]]:
        """Batches of positions within `rows`, with their encodings."""
        self.eval()
        for positions in self.scoring_batches(prepared, rows):
            with torch.no_grad():
                encoding = self.encode(on_device(prepared.batch(rows[positions]), self.device), fold)
            yield positions, encoding

    def pooled(self, prepared: Prepared, rows: np.ndarray, fold: int = 0) -> Tensor:
        """[rows, width], on the CPU."""
        features = torch.empty(len(rows), self.heads[0].width)
        for positions, encoding in self.encode_rows(prepared, rows, fold):
            features[positions] = encoding.pooled.cpu()
        return features


def _most_voted(sets: Tensor, scores: Tensor) -> Tensor:
    """Of the folds' sets [folds, batch, labels], the one that most folds chose; of equals, the best by `scores`.

    A vote on each label could give a set that no fold would.
    """
    votes = (sets[:, None] == sets[None]).all(dim=3).sum(dim=1)
    merit = (sets * scores).sum(dim=2).masked_fill(votes < votes.amax(dim=0), -torch.inf)
    return sets[merit.argmax(dim=0), torch.arange(sets.shape[1], device=sets.device)]
