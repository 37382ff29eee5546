"""How a model differs from an earlier one on the same rows, overall and in each segment."""

import logging
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd
from scipy import sparse

from mlx.base.errors import listing, require
from mlx.base.meanings import LOWER_IS_BETTER
from mlx.calibration import HeldOut, Scored
from mlx.datasets import Dataset, Inputs, Labels
from mlx.datasets.checks.label_sets import map_setting
from mlx.datasets.learned_rows import UNSEEN
from mlx.evaluation import Evaluation, evaluate
from mlx.evaluation.intervals import Estimate
from mlx.model import Model

log = logging.getLogger(__name__)

_MOST_LABELS = 5000


@dataclass(frozen=True)
class Change:
    """Two models' results on the same rows and labels. Every difference is the model's figure less the baseline's."""

    model: Evaluation
    baseline: Evaluation

    @cached_property
    def difference(self) -> dict[str, Estimate]:
        """Each main metric's difference as its `value`, with the `low` and `high` ends of a paired 95% interval."""
        new, old = self.model.outcomes, self.baseline.outcomes
        return {
            name: Estimate.of_difference(name, value, new.replicates[name] - old.replicates[name], new.unit_count)
            for name in new.replicates
            if name in old.replicates and not np.isnan(value := self.model.metrics[name] - self.baseline.metrics[name])
        }

    def verdict(self, metric: str) -> str:
        """Return what the interval shows, in words."""
        if self.model.is_too_small or metric not in self.difference:
            return "too small to judge"
        _, low, high = self.difference[metric]
        return (
            "no clear change" if low <= 0 <= high else "better" if (low > 0) != (metric in LOWER_IS_BETTER) else "worse"
        )

    @cached_property
    def by_label(self) -> pd.DataFrame:
        """Each label's F1 with both models, and their `difference` with its `low` and `high`, the worst first."""
        new, old = self.model.by_label, self.baseline.by_label
        shared = new[new.index.isin(old.index) & (new["support"] > 0)].nlargest(_MOST_LABELS, "support")
        names = shared.index
        sides = [(self.model, new), (self.baseline, old)]
        ours, theirs = (side.outcomes.label_f1(table.index.get_indexer(names)) for side, table in sides)
        # Resampling cannot show the cells that happened not to change, so one more is allowed for (Agresti and Min).
        of_one_cell = 2 / (2 * shared["support"] + shared["predicted"] + old["predicted"][names]) * 1.5
        difference, margin = shared["f1"] - old["f1"][names], 1.96 * np.hypot((ours - theirs).std(axis=1), of_one_cell)
        columns = {"support": shared["support"], "baseline_f1": old["f1"][names], "f1": shared["f1"]}
        ends = {"low": (difference - margin).clip(lower=-1), "high": (difference + margin).clip(upper=1)}
        return pd.DataFrame(columns | {"difference": difference} | ends).sort_values("high", kind="stable")

    @cached_property
    def errors_added(self) -> np.ndarray:
        """For each row, how many more of its cells the model has wrong."""
        new, old = ((side.outcomes.missed + side.outcomes.wrong).sum(axis=1) for side in (self.model, self.baseline))
        return new - old


class Pairing:
    """The rows and labels on which two models can fairly be compared.

    Args:
        scored: The model's raw scores of the `rows`.
        inputs: The same rows as the baseline reads them.
    """

    def __init__(self, model: Model, baseline: Model, rows: Dataset, scored: HeldOut, inputs: Inputs) -> None:
        self.model, self.baseline, self.dataset, self.scored = model, baseline, rows, scored
        self.of_baseline = Scored.joined(list(baseline.raw_chunks(baseline.checked_inputs(inputs))))
        others = rows.other_labels or Labels([], sparse.csr_array((len(rows), 0), dtype=np.float32))
        dropped = model.label_space.unknown_names(baseline.labels)
        gained = baseline.label_space.unknown_names(model.labels)
        unexplained = others.space.unknown_names(dropped)
        advice = map_setting({name: "NEW" if len(gained) != 1 else gained[0] for name in unexplained[:20]})
        require(
            not unexplained,
            f"the baseline has the labels {listing(map(repr, unexplained))}, which the model and {rows.source} lack; "
            f"say what became of them, as in {advice}, with null for one that was retired",
        )
        if gained:
            log.info(f"the baseline lacks these labels, so the differences leave them out: {listing(gained)}")
        self.truth = rows.truth.unknown_in(model.label_space.positions(gained))
        self.dropped = others.aligned(dropped) if dropped else None
        both = Labels([*model.labels, *others.names], sparse.hstack([rows.truth.matrix, others.matrix], format="csr"))
        self.truth_for_baseline = both.aligned(baseline.label_space)
        uses = np.maximum(model.learned_rows.uses(rows), baseline.learned_rows.uses(replace(rows, inputs=inputs)))
        self.is_unseen = uses == UNSEEN
        require(self.is_unseen.any(), f"{rows.source}: one of the two models has learned all its rows; give new ones")
        if learned := np.count_nonzero(~self.is_unseen):
            log.warning(f"{rows.source}: the differences leave out {learned:,} rows that one of the models has learned")

    def change(self, rows: np.ndarray) -> Change | None:
        """Return None where these rows have nothing to compare on."""
        rows = rows[self.is_unseen[rows]]
        if not len(rows) or not self.truth[rows].known_counts.any():
            return None
        ours = HeldOut(self.scored.scored, self.truth)[rows]
        new = evaluate(self.model, ours, other_labels=self.dropped and self.dropped[rows])
        old = evaluate(self.baseline, HeldOut(self.of_baseline, self.truth_for_baseline)[rows])
        return Change(*(replace(side, rows=rows, units=self.dataset.units[rows]) for side in (new, old)))
