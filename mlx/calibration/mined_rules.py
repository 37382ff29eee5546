"""Correcting predictions with association rules among the labels."""

import logging
from typing import Any

import numpy as np
import torch
from torch import Tensor

from mlx.base.errors import listing
from mlx.calibration.f_measure import BalancedF1
from mlx.calibration.held_out import HeldOut
from mlx.datasets.labels.associations import EXCLUDES, IMPLIES, associations

log = logging.getLogger(__name__)

_LEAST_GAIN = 2  # A rule must mend this many more held-out cells than it spoils.


class MinedRules(BalancedF1):
    """Adds the labels that a chosen one implies, and drops the less likely of two that exclude each other.

    After Papagiannopoulou, Tsoumakas and Tsamardinos (KDD 2015). Departure: rules correct the decisions and not the
    probabilities, and one is kept only if it mends more held-out cells than it spoils.
    """

    needs_all_scores = True

    def learn(self, held_out: HeldOut) -> dict[str, Any]:
        learned, names = super().learn(held_out), held_out.labels.names
        scores, truth = held_out.scores, held_out.truth
        chosen, found = scores >= learned["cuts"], associations(held_out.labels)
        candidates = [(rule.first, rule.relation, rule.second) for rule in found]
        candidates += [(rule.second, rule.relation, rule.first) for rule in found if rule.relation == EXCLUDES]
        pairs: dict[str, list[tuple[int, int]]] = {IMPLIES: [], EXCLUDES: []}
        kept = []
        for first, relation, second in candidates:
            is_dropped = chosen[:, second] & (scores[:, second] < scores[:, first])
            changed = truth[chosen[:, first] & (is_dropped if relation == EXCLUDES else ~chosen[:, second]), second]
            gain = np.count_nonzero(changed > 0) - np.count_nonzero(changed == 0)
            if (gain if relation == IMPLIES else -gain) >= _LEAST_GAIN:
                pairs[relation].append((first, second))
                kept.append(f"{names[first]} {relation} {names[second]}")
        details = f": {listing(kept)}" if kept else ""
        log.info(f"{len(kept)} of {len(candidates)} mined rules improve the held-out rows{details}")
        return learned | {relation: np.array(labels, float) for relation, labels in pairs.items()}

    def decide(self, logits: Tensor, sets: Tensor | None) -> Tensor:
        chosen = super().decide(logits, sets)
        votes = chosen.float()
        for relation in (name for name in (IMPLIES, EXCLUDES) if len(self.learned[name])):
            first, second = torch.as_tensor(self.learned[relation].T.astype(int), device=logits.device)
            applies, weight = chosen[:, first], 1
            if relation == EXCLUDES:  # One exclusion outweighs all the implications.
                applies, weight = applies & (logits[:, first] > logits[:, second]), -logits.shape[1]
            votes = votes.scatter_add(1, second.expand(logits.shape[0], -1), weight * applies.float())
        return votes > 0
