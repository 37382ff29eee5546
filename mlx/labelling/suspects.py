"""Which labels are likeliest to be wrong."""

from typing import NamedTuple

import numpy as np
import torch
from scipy.special import expit

from mlx.calibration import HeldOut
from mlx.calibration.links import LabelLinks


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
    truth, scored = held_out.truth, held_out.scored
    logits = _in_context(held_out)
    against = np.where(truth > 0, -logits, logits)
    rows, places = np.nonzero(~np.isnan(truth) & (expit(against) >= least_doubt))
    listed = (rows, scored.labels[rows, places], truth[rows, places] > 0, against[rows, places])
    rows, labels = scored.unlisted(held_out.labels.positive)
    unlisted = (rows, labels, np.ones(len(rows), bool), -logits.min(axis=1)[rows])
    rows, labels, given, against = map(np.append, listed, unlisted)
    order = np.argsort(-against, kind="stable")
    return Suspects(rows[order], labels[order], given[order], expit(against[order].astype(float)))


def _in_context(held_out: HeldOut) -> np.ndarray:
    """Return each cell's log-odds as if the row's other labels were given.

    Each half of the rows is scored by links fitted on the other half, so that an error cannot excuse itself.
    """
    logits, given = held_out.scores.copy(), (held_out.truth > 0).astype(np.float32) - (held_out.truth == 0)
    halves = np.array_split(np.random.default_rng(0).permutation(len(logits)), 2)
    for scored, fitted in (halves, halves[::-1]):
        if links := LabelLinks.fit(held_out[fitted]):
            logits[scored] += links.shift(torch.from_numpy(logits[scored]), torch.from_numpy(given[scored])).numpy()
    return logits
