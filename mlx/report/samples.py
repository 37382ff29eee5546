"""Rows that a model gives each label, for a person to judge where no labels can."""

from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np
import pandas as pd

from mlx.calibration import Prediction
from mlx.datasets import Dataset, LabelSpace
from mlx.report.templates import write_page

_ROWS_SHOWN, _MOST_LABELS = 3, 300


class LabelSamples(NamedTuple):
    """`surest` and `borderline` are rows of the pool, each with its probability. The latter just get the label."""

    label: str
    description: str
    share: float
    surest: list[tuple[int, float]]
    borderline: list[tuple[int, float]]


@dataclass(frozen=True)
class Samples:
    pool: Dataset
    by_label: list[LabelSamples]

    @classmethod
    def of(cls, pool: Dataset, prediction: Prediction, space: LabelSpace) -> Self:
        by_label, probabilities = [], prediction.probabilities
        for column, label in enumerate(space):
            order = np.argsort(-prediction.logits[:, column], kind="stable")
            chosen = order[prediction.chosen[order, column]]
            picked = (order[:_ROWS_SHOWN], chosen[_ROWS_SHOWN:][-_ROWS_SHOWN:])
            rows = ([(int(row), float(probabilities[row, column])) for row in some] for some in picked)
            by_label.append(LabelSamples(label, space.descriptions.get(label, ""), len(chosen) / len(pool), *rows))
        return cls(pool, by_label)

    def frame(self) -> pd.DataFrame:
        """Return each label's share of the rows, and the inputs of its surest ones."""
        rows = {
            each.label: [each.share, [self.pool.inputs.excerpt(row) for row, _ in each.surest]]
            for each in self.by_label
        }
        return pd.DataFrame.from_dict(rows, "index", columns=["share", "surest"])

    def write(self, path: Path) -> None:
        pool, samples = self.pool, self.by_label[:_MOST_LABELS]
        rows = {row for each in samples for row, _ in (*each.surest, *each.borderline)}
        shown = {row: {"id": pool.ids[row]} | pool.inputs.preview(row) for row in rows}
        write_page(path, "samples.html", samples=samples, rows=shown, source=pool.source, count=len(pool))
