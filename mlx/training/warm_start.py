"""A warm start: `init=` fine-tunes a trained model on data whose labels may differ."""

import logging
import tempfile
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from mlx.base.components import Choice, Component
from mlx.base.errors import listing, require
from mlx.calibration import CutRule
from mlx.datasets import Dataset, Labels, ReadOptions
from mlx.datasets.learned_rows import TRAINED, UNSEEN, VALIDATED
from mlx.datasets.modalities import modality
from mlx.encoders import Encoder
from mlx.members import Previous
from mlx.members.architecture import GROUPS, Architecture, encoder_choices
from mlx.members.folds import labelled_rows
from mlx.model import Model

log = logging.getLogger(__name__)

_FEW_LEARNED_ROWS = 0.05
_FREE_ENCODER_OPTIONS = {
    "frozen",
    "augment",
    "dropout",
    "input_dropout",
    "train_embeddings",
    "skip_path",
    "drop_inputs",
    "transform",
    "start_scale",
    "lora",
    "checkpointing",
    "crop",
}


@dataclass(frozen=True)
class WarmStart:
    """A trained model for a new run to start from.

    Attributes:
        keep_labels: As the setting. With None, the labels that the new data lacks are kept.
    """

    model: Model
    keep_labels: bool | None = False

    @property
    def has_network(self) -> bool:
        return "neural" in self.model.members

    def labels_at_stake(self, labels: Labels) -> np.ndarray:
        """Return the model's labels that may stay as they are. If any may, its labels come first in `labels`."""
        if self.keep_labels is False or labels.names[: len(earlier := self.model.labels)] != earlier:
            return np.empty(0, int)
        if self.keep_labels:
            return np.arange(len(earlier))
        lacking = np.flatnonzero(labels.positive_counts[: len(earlier)] == 0)
        is_lost = (np.array(self.model.support.positives) > 0) | (labels.known_counts[: len(earlier)] == 0)
        return lacking if is_lost[np.setdiff1d(lacking, self.model.support.unseen).astype(int)].any() else lacking[:0]

    def check_keeping(self, architecture: Architecture, labels: Labels, shortlist: int | None) -> None:
        rule, earlier = architecture.decision, self.model.architecture.decision
        is_shares = self.model.calibration.distribution or (
            architecture.loss and architecture.loss.build().is_distribution
        )
        is_by_label = issubclass(earlier.cls, CutRule) or not (self.model.rule.learned or self.model.rule.needs_sets)
        obstacles = {
            "needs every score of a row, but only a shortlist is kept": shortlist or self.model.shortlists,
            "cannot add labels to shares that add up to 1": is_shares,
            f"keeps the thresholds, so decision={earlier.name} must stay": rule.cls is not earlier.cls,
            f"needs a rule that has a threshold for each label, which decision={rule.name} is not": not is_by_label,
        }
        lacking = listing([self.model.labels[label] for label in self.labels_at_stake(labels)])
        what = "keep_labels" if self.keep_labels else f"the new data lacks the labels {lacking}, and keeping them"
        for reason, applies in obstacles.items():
            require(not applies, f"{what} {reason}; keep_labels=false trains a model of the new data's labels alone")

    def reading(self, new: ReadOptions, labels: Labels) -> ReadOptions:
        """Return how the new model reads files: with the label columns of this one too, if its labels are kept."""
        old = self.model.reading
        if not len(self.labels_at_stake(labels)) or not isinstance(old.labels, list):
            return new
        return replace(new, labels=list(dict.fromkeys([*old.labels, *new.named("labels")])))

    def keep_folds(
        self, train: Dataset, uses: np.ndarray, fold_of_row: np.ndarray, count: int, has_val: bool
    ) -> np.ndarray:
        """Hold a row that the model has learned out only from the fold model that never saw it, if there is one.

        Args:
            uses: [rows] what the model has done with each, as `LearnedRows.uses` says.
        """
        if not self.model.learned_rows:
            log.warning(
                "the init model is of an earlier release, and lacks its run; give it only rows that it has not learned"
            )
        if (count == 1 and has_val) or (uses == UNSEEN).all():
            return fold_of_row
        learned = pd.Series(np.where(uses >= TRAINED, uses, np.nan)).groupby(train.units)
        lowest, highest = (learned.transform(own).to_numpy() for own in ("min", "max"))
        is_new = np.isnan(lowest)
        kept = np.where(is_new, fold_of_row, np.where((lowest == highest) & (highest < count), highest, -1)).astype(int)
        if count == 1 and (kept == 0).sum() < (fold_of_row == 0).sum():  # The earlier hold-out serves again.
            kept[is_new & np.isin(train.units, train.units[uses == VALIDATED])] = 0
        if (~is_new).mean() <= _FEW_LEARNED_ROWS:  # Then every member can start from the model's weights.
            kept[~is_new] = -1
        kept[np.setdiff1d(np.arange(len(train)), labelled_rows(train))] = -1
        require(
            np.isin(np.arange(count), kept).all() and (kept != 0).any(),
            f"{train.source}: the init model has learned too many of these rows to hold any out of {count} folds; "
            f"say trainer.folds={self.model.folds}, or give new rows as data.val with trainer.folds=1",
        )
        return kept

    def restore(self, encoder: Encoder) -> None:
        """Give a new encoder the model's preprocessing and layers."""
        with tempfile.TemporaryDirectory() as folder:
            encoder.restore(self.model.encoder.save(Path(folder)), Path(folder))
        if encoder.augments_by_default:  # Its augmentations are tried before the members take over their weights.
            encoder.load_state_dict(self.model.encoder.state_dict())

    def previous(self, seen_rows: np.ndarray) -> Previous:
        """Return what the new run's members can start from."""
        return Previous(dict(self.model.on_cpu().blend.members), self.model.label_space, seen_rows)

    def choices(self, given: Mapping[str, Choice | None]) -> dict[str, Any]:
        """Return the arguments of `Architecture.choose`: the model's components, changed as `given` says."""
        saved, kinds = self.model.architecture, [part.kind for part in self.model.schema.parts.values()]
        by_setting = {setting: choice for setting, choice in given.items() if setting not in GROUPS}
        encoders = encoder_choices(kinds or [self.model.encoder.unwrapped.kind], given.get("encoder"), by_setting)
        chosen: dict[str, Any] = {}
        for kind, choice in encoders.items():
            setting, old = (
                (modality(kind).encoder_setting, own)
                if (own := saved.input_encoders.get(kind))
                else ("encoder", saved.encoder)
            )
            rate = {"lr": choice.pop("lr")} if own and "lr" in choice else {}
            new = changed(old, choice, setting)
            require(new.cls is old.cls, f"the init model has {setting}={old.name}, which must stay")
            for name, value in old.options.items():
                is_free = name in _FREE_ENCODER_OPTIONS or new.options[name] == value
                require(is_free, f"{setting}.{name} is {value} in the init model, and cannot change")
            chosen[setting] = {"_target_": new, **rate} if rate else new
        chosen |= {group: changed(getattr(saved, group), given.get(group), group) for group in ("head", "decision")}
        keeps_loss = saved.loss and chosen["head"].cls.takes_loss
        return chosen | {
            "loss": changed(saved.loss, given.get("loss"), "loss") if saved.loss and keeps_loss else given.get("loss")
        }


def changed(saved: Component, choice: Choice | None, setting: str) -> Component:
    """Return the saved component with the chosen options, or the chosen one if that is of another class."""
    if isinstance(choice, Component):
        return choice
    options = dict(choice) if isinstance(choice, Mapping) else {"_target_": choice}
    if Component.of(saved.group, options.get("_target_") or saved.cls).cls is not saved.cls:
        return Component.of(saved.group, options, setting)
    merged = Component.of(saved.group, saved.options | options | {"_target_": saved.cls}, setting)
    return merged.with_constants(saved.constants)
