"""Batched beam search over sequences of labels."""

import math
from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

# Tensors of [batch, beams, ...], which the search reorders as beams are dropped and copied.
State = tuple[Tensor, ...]
# (state, last label [batch, beams], emitted [batch, beams, labels]) -> (log-probabilities with the end last, state)
Step = Callable[[State, Tensor, Tensor], tuple[Tensor, State]]


class Found(NamedTuple):
    """Both [batch, labels]: the best set, and each label's probability of being emitted."""

    sets: Tensor
    marginals: Tensor


def beam_search(
    step: Step, state: State, labels: int, beams: int, longest: int, any_order: bool, negligible: float
) -> Found:
    """Search from `state`, which has one beam. A first `last label` of `labels` means the start.

    With one beam the search is greedy: it stops as soon as the end is the likeliest step. The marginals add up each
    step's probabilities over the beams, which are scaled up to carry the mass of those that were dropped; they are
    exact if none is.

    Args:
        any_order: A set of k labels can be emitted in k! orders, so a sequence counts k! times.
        negligible: A row stops once less probability than this is left in its beams.
    """
    batch, device = state[0].shape[0], state[0].device
    rows = torch.arange(batch, device=device)
    last = torch.full((batch, 1), labels, device=device)
    emitted = torch.zeros(batch, 1, labels, dtype=torch.bool, device=device)
    log_prefix, mass = torch.zeros(batch, 1, device=device), torch.ones(batch, 1, device=device)
    best, best_score = emitted[:, 0], torch.full((batch,), -torch.inf, device=device)
    marginals, searching = torch.zeros(batch, labels, device=device), torch.ones_like(rows, dtype=torch.bool)
    for length in range(longest + 1):
        log_next, state = step(state, last, emitted)
        totals = log_prefix[..., None] + log_next
        score, beam = (totals[..., -1] + (math.lgamma(length + 1) if any_order else 0.0)).max(dim=1)
        may_end = searching if beams > 1 or length == longest else searching & (log_next[:, 0].argmax(dim=1) == labels)
        better = may_end & (score > best_score)
        best = torch.where(better[:, None], emitted[rows, beam], best)
        best_score = torch.where(better, score, best_score)
        if length == longest:
            break

        flow = mass * (log_prefix.softmax(dim=1).nan_to_num()[..., None] * log_next[..., :-1].exp()).sum(dim=1)
        marginals, mass = marginals + flow, flow.sum(dim=1, keepdim=True)
        log_prefix, choice = totals[..., :-1].flatten(1).topk(min(beams, totals.shape[1] * labels))
        # Each row stops by itself, so that its result does not depend on the others in its batch.
        mass = mass * (mass > negligible)
        hopeful = (log_prefix[:, 0] > best_score) | ((mass[:, 0] > 0) if any_order else torch.zeros_like(searching))
        searching = searching & (hopeful if beams > 1 else ~better)
        if not (torch.compiler.is_exporting() or searching.any() or mass.any()):  # A graph takes every step.
            break
        parent, last = (rows[:, None], choice // labels), choice % labels
        state, emitted = tuple(part[parent] for part in state), emitted[parent].scatter(2, last[..., None], True)
    return Found(best, marginals)
