"""What a preset looks at in order to choose its members."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from mlx.base.settings import Settings
from mlx.datasets import Dataset, Labels
from mlx.encoders import Encoder
from mlx.members.architecture import Architecture
from mlx.members.settings import shortlist_size

# Past these numbers of cells, the linear member's dense arrays make it slow or too large.
_ROWS_BY_LABELS, _FEATURES_BY_LABELS = 10_000_000, 20_000_000
_FEWEST_HELD_OUT_POSITIVES = 30  # Of the median label. On fewer, weights and thresholds follow their luck.
_MOST_ROWS_FOR_SLOW_FOLDS = 20_000


@dataclass(frozen=True)
class Problem:
    """The data, and what the user has fixed. `test_rows` have to be scored within `trainer.minutes` as well."""

    train: Dataset
    val: Dataset | None
    test_rows: int
    architecture: Architecture
    settings: Settings

    @property
    def labels(self) -> Labels:
        return self.train.truth

    @property
    def shortlist(self) -> int | None:
        return shortlist_size(self.settings.shortlist, len(self.labels.names))

    @property
    def has_few_rows(self) -> bool:
        """Whether one set of held-out rows would be too few to blend and calibrate on."""
        val = self.val
        positives = val.truth.positive_counts if val else self.settings.val_size * self.labels.positive_counts
        fewest = _FEWEST_HELD_OUT_POSITIVES / (2 if val else 1)  # A validation file takes no rows from training.
        return bool(np.median(positives) < fewest) and len(self.train) <= _MOST_ROWS_FOR_SLOW_FOLDS

    @cached_property
    def encoder(self) -> Encoder:
        """The main encoder, not yet fitted."""
        return self.architecture.build_encoder()

    @cached_property
    def sparse_columns(self) -> int:
        """About how wide a sparse matrix the main features offer to a linear model, or 0 if they offer none."""
        return self.encoder.sparse_columns(self.train.inputs)

    @property
    def needs_label_tree(self) -> bool:
        """Whether a label tree must be the run's linear model, in the place of an SVM for each label."""
        if not self.sparse_columns or self.architecture.input_encoders or self.architecture.of_bags:
            return False
        labels = len(self.labels.names)
        is_large = len(self.train) * labels > _ROWS_BY_LABELS or self.sparse_columns * labels > _FEATURES_BY_LABELS
        return is_large or bool(self.shortlist)
