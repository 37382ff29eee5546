"""Cutting scores to shortlists, and blending shortlists that hold different labels."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

Shortlist = tuple[Tensor, Tensor]  # Scores and their labels, both [batch, listed].


def highest(scores: Tensor, labels: Tensor, size: int) -> Shortlist:
    """Return each row's `size` best entries. Equal scores go by their labels, so that every runtime picks the same."""
    device = "cpu" if scores.is_mps else scores.device  # MPS has no float64.
    ranked = scores.to(device).double() - 1e-12 * labels.to(device)
    best = ranked.topk(min(size, scores.shape[1])).indices.to(scores.device)
    return scores.gather(1, best), labels.expand_as(scores).gather(1, best)


class JointList(NamedTuple):
    """The labels of several shortlists side by side, [batch, joint], with each list's scores for all of them."""

    labels: Tensor
    is_repeat: Tensor
    scores: list[Tensor]

    @classmethod
    def of(cls, lists: Sequence[Shortlist]) -> "JointList":
        """A label that a list lacks counts with the list's lowest score."""
        labels = torch.cat([columns for _, columns in lists], dim=1)
        places, is_repeat = torch.arange(labels.shape[1], device=labels.device), labels < 0
        by_list, end = [], 0
        for scores, columns in lists:
            matches, lowest, end = (
                labels[..., None] == columns[:, None],
                scores.amin(1, keepdim=True),
                end + columns.shape[1],
            )
            by_list.append(lowest + (matches.float() @ (scores - lowest)[..., None])[..., 0])
            is_repeat = is_repeat | (matches.any(dim=2) & (places >= end))
        return cls(labels, is_repeat, by_list)


def blended(lists: Sequence[Shortlist], factors: Sequence[float] | None = None) -> Shortlist:
    """Return a shortlist as long as the first, by the scores' mean or by their sum with these `factors`."""
    if len(lists) == 1 and factors is None:
        return lists[0]
    joint = JointList.of(lists)
    first, *rest = map(torch.mul, joint.scores, factors or [1 / len(lists)] * len(lists))
    return highest(sum(rest, first).masked_fill(joint.is_repeat, -torch.inf), joint.labels, lists[0][1].shape[1])
