"""Labels that one member scores alone: those that only a description tells of, and those of an earlier model."""

import copy
import logging
from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from mlx.base.errors import listing, require
from mlx.calibration import Calibration, HeldOut
from mlx.calibration.weights import Weight, Weights
from mlx.datasets import Labels
from mlx.datasets.labels.hierarchy import Hierarchy
from mlx.members import Job, Member
from mlx.members.kept import KeptMember
from mlx.members.similarity.names import NameMember
from mlx.metrics.ranking import average_precision
from mlx.model import Model, Support

log = logging.getLogger(__name__)

# What an earlier label's new scores must show on the held-out rows, to take the place of the earlier model's.
_FEWEST_POSITIVES, _LEAST_GAIN = 30, 0.02
_NEXT_TO_NEVER = -20.0


def with_unseen_labels(
    weights: Weights, members: Mapping[str, Member], held_out: Mapping[str, HeldOut], job: Job, kept: int
) -> Weights:
    """Give the labels without a training row to the member that is best at going by descriptions.

    Args:
        kept: So many labels, which come first, are an earlier model's.
    """
    labels, able = job.train.truth, [name for name, own in members.items() if own.uses_descriptions]
    unseen = tuple(label for label in Support.of(labels).unseen if label >= kept)
    needs = "text, or images with a model such as CLIP, and either the names member or head=linear or instance"
    names = listing([labels.names[label] for label in unseen])
    require(able or not unseen, f"these labels have only a description, which needs {needs}: {names}")
    if labels.space.descriptions and not able:
        log.warning(f"data.descriptions has no effect, since it needs {needs}")
    if not unseen:
        return weights
    # A network's held-out scores show what it has learned of the other labels, and not how it goes by descriptions.
    name = max(able, key=lambda own: (isinstance(members[own], NameMember), held_out[own].validation_metrics()[1]))
    weight, calibration = weights.get(name, Weight(0.0)), Calibration.fit(held_out[name])
    if not weight.calibration:  # Its share of the other labels is of its raw scores.
        calibration = calibration.with_maps(np.setdiff1d(np.arange(len(labels.names)), unseen), 1, 0)
    return weights.with_weight(name, replace(weight, calibration=calibration, sole=unseen))


def with_structure(calibration: Calibration, labels: Labels, weights: Weights, held_out: HeldOut) -> Calibration:
    """Return the final calibration. No parent was trained to cover a label that is scored alone, so none may cap it."""
    sole, hierarchy = np.array(weights.sole_labels(), int), Hierarchy.of(labels.space)
    if not len(sole):
        return calibration.within(hierarchy, held_out)
    blank_parents = np.flatnonzero((labels.known_counts == 0) & ~np.isin(labels.names, labels.space.leaves()))
    calibration = calibration.with_maps(blank_parents, 0, _NEXT_TO_NEVER).with_maps(sole, 1, 0)
    return replace(calibration, hierarchy=hierarchy, lift=1.0)


def kept_member(earlier: Model, job: Job) -> KeptMember:
    parts = (earlier.architecture, copy.deepcopy(earlier.blend), earlier.calibration)
    return KeptMember().hold(*parts, len(job.train.truth.names)).to(job.device).infer_with(job.inference)


def labels_to_keep(earlier: Model, at_stake: np.ndarray, its_scores: HeldOut, new_scores: HeldOut) -> np.ndarray:
    """Return the earlier labels that are `at_stake`, less those that the new members have learned clearly better."""
    count = len(earlier.labels)
    old, new = (average_precision(own.by_label())[:count] for own in (its_scores, new_scores))
    positives = new_scores.labels.positive_counts[:count]
    was_unseen = (np.array(earlier.support.positives) == 0) & (positives > 0)
    is_better = ((positives >= _FEWEST_POSITIVES) & (new > old + _LEAST_GAIN)) | was_unseen
    is_better |= ~np.isin(np.arange(count), at_stake)
    others = f"; these are learned anew: {listing(earlier.names(is_better))}" * bool(is_better.any())
    log.info(f"labels that keep the init model's probabilities and thresholds: {count - is_better.sum():,}{others}")
    return np.flatnonzero(~is_better)


def unflattered(its_scores: HeldOut, new_scores: HeldOut, job: Job) -> HeldOut:
    """Return the earlier model's scores, with the new members' log-odds standing in on the rows that it has learned."""
    assert job.previous
    scores = its_scores.scores.copy()
    seen = np.flatnonzero(job.previous.seen_rows[job.fold_of_row >= 0])
    scores[seen] = new_scores.scores[seen]
    return its_scores.with_scores(scores)
