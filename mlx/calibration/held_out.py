"""Scores on rows that the model was not trained on, from which calibration and rules are fitted."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
from scipy import sparse
from scipy.special import softmax

from mlx.calibration.scored import Scored
from mlx.datasets import Labels
from mlx.metrics import ranking
from mlx.metrics.distributions import distribution_metrics
from mlx.metrics.ranks import Cells, Ranks
from mlx.metrics.shortlists import Shortlists

_CSR_PARTS = ("data", "indices", "indptr")


@dataclass(frozen=True)
class HeldOut:
    scored: Scored
    labels: Labels

    def __getitem__(self, rows: np.ndarray | slice) -> "HeldOut":
        return HeldOut(self.scored[rows], self.labels[rows])

    def with_scores(self, values: np.ndarray) -> "HeldOut":
        return HeldOut(replace(self.scored, values=values), self.labels)

    def arrays(self) -> dict[str, np.ndarray]:
        """Return the scores and the labels as named arrays, for a file."""
        arrays = {f"scored.{name}": part for name, part in self.scored.arrays().items()}
        return arrays | {f"labels.{name}": getattr(self.labels.matrix, name) for name in _CSR_PARTS}

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, np.ndarray], names: list[str]) -> Self:
        scored = Scored(**{key.partition(".")[2]: part for key, part in arrays.items() if key.startswith("scored.")})
        cells = tuple(arrays[f"labels.{name}"] for name in _CSR_PARTS)
        return cls(scored, Labels(names, sparse.csr_array(cells, shape=(len(scored), len(names)))))

    @property
    def scores(self) -> np.ndarray:
        return self.scored.values

    @cached_property
    def truth(self) -> np.ndarray:
        """Shaped like `scores`, with NaN for unknown."""
        return self.scored.truth(self.labels.matrix)

    @cached_property
    def cells(self) -> Cells | Shortlists:
        return self.scored.cells(self.labels.matrix)

    def by_label(self) -> Ranks:
        return self.cells.by_label()

    def column(self, label: int) -> tuple[np.ndarray, np.ndarray]:
        """One label's scores and truth, on the rows where it is known and was scored."""
        entries = (self.scored.labels == label) & ~np.isnan(self.truth)
        return self.scores[entries], self.truth[entries]

    def validation_metrics(self, distribution: bool = False) -> tuple[dict[str, float], float]:
        """Return the ranking metrics and the break-even F1, and the one figure that picks the best epoch.

        That is the mean of mAP and LRAP. Once both are at their ceiling, as on an easy task, a wider margin between the
        classes still counts. For label distributions it is the KL divergence, negated.
        """
        by_label = self.by_label()
        metrics = ranking.label_metrics(by_label) | ranking.break_even_f1(by_label)
        metrics |= ranking.row_metrics(self.cells.by_row())
        if distribution:
            metrics |= distribution_metrics(self.truth, softmax(self.scores, axis=1))
            return metrics, -metrics["kl"]
        merit = np.nan_to_num((metrics["map"] + metrics["lrap"]) / 2)
        if merit in (0, 1):
            signs = np.where(self.truth > 0, 1, self.truth - 1)
            merit += 1e-3 * np.nan_to_num(np.nanmean(np.tanh(self.scores / 2) * signs))
        return metrics, float(merit)
