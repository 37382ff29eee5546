"""Ridge and logistic regression on sparse and dense columns side by side."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from scipy import sparse
from scipy.optimize import minimize
from scipy.special import expit

_RIDGE_STEPS, _LOGISTIC_STEPS = 30, 60
_MOST_ROWS_FOR_KERNEL = 2500
# Standard deviations of the priors on: the shared gain, the shared offset, and each label's own gain and offset.
_SPREADS = (0.2, 0.5, 0.2, 1.0)


@dataclass(frozen=True)
class Design:
    """[rows, columns] as blocks, of which the dense ones are centred. Weights are [columns, labels]."""

    blocks: list[Any]

    def __len__(self) -> int:
        return self.blocks[0].shape[0]

    def __getitem__(self, rows: np.ndarray) -> Self:
        return type(self)([block[rows] for block in self.blocks])

    def __matmul__(self, weights: np.ndarray) -> Any:
        parts = np.split(weights.astype(np.float32, copy=False), np.cumsum([block.shape[1] for block in self.blocks]))
        return sum(block @ part for block, part in zip(self.blocks, parts, strict=False))

    def transposed_times(self, values: np.ndarray) -> np.ndarray:
        return np.vstack([block.T @ values.astype(np.float32, copy=False) for block in self.blocks])

    def kernel(self) -> Any:
        products = (block @ block.T for block in self.blocks)
        return sum(product.toarray() if sparse.issparse(product) else product for product in products)


def ridge(design: Design, targets: np.ndarray, penalty: float) -> np.ndarray:
    """Return the weights, by conjugate gradients on the dual, so that the cost follows the stored cells."""
    duals, residual = np.zeros_like(targets), targets.copy()
    direction, size = residual.copy(), (residual**2).sum(0)
    for _ in range(_RIDGE_STEPS):
        product = design @ design.transposed_times(direction) + penalty * direction
        step = size / np.maximum((direction * product).sum(0), 1e-20)
        duals, residual = duals + step * direction, residual - step * product
        size, before = (residual**2).sum(0), size
        if (size <= 1e-5 * (targets**2).sum(0)).all():
            break
        direction = residual + size / np.maximum(before, 1e-20) * direction
    return design.transposed_times(duals)


@dataclass(frozen=True)
class Correction:
    """What labelled rows add to prior log-odds: `gain * prior + rows @ weights + offset`, for each label."""

    gain: np.ndarray
    weights: np.ndarray
    offset: np.ndarray


class LogisticCorrection:
    """Logistic regression whose prior is centred on given scores, so that no rows leave those as they are.

    Args:
        truth: [rows, labels], with NaN for unknown.
        variance: That of the prior on each weight.
    """

    def __init__(self, design: Design, truth: np.ndarray, row_weights: np.ndarray, variance: float) -> None:
        self.truth, self.counts = np.nan_to_num(truth), ~np.isnan(truth) * row_weights[:, None].astype(np.float32)
        self.design, self.spread = design, variance**0.5
        self.to_weights: Callable[[np.ndarray], np.ndarray] = lambda weights: weights
        if len(design) <= _MOST_ROWS_FOR_KERNEL:  # The rows span all that matters, in far fewer columns.
            values, vectors = np.linalg.eigh(design.kernel())
            vectors, roots = vectors[:, values > 1e-4], np.sqrt(values[values > 1e-4])
            self.design = Design([vectors * roots])
            self.to_weights = lambda weights: design.transposed_times(vectors / roots @ weights)

    def fit(self, prior: np.ndarray, offset: np.ndarray, rows: np.ndarray) -> Correction:
        """Fit on some of the rows. The prior log-odds are `prior + offset`, with `prior` as [all rows, labels]."""
        design, prior, truth, counts = self.design[rows], prior[rows], self.truth[rows], self.counts[rows]
        labels = truth.shape[1]
        ends = np.cumsum([1, 1, labels, labels])

        def parts(flat: np.ndarray) -> Correction:
            shared_gain, shared_offset, gains, offsets, weights = np.split(flat.astype(np.float32), ends)
            gain = 1 + _SPREADS[0] * shared_gain + _SPREADS[2] * gains
            return Correction(
                gain,
                self.spread * weights.reshape(-1, labels),
                offset + _SPREADS[1] * shared_offset + _SPREADS[3] * offsets,
            )

        def cost(flat: np.ndarray) -> tuple[float, np.ndarray]:
            found = parts(flat)
            logits = found.gain * prior + design @ found.weights + found.offset
            errors = (expit(logits) - truth) * counts
            by_gain, by_offset = (errors * prior).sum(0), errors.sum(0)
            slopes = [[by_gain.sum()], [by_offset.sum()], by_gain, by_offset]
            scaled = [spread * np.array(slope) for spread, slope in zip(_SPREADS, slopes, strict=True)]
            gradient = np.concatenate([*scaled, self.spread * design.transposed_times(errors).ravel()])
            return ((np.logaddexp(0, logits) - truth * logits) * counts).sum(
                dtype=float
            ) + flat @ flat / 2, gradient + flat

        start = np.zeros(ends[-1] + labels * sum(block.shape[1] for block in design.blocks))
        options = {"maxiter": _LOGISTIC_STEPS, "maxcor": 5, "ftol": 1e-6}
        return parts(minimize(cost, start, jac=True, method="L-BFGS-B", options=options).x)

    def logits(self, found: Correction, prior: np.ndarray, rows: np.ndarray) -> np.ndarray:
        return found.gain * prior[rows] + self.design[rows] @ found.weights + found.offset
