"""What TensorBoard shows of a network beyond the loop's own figures. Each look takes a small share of the training."""

from contextlib import suppress
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from mlx.base.errors import MlxError
from mlx.calibration import HeldOut
from mlx.members.neural.validation import cross_entropy
from mlx.metrics import ranking

if TYPE_CHECKING:
    from mlx.members.neural.loop import Loop

MOST_LABELS = 50
_SHARE_OF_ROWS = 0.02  # Scoring a row takes a third of the work of training on it.
_TRAINING_ROWS, _PROJECTED_ROWS, _DECODED_ROWS = (48, 1000), (64, 1000), 16


class Glimpse(NamedTuple):
    """A trained network's view of some validation rows.

    Attributes:
        rows: Positions among the run's validation rows.
        vectors: [rows, width].
        sets: For a head that decodes, its label sets of the first rows, as bool [some rows, labels].
    """

    rows: np.ndarray
    vectors: np.ndarray
    sets: np.ndarray | None


class Watcher:
    """Looks at the first fold's model."""

    def __init__(self, loop: "Loop") -> None:
        self.loop, self.folds, self.network = loop, loop.folds, loop.network
        self.rows_an_epoch = sum(map(len, self.folds.training_rows))
        self.sample = _some(self.folds.training_rows[0], _SHARE_OF_ROWS * self.rows_an_epoch, _TRAINING_ROWS)
        self.sample_labels = self.folds.labels[self.sample]
        self.labels = np.argsort(-self.folds.labels.positive_counts, kind="stable")[:MOST_LABELS]

    def training_figures(self) -> dict[str, float]:
        """Return the metrics of a fixed sample of training rows, scored as held-out ones are."""
        with suppress(MlxError):  # An input that has become unreadable is for the loop to report.
            scores = HeldOut(self.network.score_rows(self.folds.inputs, self.sample, 0), self.sample_labels)
            if np.isfinite(scores.scores).all():
                figures = ranking.row_metrics(scores.cells.by_row()) | ranking.break_even_f1(
                    by_label := scores.by_label()
                )
                figures |= ranking.label_metrics(by_label)
                figures = {name: figures[name] for name in ("map", "lrap", "micro_f1")}
                figures |= {} if self.network.heads[0].is_distribution else {"loss": cross_entropy(scores)}
                return {f"train/{name}": value for name, value in figures.items()}
        return {}

    def label_precisions(self, held_out: HeldOut) -> dict[str, float]:
        """Return the held-out average precision of the commonest labels."""
        precisions, names = ranking.average_precision(held_out.by_label()), held_out.labels.names
        return {f"val_ap/{names[label]}": precisions[label] for label in self.labels if precisions[label] >= 0}

    def glimpse(self) -> Glimpse:
        folds, wanted = self.folds, _SHARE_OF_ROWS * self.rows_an_epoch * self.loop.epochs_begun
        if inputs := folds.val_inputs:
            rows = positions = _some(np.arange(len(inputs)), wanted, _PROJECTED_ROWS)
        else:
            inputs, rows = folds.inputs, _some(np.flatnonzero(folds.fold_of_row == 0), wanted, _PROJECTED_ROWS)
            positions = np.searchsorted(np.flatnonzero(folds.fold_of_row >= 0), rows)
        decodes = self.network.heads[0].decodes() and not self.network.shortlist
        sets = self.network.score_rows(inputs, rows[:_DECODED_ROWS], 0, True).sets if decodes else None
        return Glimpse(positions, self.network.pooled(inputs, rows).numpy(), sets)


def _some(rows: np.ndarray, count: float, bounds: tuple[int, int]) -> np.ndarray:
    return np.random.default_rng(0).permutation(rows)[: int(np.clip(count, *bounds))]
