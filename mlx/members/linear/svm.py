"""A linear support vector machine for every label at once."""

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from mlx.encoders.matrices import sparse_product

_MOST_STEPS = 100
_TOLERANCE = 3e-4  # Of the objective: a label has converged once three steps gain less.
_SHARE_WITHIN_MARGIN = 0.01  # Of the rows, as the preconditioner assumes. It sets the speed, and not the result.
_CELLS_AT_ONCE = 400_000  # Keeps the working arrays within the cache.


class _Sparse:
    def __init__(self, matrix: sparse.csr_array) -> None:
        self.columns, self.offsets, self.values = map(torch.from_numpy, (matrix.indices, matrix.indptr, matrix.data))

    def __matmul__(self, dense: Tensor) -> Tensor:
        return sparse_product(dense, self.values, self.columns, self.offsets)


def solve(
    inputs: sparse.csr_array,
    truth: np.ndarray,
    cost: float,
    centre: np.ndarray | None = None,
    row_weights: np.ndarray | None = None,
    spreads: np.ndarray | None = None,
    offsets: np.ndarray | None = None,
) -> tuple[np.ndarray, np.ndarray]:
    """Minimise |w|^2 / 2 + cost * sum of max(0, 1 - y (w'x + b))^2 over each label's known cells.

    This is LIBLINEAR's default problem, bias penalty included, solved by nonlinear conjugate gradients with a diagonal
    preconditioner, so that all labels share each pass over the data. Departure: b is penalised from -1, not 0, which is
    where a rare label's lies.

    Args:
        inputs: [rows, features].
        truth: [rows, labels], with NaN for unknown.
        centre: [features + 1, labels] weights and then biases to penalise the distance from, in place of `untrained`.
        row_weights: [rows], by which each row's cost is multiplied.
        spreads: [features, labels], by which each weight is divided in the penalty, so a wide one is held back less.
        offsets: [rows, labels], which are added to w'x + b, so that the weights correct another model's margins.

    Returns:
        Weights [features, labels] and biases [labels].
    """
    with_bias = sparse.hstack([inputs, np.ones((len(truth), 1))], format="csr", dtype=np.float32)
    forward, backward = _Sparse(with_bias), _Sparse(sparse.csr_array(with_bias.T))
    signs = torch.from_numpy(np.where(np.isnan(truth), 0, np.where(truth > 0, 1, -1)).astype(np.float32))
    if row_weights is not None:
        signs *= torch.from_numpy(row_weights).sqrt()[:, None]
    start = torch.from_numpy(untrained(inputs.shape[1], truth.shape[1]) if centre is None else centre)
    penalties = torch.ones_like(start)
    if spreads is not None:
        penalties[:-1] = torch.from_numpy(spreads) ** -2
    curvature = 2 * cost * _SHARE_WITHIN_MARGIN * torch.from_numpy(with_bias.power(2).sum(axis=0))[:, None]
    margins = signs.abs() if offsets is None else signs.abs() - signs * torch.from_numpy(offsets)
    parts = (part.split(max(32, _CELLS_AT_ONCE // len(truth)), dim=1) for part in (signs, margins, start, penalties))
    blocks = (map(Tensor.contiguous, block) for block in zip(*parts, strict=True))
    weights = torch.cat([_descend(forward, backward, curvature, 2 * cost, *block) for block in blocks], dim=1)
    return weights[:-1].numpy(), weights[-1].numpy()


def untrained(features: int, labels: int) -> np.ndarray:
    return np.pad(np.zeros((features, labels), np.float32), [(0, 1), (0, 0)], constant_values=-1)


def _descend(
    forward: _Sparse,
    backward: _Sparse,
    curvature: Tensor,
    cost: float,
    signs: Tensor,
    margins: Tensor,
    start: Tensor,
    penalties: Tensor,
) -> Tensor:
    shortfall = margins - signs * (forward @ start)  # 1 - y (w'x + b); always 0 for an unknown cell.
    weights, preconditioner = torch.zeros_like(start), 1 / (penalties + curvature)  # Counted from the start.
    direction, previous, history = torch.zeros_like(weights), None, []
    for _ in range(_MOST_STEPS):
        active, pull = shortfall.relu(), penalties * weights
        history.append((pull * weights).sum(dim=0) + cost * active.square().sum(dim=0))
        if len(history) > 3 and (history[-4] - history[-1] <= _TOLERANCE * history[-1]).all():
            break
        gradient = pull.sub(backward @ active.mul_(signs), alpha=cost)
        scaled = gradient * preconditioner
        size = (gradient * scaled).sum(dim=0)
        if previous is not None:  # Polak-Ribiere, starting afresh where it would turn back.
            direction *= ((size - (scaled * previous[0]).sum(dim=0)) / previous[1]).nan_to_num().clamp(0, 10)
        direction -= scaled
        previous = gradient, size
        change = (forward @ direction).mul_(signs)
        along, length = (pull * direction).sum(dim=0), direction.square().mul_(penalties).sum(dim=0).clamp(min=1e-20)
        step, left = torch.zeros_like(length), shortfall
        for _ in range(2):  # The objective is piecewise quadratic along the line, so Newton's method nearly lands.
            pushing = left.relu().sign_().mul_(change)
            slope = along + step * length - cost * (pushing * left).sum(dim=0)
            step = step - slope / (length + cost * pushing.square_().sum(dim=0))
            left = torch.addcmul(shortfall, change, step, value=-1)
        weights.addcmul_(direction, step)
        shortfall = left
    return start + weights
