"""Fitting how given labels move the others, once a run's members and its calibration are fitted."""

from dataclasses import replace

import numpy as np
import torch

from mlx.calibration import Decider, HeldOut
from mlx.calibration.links import are_ticks, random_given
from mlx.calibration.logistic import logistic_regressions
from mlx.datasets.labels.given import given_of
from mlx.members import Blend, Job

_MOST_ROWS, _LEAST_DRAWS, _MOST_CELLS = 400, 1200, 300_000
_FEWEST_ROWS = 60
_FIRMNESS = 25.0  # The precision of the prior that the head adds nothing to the links.


def with_links(decider: Decider, blend: Blend, scores: dict[str, HeldOut], job: Job) -> Decider:
    """Return the decider with its `LabelLinks`. If the run's own head uses given labels, it gets a say beside them."""
    held_out, others = decider.weights.blended(scores), job.train.truth[np.flatnonzero(job.fold_of_row < 0)]
    linked = decider.with_links(held_out, others)
    # A further member's view would cost a second pass over each row, for next to nothing.
    has_view = blend.uses_known_labels and blend.main_network and blend.main_network.uses_known_labels
    if not (linked.links and has_view) or len(held_out.scores) < _FEWEST_ROWS:
        return linked
    order = np.random.default_rng(job.seed).permutation(len(held_out.scores))
    count = min(len(order) // 3, _MOST_ROWS, _MOST_CELLS // len(held_out.labels.names))
    # Links that were fitted on the same rows would look better than they are.
    if not (links := decider.with_links(held_out[order[count:]], others).links):
        return linked
    rows = order[:count].repeat(_LEAST_DRAWS // count if job.encoder.trains_quickly else 1)
    truth = torch.from_numpy(held_out.truth[rows])
    drawn, emphasis = random_given(truth, None, torch.Generator().manual_seed(job.seed))
    cells = given_of(torch.where(drawn == 0, torch.nan, truth).numpy(), held_out.labels.space)
    given, logits = (
        torch.from_numpy(cells.toarray()).float(),
        decider.calibration(torch.from_numpy(held_out.scores[rows])),
    )
    by_member = [
        _completed(blend.alone(name), job, rows, given) if member.uses_known_labels else scores[name].scores[rows]
        for name, member in blend.members.items()
    ]
    own = decider.calibration(decider.weights.combine(list(map(torch.from_numpy, by_member)))) - logits
    terms = torch.stack([logits, links.shift(logits, given), own], dim=2).flatten(0, 1).expand(2, -1, -1)
    counts = emphasis * (given == 0) * ~truth.isnan() * given.abs().amax(dim=1, keepdim=True)
    by_kind = torch.stack([counts * ~are_ticks(given), counts * are_ticks(given)]).flatten(1)
    centre, precision = torch.tensor([[1.0, 1.0, 0.0]] * 2), torch.tensor([[1e9, _FIRMNESS, _FIRMNESS]] * 2)
    mix = logistic_regressions(terms, (truth > 0).flatten().expand(2, -1), by_kind, centre, precision)[:, 1:]
    return replace(linked, links=replace(linked.links, mix=mix.clamp(min=0)))


def _completed(alone: Blend, job: Job, rows: np.ndarray, given: torch.Tensor) -> np.ndarray:
    """A member's raw scores of some held-out rows with their given cells, each from the model that never saw it."""
    of_training = np.flatnonzero(job.fold_of_row >= 0)
    folds = np.append(job.fold_of_row[of_training], np.full(len(job.val or ()), -1))[rows]
    scores = np.empty(given.shape, np.float32)
    for fold in np.unique(folds).tolist():
        own = np.flatnonzero(folds == fold)
        inputs = job.val.inputs[rows[own] - len(of_training)] if job.val and fold < 0 else None
        inputs = job.train.inputs[of_training[rows[own]]] if inputs is None else inputs
        scores[own] = alone.completed(inputs, given[own], None if fold < 0 else fold)
    return scores
