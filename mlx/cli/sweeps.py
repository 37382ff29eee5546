"""What a `--multirun` prints: each job's overrides as it starts, and one table at the end."""

import json
import math
import re
from pathlib import Path
from typing import Any

from mlx.base.ownership import is_unchanged
from mlx.display import console

_COLUMNS = ("macro_f1", "micro_f1", "map")
_MOST_ENCODINGS = 4  # Of training and validation rows, for two encoders. A sweep over sizes must not fill the disk.


class Sweep:
    """The jobs that have run in this process, each with its overrides and its `out`."""

    def __init__(self) -> None:
        self.jobs: list[tuple[list[str], str | None]] = []
        self.encodings: dict[str, Any] = {}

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
        """Print the jobs that wrote metrics, the best on validation rows first, with the overrides that differ."""
        files = {number: Path(out, "metrics.json") for number, (_, out) in enumerate(self.jobs) if out}
        results = {number: json.loads(file.read_bytes()) for number, file in files.items() if is_unchanged(file)}
        if not results:
            return
        shared = set.intersection(*(set(overrides) for overrides, _ in self.jobs))
        splits = [split for split in ("val", "test") if all(split in result for result in results.values())]
        columns = [(split, name) for split in splits for name in _COLUMNS]
        figures = {job: [result[split][name] for split, name in columns] for job, result in results.items()}
        order = sorted(results, key=lambda job: -(figures[job][0] or 0)) if "val" in splits else list(results)

        def row(job: int) -> list[str]:
            differing = [
                override for override in self.jobs[job][0] if override not in shared and override[:4] != "out="
            ]
            return [
                str(job),
                " ".join(differing),
                *(f"{math.nan if value is None else value:.3f}" for value in figures[job]),
            ]

        console.table(["job", "overrides", *(f"{split}\n{name}" for split, name in columns)], map(row, order), 2)
        if "val" in splits:
            console.say(f"Ranked on validation macro_f1 alone. The best run: {self.jobs[order[0]][1]}", "bold")


def _as_typed(override: str) -> str:
    """Without the signs and quotes that only Hydra needs."""
    return re.sub(r"'([\w./-]+)'", r"\1", override.lstrip("+").removeprefix("encoder@"))
