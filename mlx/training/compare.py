"""The results of `mlx compare`: each entry's metrics for every seed."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from mlx.evaluation.ties import tied_with

Result = dict[str, Any]  # Metrics by split, "seconds", and the bootstrap's "replicates" of the validation ones.
METRICS = ["macro_f1", "micro_f1", "map", "lrap", "subset_accuracy"]


@dataclass(frozen=True, repr=False)
class Comparison:
    """What `mlx.compare` returns. A notebook displays its leaderboard.

    Attributes:
        results: Each entry's metrics for every seed, the best entry first.
        best: The folder of the best mlx model, for `mlx.load`.
        metric: What ranks the entries, on the validation rows.
    """

    results: dict[str, list[Result]]
    best: Path
    metric: str = "macro_f1"

    @property
    def leaderboard(self) -> pd.DataFrame:
        """A row for each entry, the best first, with the mean and the standard deviation of each metric."""
        columns = [(split, name) for split in self.splits for name in dict.fromkeys([self.metric, *METRICS])]
        titles = [f"{split}_{name}{end}" for split, name in columns for end in ("", "_std")]
        rows = [[figure for column in columns for figure in self.spread(name, *column)] for name in self.results]
        frame = pd.DataFrame(rows, pd.Index(self.results, name="model"), titles).round(5)
        seconds = [round(self.seconds(name), 2) for name in self.results]
        return frame.assign(seconds=seconds, tied_with_best=frame.index.isin([frame.index[0], *self.tied]))

    @property
    def tied(self) -> list[str]:
        """The entries whose gap to the first is within the noise of the seeds and of the validation rows."""
        entries = {
            name: [(result["val"][self.metric], result.get("replicates", {}).get(self.metric)) for result in results]
            for name, results in self.results.items()
        }
        return tied_with(next(iter(entries)), entries)

    def __repr__(self) -> str:
        return repr(self.leaderboard)

    def _repr_html_(self) -> str:
        return self.leaderboard.to_html()

    @property
    def splits(self) -> list[str]:
        """The splits that were measured."""
        return [split for split in ("val", "test") if split in next(iter(self.results.values()))[0]]

    def spread(self, name: str, split: str, metric: str) -> tuple[float, float]:
        """Return an entry's mean and standard deviation over the seeds."""
        values = np.array([result[split][metric] for result in self.results[name]], float)
        return float(values.mean()), float(values.std(ddof=len(values) > 1))

    def seconds(self, name: str) -> float:
        """Return the mean time that one seed of an entry took."""
        return float(np.mean([result["seconds"] for result in self.results[name]]))
