"""A linear SVM that looks for each label's own few features."""

from collections.abc import Sequence

import numpy as np
from scipy import sparse

from mlx.members.linear import LinearMember

_DENSE_SHARE = 0.75
_SPREADS = (0.01, 30.0)


class KeywordMember(LinearMember):
    """An SVM whose penalty on a weight is lower the more its feature correlates with its label.

    The plain SVM spreads a label's weight over all the features of its positives, and this one puts it on a few, so the
    two err differently. It follows the NBSVM of Wang and Manning, "Baselines and Bigrams" (ACL 2012). Departure: a
    feature is scaled by its correlation with the label and not by its log-count ratio, which overrates rare features.
    """

    def __init__(
        self, cost: float | None = 0.1, name_weight: float | None = None, inputs: Sequence[str] | None = None
    ) -> None:
        super().__init__(cost, name_weight, inputs)

    def spreads(self, inputs: sparse.csr_array, truth: np.ndarray) -> np.ndarray:
        rows, marks = len(truth), inputs.copy()
        is_dense = np.bincount(inputs.indices, minlength=inputs.shape[1]) > _DENSE_SHARE * rows
        marks.data = np.where(is_dense[inputs.indices], inputs.data, 1)  # Of a sparse feature, only its presence.
        targets = np.nan_to_num(truth - np.nansum(truth, axis=0) / np.maximum((truth >= 0).sum(axis=0), 1))
        variances = marks.power(2).sum(axis=0) - marks.sum(axis=0) ** 2 / rows
        sizes = np.abs(marks.T @ targets) / np.sqrt(np.maximum(variances, 0) + 0.5)[:, None]
        # Scaled so that each label sees rows of about unit length, as the plain SVM does.
        lengths = np.sqrt(inputs.power(2).sum(axis=0) @ sizes**2 / rows)
        return (sizes / np.maximum(lengths, 1e-9)).clip(*_SPREADS).astype(np.float32)
