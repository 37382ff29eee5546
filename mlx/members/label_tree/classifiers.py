"""The linear classifiers at one node of a label tree. Their solver goes one row at a time, so Numba compiles it."""

import numpy as np

from mlx.base.compiled import compiled

# The square of the constant feature whose weight is the bias. At LIBLINEAR's 1, every step moves the bias, and so all
# the other rows' scores, as much as it moves the row's own; that takes three times as many passes to settle.
_BIAS_CURVATURE = np.float32(0.03)


@compiled
def fit_classifiers(
    offsets: np.ndarray,
    columns: np.ndarray,
    values: np.ndarray,
    signs: np.ndarray,
    costs: np.ndarray,
    orders: np.ndarray,
    weights: np.ndarray,
) -> None:
    """Fit a squared-hinge SVM for each child of a node, by dual coordinate descent (Hsieh et al., ICML 2008).

    Departures: all the children take each row together, so a feature's weights lie side by side and are worked on by
    vector instructions; and the number of passes is fixed, since rankings settle long before the weights do.

    Args:
        offsets, columns, values: The inputs [rows, width], as in CSR.
        signs: [rows, children], each 1, -1, or 0 for a cell to leave out.
        costs: [rows], the SVM's C for each.
        orders: The rows to visit, pass after pass.
        weights: [width + 1, children] with the biases last. They start where the penalty is least, and are updated.
    """
    children, bias = signs.shape[1], len(weights) - 1
    duals, steps = np.zeros(signs.shape, np.float32), np.zeros(children, np.float32)
    for row in orders:
        cells, ridge = range(np.uint64(offsets[row]), np.uint64(offsets[row + 1])), np.float32(0.5) / costs[row]
        curvature = ridge + _BIAS_CURVATURE
        for child in range(children):
            steps[child] = weights[bias, child]
        for cell in cells:
            column, value = np.uint32(columns[cell]), values[cell]
            curvature += value * value
            for child in range(children):
                steps[child] += weights[column, child] * value
        for child in range(children):
            sign, dual = np.float32(signs[row, child]), duals[row, child]
            step = max((np.float32(1) - sign * steps[child] - ridge * dual) / curvature, -dual)
            duals[row, child], steps[child] = dual + step, sign * step
            weights[bias, child] += sign * step * _BIAS_CURVATURE
        for cell in cells:
            column, value = np.uint32(columns[cell]), values[cell]
            for child in range(children):
                weights[column, child] += steps[child] * value
