"""The two loops of a label tree that go one row at a time, which NumPy cannot vectorise and Numba compiles."""

import numpy as np
from numba import njit

_MOST_PASSES, _TOLERANCE = 20, 0.1

compiled = njit(cache=True, nogil=True, fastmath=True)


@compiled
def fit_classifiers(
    offsets: np.ndarray, columns: np.ndarray, values: np.ndarray, width: int, signs: np.ndarray, costs: np.ndarray
) -> np.ndarray:
    """Fit a squared-hinge SVM for each row of `signs`, by dual coordinate descent (Hsieh et al., ICML 2008).

    Args:
        offsets, columns, values: The inputs [rows, width], as in CSR.
        signs: [classifiers, rows], each 1, -1, or 0 for a row to leave out.
        costs: [rows], the SVM's C for each.

    Returns:
        [classifiers, width + 1] weights, with the bias last.
    """
    np.random.seed(0)  # noqa: NPY002 (Numba's own generator, which is one for each thread)
    weights, rows = np.zeros((len(signs), width + 1), np.float32), len(costs)
    ridge, curvature, known = np.empty(rows), np.empty(rows), np.empty(rows, np.int64)
    for row in range(rows):
        ridge[row] = 0.5 / costs[row]
        curvature[row] = ridge[row] + 1
        for cell in range(offsets[row], offsets[row + 1]):
            curvature[row] += values[cell] * values[cell]
    for index in range(len(signs)):
        own, sign, duals, count = weights[index], signs[index], np.zeros(rows, np.float32), 0
        for row in range(rows):
            known[count], count = row, count + (sign[row] != 0)
        active, highest_before = count, np.inf
        for _ in range(_MOST_PASSES):
            for place in range(active):
                other = int(np.random.random() * (place + 1))  # noqa: NPY002
                known[place], known[other] = known[other], known[place]
            highest, lowest, place = 0.0, 0.0, 0
            while place < active:
                row, score = known[place], own[width]
                cells = range(np.uint64(offsets[row]), np.uint64(offsets[row + 1]))
                for entry in cells:
                    score += own[np.uint32(columns[entry])] * values[entry]
                slope = sign[row] * score - 1 + ridge[row] * duals[row]
                if duals[row] == 0 and slope > highest_before:  # Far past the margin: set aside until the last check.
                    active -= 1
                    known[place], known[active] = known[active], row
                    continue
                place += 1
                if duals[row] > 0 or slope < 0:
                    highest, lowest = max(highest, slope), min(lowest, slope)
                    step = max(-slope / curvature[row], -duals[row])
                    duals[row] += step
                    change = np.float32(step * sign[row])
                    own[width] += change
                    for entry in cells:
                        own[np.uint32(columns[entry])] += change * values[entry]
            if highest - lowest > _TOLERANCE:
                highest_before = highest if highest > 0 else np.inf
            elif active == count:
                break
            else:
                active, highest_before = count, np.inf
    return weights


@compiled
def margins_between_halves(
    offsets: np.ndarray, columns: np.ndarray, values: np.ndarray, labels: np.ndarray, centres: np.ndarray
) -> tuple[np.ndarray, float]:
    """Return how much nearer each of `labels` is to their second half than to their first, and the halves' coherence.

    Args:
        offsets, columns, values: Each label's vector of length 1, as in CSR.
        centres: [2, width] zeros to work in, which are left so.
    """
    half, lengths, margins = len(labels) // 2, np.zeros(2), np.zeros(len(labels))
    for place in range(len(labels)):
        side = int(place >= half)
        for cell in range(offsets[labels[place]], offsets[labels[place] + 1]):
            lengths[side] += values[cell] * (2 * centres[side, columns[cell]] + values[cell])
            centres[side, columns[cell]] += values[cell]
    first, second = (lengths[0] + 1e-12) ** 0.5, (lengths[1] + 1e-12) ** 0.5
    for place in range(len(labels)):
        # Without the label's own part in its centre, which would hold it wherever it started.
        own = 1 / second if place >= half else -1 / first
        for cell in range(offsets[labels[place]], offsets[labels[place] + 1]):
            between = centres[1, columns[cell]] / second - centres[0, columns[cell]] / first
            margins[place] += values[cell] * (between - own * values[cell])
    for place in range(len(labels)):
        for cell in range(offsets[labels[place]], offsets[labels[place] + 1]):
            centres[int(place >= half), columns[cell]] = 0
    return margins, first + second
