"""The solver that calibration uses."""

import torch
from torch import Tensor
from torch.nn import functional as F


def logistic_regressions(terms: Tensor, truth: Tensor, known: Tensor, centre: Tensor, precision: Tensor) -> Tensor:
    """Many logistic regressions with Gaussian priors, by Newton's method with step halving.

    Args:
        terms: [problems, cells, weights].
        truth, known: [problems, cells].
        centre, precision: The priors, broadcastable to [problems, weights].
    """
    terms, truth, known, centre, precision = (part.double() for part in (terms, truth, known, centre, precision))

    def evaluated(weights: Tensor) -> tuple[Tensor, Tensor]:
        logits = (terms @ weights[..., None])[..., 0]
        misfit = ((F.softplus(logits) - truth * logits) * known).sum(1)
        return misfit + (precision * (weights - centre) ** 2).sum(1) / 2, logits

    weights = centre.clone()
    cost, logits = evaluated(weights)
    for _ in range(50):
        probability = logits.sigmoid()
        gradient = (((probability - truth) * known)[:, None] @ terms)[:, 0] + precision * (weights - centre)
        hessian = (terms * (probability * (1 - probability) * known)[..., None]).mT @ terms + precision.diag_embed()
        step = torch.linalg.solve(hessian, gradient)
        if step.abs().max() < 1e-4:
            break
        for _ in range(30):
            new_cost, logits = evaluated(weights - step)
            if not (worse := new_cost > cost + 1e-9).any():
                break
            step[worse] /= 2
        weights, cost = weights - step, new_cost
    return weights.float()
