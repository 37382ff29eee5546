"""Whether an augmentation leaves the labels as they are, which a flip does not if one of them is "left".

A ridge regression learns the labels from features of some training rows. Each row is left out in turn, and scored as it
is and as the augmentation changes it.
"""

import numpy as np

from mlx.datasets import Labels

_MOST_ROWS, _MOST_LABELS = 480, 1000
_ROWS_OF_A_LABEL = 24
_FEWEST_ROWS = 8  # A label is tested if it has this many positives and this many negatives.
_PLENTY_OF_ROWS = 30  # With this many of each, a label that the probe cannot learn also blocks the augmentation.
_PENALTIES = (0.03, 0.1, 0.3, 1.0, 3.0, 10.0)
_STANDARD_ERRORS = 2.5


def probe_rows(labels: Labels, rows: np.ndarray) -> np.ndarray:
    """Return some of `rows`: first a few positives of each label, the rarest first, and then any others."""
    rows = np.random.default_rng(0).permutation(rows)
    by_label = labels[rows].positive.tocsc()
    counts, is_taken = np.diff(by_label.indptr), np.zeros(len(rows), bool)
    for label in sorted(np.flatnonzero(counts >= _FEWEST_ROWS), key=counts.__getitem__):
        if is_taken.sum() >= _MOST_ROWS / 2:
            break
        is_taken[by_label.indices[by_label.indptr[label] : by_label.indptr[label + 1]][:_ROWS_OF_A_LABEL]] = True
    return np.sort(rows[np.argsort(~is_taken, kind="stable")[:_MOST_ROWS]])


class Probe:
    """Learns the labels from `features`, which are blocks of [rows, columns] that weigh the same."""

    def __init__(self, features: list[np.ndarray], labels: Labels) -> None:
        positives = labels.positive_counts
        smaller = np.minimum(positives, labels.known_counts - positives)
        tested = np.argsort(-smaller, kind="stable")[: min(np.count_nonzero(smaller >= _FEWEST_ROWS), _MOST_LABELS)]
        self.names, self.is_plentiful = [labels.names[j] for j in tested], smaller[tested] >= _PLENTY_OF_ROWS
        self.truth = labels.matrix[:, tested].toarray()
        self.means = [block.mean(axis=0) for block in features]
        self.spreads = [block.std(axis=0) + 0.1 * block.std(axis=0).mean() + 1e-9 for block in features]
        self.rows = self._standardised(features)
        targets = np.nan_to_num(self.truth - labels.priors()[tested])
        values, vectors = np.linalg.eigh(self.rows @ self.rows.T + 1)
        inverses = (vectors / (values + penalty) @ vectors.T for penalty in _PENALTIES)
        # The penalty with the least leave-one-out error.
        self.inverse = min(inverses, key=lambda matrix: np.square(matrix @ targets / matrix.diagonal()[:, None]).sum())
        self.weights = self.inverse @ targets

    def objection(self, changed: list[np.ndarray], least_share: float) -> str | None:
        """Return the reason to avoid the augmentation that gives these features, or None if it is harmless.

        Args:
            least_share: The share of each label's AUC above chance that the augmented rows must keep.
        """
        if not self.names:
            return "the rows are too few to tell what it does to the labels"
        before, after = self._scores(self.rows), self._scores(self._standardised(changed))
        unlearned = None
        for label, name in enumerate(self.names):
            plain, other = (_margins(scores[:, label], self.truth[:, label]) for scores in (before, after))
            if _is_positive([least_share * one - two for one, two in zip(plain, other, strict=True)]):
                return f"it changes the label {name!r}"
            if self.is_plentiful[label] and not _is_positive(plain):
                unlearned = unlearned or f"nothing shows that it keeps the label {name!r}"
        return unlearned

    def _standardised(self, features: list[np.ndarray]) -> np.ndarray:
        blocks = zip(features, self.means, self.spreads, strict=True)
        return np.hstack([(block - mean) / spread / np.sqrt(len(mean)) for block, mean, spread in blocks], dtype=float)

    def _scores(self, rows: np.ndarray) -> np.ndarray:
        """Return [rows, labels], with each row scored by the regression that leaves it out."""
        kernel = rows @ self.rows.T + 1
        leverage = (kernel * self.inverse).sum(axis=1) / self.inverse.diagonal()
        return kernel @ self.weights - leverage[:, None] * self.weights


def _margins(scores: np.ndarray, truth: np.ndarray) -> list[np.ndarray]:
    """Return for each positive, and for each negative, the share of its pairs in the right order minus the wrong."""
    signs = np.sign(scores[truth > 0][:, None] - scores[truth == 0])
    return [signs.mean(axis=1), signs.mean(axis=0)]


def _is_positive(margins: list[np.ndarray]) -> bool:
    """Whether the mean margin is above 0 beyond chance, by the variance of DeLong et al. (Biometrics 1988)."""
    return bool(margins[0].mean() > _STANDARD_ERRORS * np.sqrt(sum(side.var() / len(side) for side in margins)))
