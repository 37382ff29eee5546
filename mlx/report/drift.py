"""What `mlx drift` found, as Python sees it, as drift.json and as drift.html."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from mlx.evaluation.decay import Quality
from mlx.evaluation.drift import KINDS, Shift, clearest
from mlx.report.templates import write_page

_SHOWN, _LISTED = 12, 50
_ADVICE = {
    "nothing": "The sample shows no decay that matters, so neither recalibrating nor retraining is called for.",
    "label more": "These answers cannot tell if the model has decayed. Label more: raise count=, with a new out=.",
    "no earlier figure": "The model has no earlier figure to show decay by; data.val= gives earlier labelled rows.",
    "recalibrate": "Recalibrating is called for: it wins back much of what is lost, and needs no training.",
    "retrain": "Retraining is called for: the model has decayed, and new thresholds would not make up for it.",
}


@dataclass(frozen=True, repr=False)
class Drift:
    """What `mlx.drift` returns.

    Attributes:
        rows: How many were compared with the `reference`.
        shifts: Every test, the clearest first. `table` has them as a frame.
        segments: With `by=`, the same for each segment.
        strangest: The rows that least resemble the training rows, as far as they are unfamiliar.
        quality: With answers, the present figures with their intervals, and the `advice`.
        folder: Where the files were written, if they were.
        uncompared: The inputs, such as images, of which the reference holds nothing to compare with.
    """

    source: str
    reference: str
    rows: int
    fired: dict[str, int]
    shifts: list[Shift]
    segments: dict[str, "Drift"]
    strangest: list[dict[str, Any]]
    quality: Quality | None = None
    folder: Path | None = None
    uncompared: Sequence[str] = ()

    @property
    def drifted(self) -> bool:
        """Whether any test finds a difference. On rows like the training rows, under 5% of the files do."""
        return any(shift.drifted for shift in self.shifts)

    @property
    def table(self) -> pd.DataFrame:
        """A row for each test, with the share of the rows that had the trait `before`, and that have it `now`."""
        return pd.DataFrame(self.shifts, columns=Shift._fields)

    @property
    def advice(self) -> str:
        """What the answers call for, as a sentence."""
        return _ADVICE[self.quality.advice] if self.quality else ""

    def moved(self, kind: str, most: int = _SHOWN) -> list[Shift]:
        """Return the clearest shifts of "words", "columns", "embeddings", "labels" or "unfamiliar" that count."""
        return [shift for shift in clearest(self.shifts, kind, most) if shift.drifted]

    def __repr__(self) -> str:
        return f"Drift(rows={self.rows}, drifted={self.drifted})"

    def described(self) -> dict[str, Any]:
        tested = {shift.trait: shift for shift in self.shifts if shift.kind == "labels"}
        unknown = {"before": None, "p_value": None, "drifted": False}
        labels = {
            name: {key: getattr(tested[name], key) for key in unknown} if name in tested else unknown
            for name in self.fired
        }
        found: dict[str, Any] = {
            "drifted": self.drifted,
            "rows": self.rows,
            "labels": {name: own | {"now": self.fired[name] / self.rows} for name, own in labels.items()},
            **{kind: [shift.described() for shift in self.moved(kind, _LISTED)] for kind in KINDS[:3]},
            "unfamiliar": next((shift.described() for shift in self.shifts if shift.kind == "unfamiliar"), None),
        }
        found |= {"uncompared": list(self.uncompared)} if self.uncompared else {}
        found |= {"unfamiliar_ids": [row["id"] for row in self.strangest]} if self.strangest else {}
        found |= {"segments": {name: own.described() for name, own in self.segments.items()}} if self.segments else {}
        if self.quality:
            metrics = {name: estimate._asdict() for name, estimate in self.quality.metrics.items()}
            found["quality"] = self.quality._asdict() | {"metrics": metrics}
        return found

    def write_page(self, path: Path) -> None:
        shown = {kind: clearest(self.shifts, kind, _SHOWN) for kind in KINDS}
        write_page(path, "drift.html", drift=self, shown=shown)
