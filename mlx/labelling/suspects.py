"""Which labels are likeliest to be wrong."""

from typing import NamedTuple

import numpy as np
import torch
from scipy.special import expit
from torch import Tensor
from torch.nn import functional as F

from mlx.calibration import HeldOut

_MOST_LABELS_IN_CONTEXT = 1_000
_MOST_CELLS_TO_FIT = 2_000_000
_LINK_SPREAD = 1.0  # In log-odds: the standard deviation of the prior on one label's pull on another.


class Suspects(NamedTuple):
    """Cells, the most suspect first. `given` is the label as it stands, and `doubt` the probability of the opposite."""

    rows: np.ndarray
    labels: np.ndarray
    given: np.ndarray
    doubt: np.ndarray


def suspects(held_out: HeldOut, least_doubt: float = 0.5) -> Suspects:
    """Rank the known cells by calibrated out-of-fold log-odds.

    The doubt is one minus the self-confidence of Northcutt, Jiang and Chuang, "Confident Learning" (JAIR 2021).
    Departure: it also draws on the row's other labels, since a second label where one is usual is itself suspect.
    """
    truth, logits, scored = held_out.truth, held_out.scores, held_out.scored
    if not scored.is_shortlist and 1 < truth.shape[1] <= _MOST_LABELS_IN_CONTEXT:
        logits = _in_context(torch.from_numpy(logits), torch.from_numpy(truth)).numpy()
    against = np.where(truth > 0, -logits, logits)
    rows, places = np.nonzero(~np.isnan(truth) & (expit(against) >= least_doubt))
    listed = (rows, scored.labels[rows, places], truth[rows, places] > 0, against[rows, places])
    rows, labels = scored.unlisted(held_out.labels.positive)
    unlisted = (rows, labels, np.ones(len(rows), bool), -logits.min(axis=1)[rows])
    rows, labels, given, against = map(np.append, listed, unlisted)
    order = np.argsort(-against, kind="stable")
    return Suspects(rows[order], labels[order], given[order], expit(against[order].astype(float)))


def _in_context(logits: Tensor, truth: Tensor) -> Tensor:
    """Return log-odds [rows, labels] that also use how far the row's other labels are from their probabilities.

    Each half of the rows is scored by weights fitted on the other half, so that an error cannot excuse itself.
    """
    surprises, result = (truth - logits.sigmoid()).nan_to_num(), logits.clone()
    halves = torch.randperm(len(truth), generator=torch.Generator().manual_seed(0)).tensor_split(2)
    for scored, fitted in (halves, halves[::-1]):
        fitted = fitted[: _MOST_CELLS_TO_FIT // truth.shape[1]]
        result[scored] += surprises[scored] @ _links(surprises[fitted], logits[fitted], truth[fitted])
    return result


def _links(surprises: Tensor, logits: Tensor, truth: Tensor) -> Tensor:
    """Return [labels, labels] how much each label's surprise adds to each other's log-odds, by logistic regression."""
    others = 1 - torch.eye(truth.shape[1])
    links = torch.zeros_like(others, requires_grad=True)
    known, values = (~truth.isnan()).float(), truth.nan_to_num()
    optimiser = torch.optim.LBFGS([links], max_iter=40, line_search_fn="strong_wolfe")

    def cost() -> Tensor:
        optimiser.zero_grad()
        adjusted = logits + surprises @ (links * others)
        total = F.binary_cross_entropy_with_logits(adjusted, values, known, reduction="sum")
        total = total + links.square().sum() / (2 * _LINK_SPREAD**2)
        total.backward()
        return total.detach()

    optimiser.step(cost)
    return links.detach() * others
