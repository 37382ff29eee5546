"""Scoring prepared rows batch by batch, which a network, a member and a blend all do alike."""

from abc import ABC, abstractmethod
from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor, nn

from mlx.base.hardware import Inference
from mlx.calibration import Scored
from mlx.calibration.shortlists import highest
from mlx.encoders import Batch, Prepared
from mlx.encoders.base import on_device


class Outputs(NamedTuple):
    """`scores` is [batch, labels]. `sets` holds a bool [batch, labels] from each fold model that decoded label sets.

    A member that scores only some labels gives `scores` as [batch, listed], with their labels in `columns`.
    A network also gives `pooled`, [batch, width], which is its first fold model's vector for each row.
    """

    scores: Tensor
    sets: list[Tensor]
    columns: Tensor | None = None
    pooled: Tensor | None = None


class Scorer(nn.Module, ABC):
    """Gives each row one raw score a label.

    Attributes:
        shortlist: With very many labels, how many of each row's highest scores are kept. Otherwise None.
        inference: The precision and the largest batch that it scores with; see `infer_with`.
    """

    shortlist: int | None = None
    inference = Inference()

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("anchor", torch.empty(0), persistent=False)

    @property
    def device(self) -> torch.device:
        return self.get_buffer("anchor").device

    @property
    def shortlists(self) -> bool:
        """Whether only each row's highest scores are kept."""
        return self.shortlist is not None

    @property
    def batch_rows(self) -> int:
        """The most rows to score at once."""
        return 1024

    def infer_with(self, inference: Inference) -> Self:
        for module in self.modules():
            if isinstance(module, Scorer):
                module.inference = inference
        return self

    @abstractmethod
    def outputs(self, batch: Batch, fold: int | None = None, decode: bool = False) -> Outputs:
        """Return the mean scores of the fold models, or those of the one that did not train on fold `fold`."""

    def cut_to_shortlist(self, scores: Tensor) -> Outputs:
        """Return the outputs for scores [batch, labels] of which many may be equal."""
        if not self.shortlist:
            return Outputs(scores, [])
        listed, columns = highest(scores, torch.arange(scores.shape[1], device=scores.device), self.shortlist)
        return Outputs(listed, [], columns)

    def score(self, batch: Batch, fold: int | None = None, decode: bool = False) -> tuple[Tensor, Tensor | None]:
        """Return the scores [batch, labels] and, if `decode`, the label set that most fold models chose."""
        found = self.outputs(batch, fold, decode)
        return found.scores, _most_voted(found.sets, found.scores)

    def listed(
        self, batch: Batch, fold: int | None = None, decode: bool = False
    ) -> tuple[Tensor, Tensor | None, Tensor | None]:
        """Return the fields of `Scored` as tensors: what `score` gives, cut to the shortlist if there is one."""
        scores, by_fold, columns, _ = self.outputs(batch, fold, decode)
        sets = _most_voted(by_fold, scores)
        if self.shortlist is None or columns is not None:
            return scores, sets, columns
        scores, columns = scores.topk(self.shortlist)
        return scores, None if sets is None else sets.gather(1, columns), columns

    def scoring_batches(self, prepared: Prepared, rows: np.ndarray) -> list[np.ndarray]:
        """Return positions within `rows`, in batches of like length."""
        return prepared.like_lengths(rows, self.inference.rows_at_once(self.batch_rows))

    @torch.no_grad()
    def score_rows(self, prepared: Prepared, rows: np.ndarray, fold: int | None = None, decode: bool = False) -> Scored:
        """Return the raw scores of `rows`, in that order."""
        self.eval()
        if not len(rows):  # As for a process with no share of a small fold. One row shows the shapes.
            return self.score_rows(prepared, np.zeros(1, int), fold, decode)[:0]
        wholes: list = []
        batches = self.scoring_batches(prepared, rows)
        made = (prepared.batch(rows[positions]) for positions in batches)
        batch = next(made)
        for positions in batches:
            parts = self.listed(on_device(batch, self.device), fold, decode)
            batch = next(made, {})  # While a GPU is at work on this one.
            arrays = [None if part is None else part.cpu().numpy() for part in parts]
            wholes = wholes or [None if a is None else np.empty((len(rows), a.shape[1]), a.dtype) for a in arrays]
            for whole, array in zip(wholes, arrays, strict=True):
                if array is not None:
                    whole[positions] = array
        return Scored(*wholes)


def _most_voted(by_fold: list[Tensor], scores: Tensor) -> Tensor | None:
    """Of the folds' sets, each [batch, labels], the one that most folds chose; of equals, the best by `scores`.

    A vote on each label could give a set that no fold would.
    """
    if not by_fold:
        return None
    sets = torch.stack(by_fold)
    votes = (sets[:, None] == sets[None]).all(dim=3).sum(dim=1)
    merit = (sets * scores).sum(dim=2).masked_fill(votes < votes.amax(dim=0), -torch.inf)
    return sets[merit.argmax(dim=0), torch.arange(sets.shape[1], device=sets.device)]
