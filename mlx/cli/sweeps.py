"""What a `--multirun` prints: each job's overrides as it starts, and one table at the end."""

import json
import re
from pathlib import Path
from typing import TYPE_CHECKING, Any

from mlx.base.ownership import is_unchanged
from mlx.display import console

if TYPE_CHECKING:
    from mlx.evaluation import Evaluation

_COLUMNS = ("macro_f1", "micro_f1", "map")
_MOST_ENCODINGS = 4  # Of training and validation rows, for two encoders. A sweep over sizes must not fill the disk.


class Sweep:
    """The jobs that have run in this process, each with its overrides and its `out`."""

    def __init__(self) -> None:
        self.jobs: list[tuple[list[str], str | None]] = []
        self.encodings: dict[str, Any] = {}
        self.replicates: dict[int, Any] = {}

    def validated(self, evaluation: "Evaluation") -> None:
        """Keep what the rows' noise does to the present job's figure."""
        self.replicates[len(self.jobs) - 1] = evaluation.outcomes.replicates[_COLUMNS[0]]

    def shared_encodings(self) -> dict[str, Any]:
        """Return the outputs of frozen encoders and fronts that the next job may reuse, which are the latest few."""
        for key in list(self.encodings)[:-_MOST_ENCODINGS]:
            del self.encodings[key]
        return self.encodings

    def start_job(self, overrides: list[str], out: str | None) -> None:
        shown = [_as_typed(override) for override in overrides]
        console.say()
        console.say(f"Job {len(self.jobs)}: {' '.join(shown)}", "bold")
        self.jobs.append((shown, out))

    def show(self) -> None:
        """Print the jobs that wrote metrics, the best on validation rows first. Seeds of one setting are averaged."""
        files = {number: Path(out, "metrics.json") for number, (_, out) in enumerate(self.jobs) if out}
        results = {number: json.loads(file.read_bytes()) for number, file in files.items() if is_unchanged(file)}
        if not results:
            return
        import numpy as np  # A job has imported these by now.

        from mlx.evaluation.ties import tied_with

        shared, entries = set.intersection(*(set(overrides) for overrides, _ in self.jobs)), dict[str, list[int]]()
        for job in results:
            differing = (
                each for each in self.jobs[job][0] if each not in shared and not each.startswith(("out=", "seed="))
            )
            entries.setdefault(" ".join(differing), []).append(job)
        splits = [split for split in ("val", "test") if all(split in result for result in results.values())]
        columns = [(split, name) for split in splits for name in _COLUMNS]
        figures = {
            job: np.array([result[split][name] for split, name in columns], float) for job, result in results.items()
        }
        means = {name: np.mean([figures[job] for job in jobs], axis=0) for name, jobs in entries.items()}
        order = sorted(entries, key=lambda name: -np.nan_to_num(means[name][0])) if "val" in splits else list(entries)
        rows = ([",".join(map(str, entries[name])), name, *(f"{value:.3f}" for value in means[name])] for name in order)
        console.table(["job", "overrides", *(f"{split}\n{name}" for split, name in columns)], rows, 2)
        if "val" not in splits:
            return
        seeds = {name: [(figures[job][0], self.replicates.get(job)) for job in entries[name]] for name in order}
        if tied := tied_with(order[0], seeds):
            console.say(f"These are tied with the best, within the noise of rows and seeds: {'; '.join(tied)}.")
        first = "The first of the tied runs" if tied else "The best run"
        console.say(f"Ranked on validation macro_f1 alone. {first}: {self.jobs[entries[order[0]][0]][1]}", "bold")


def _as_typed(override: str) -> str:
    """Without the signs and quotes that only Hydra needs."""
    return re.sub(r"'([\w./-]+)'", r"\1", override.lstrip("+").removeprefix("encoder@"))
