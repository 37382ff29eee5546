"""Whether a decision rule reached what it was asked to."""

from typing import NamedTuple

import numpy as np

from mlx.base.errors import listing
from mlx.metrics.sets import Counts


class Goal(NamedTuple):
    """`reached` is over all cells together. `short` has each label that fell short, with its own figure."""

    measure: str
    asked: np.ndarray
    reached: float
    judged: int
    short: dict[str, float]

    @classmethod
    def of_labels(cls, measure: str, asked: np.ndarray, counts: Counts, names: list[str]) -> "Goal":
        """A label that is never given has no precision, and one that is never true has no recall."""
        trials = counts.predicted if measure == "precision" else counts.positives
        rates = counts.rates()[measure]
        short = np.flatnonzero((trials > 0) & (rates < asked - 1e-9))
        reached = counts.hits.sum() / trials.sum() if trials.any() else np.nan
        by_name = {names[label]: float(rates[label]) for label in short[np.argsort(rates[short], kind="stable")]}
        return cls(measure, asked, float(reached), int(np.count_nonzero(trials)), by_name)

    @classmethod
    def of_misses(cls, asked: np.ndarray, by_row: Counts) -> "Goal":
        """The mean share of a row's labels that is missed."""
        missed = (by_row.positives - by_row.hits) / np.maximum(by_row.positives, 1)
        return cls("miss_rate", asked, float(missed[by_row.known > 0].mean()), 0, {})

    def metrics(self) -> dict[str, float]:
        figures = {"": self.asked.mean(), "_reached": self.reached, "_labels_short": len(self.short)}
        return {f"goal_{self.measure}{name}": value for name, value in figures.items()}

    def sentence(self, split: str) -> str:
        asked = " to ".join(dict.fromkeys(f"{value:g}" for value in (self.asked.min(), self.asked.max())))
        goal = f"The goal was a {self.measure.replace('_', ' ')} of {asked}"
        if np.isnan(self.reached):
            return f"{goal}; on {split} there is nothing to measure it on."
        sentence = f"{goal}; on {split} it is {self.reached:.3f}."
        if not self.judged:
            return sentence
        short = listing(f"{name} ({rate:.2f})" for name, rate in self.short.items())
        count = f"{len(self.short):,} of {self.judged:,} labels fell short"
        return f"{sentence} {count}: {short}." if short else f"{sentence} {count}."
