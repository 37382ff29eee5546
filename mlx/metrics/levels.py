"""Metrics for labels in a hierarchy."""

import numpy as np

from mlx.metrics.ranking import defined_mean
from mlx.metrics.sets import Counts


def level_metrics(counts: Counts, average_precisions: np.ndarray, levels: np.ndarray) -> dict[str, float]:
    """Return `hierarchical_f1`, and each level's micro-F1 and mAP. All arguments are [labels].

    The first is the F1 of all cells once truth and predictions have their ancestors (Kiritchenko et al., 2006), which
    the `counts` must have.
    """

    def f1(chosen: np.ndarray) -> float:
        return float(Counts(*(count[chosen].sum(keepdims=True) for count in counts)).rates()["f1"][0])

    figures = {"hierarchical_f1": f1(levels > 0)}
    for level in range(1, levels.max() + 1):
        in_level = levels == level
        figures[f"level_{level}_micro_f1"] = f1(in_level)
        figures[f"level_{level}_map"] = defined_mean(average_precisions[in_level])
    return figures
