"""A warm start: `init=` fine-tunes a trained model on data whose labels may differ."""

import logging
import tempfile
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Self

import numpy as np

from mlx.architecture import GROUPS, Architecture, encoder_choices
from mlx.calibration import CutRule
from mlx.components import Choice, Component
from mlx.datasets import Dataset, ReadOptions
from mlx.datasets.dataset import input_of, row_keys
from mlx.datasets.modalities import modality
from mlx.encoders import Encoder
from mlx.errors import require
from mlx.members import Previous
from mlx.model import Model
from mlx.training import records

log = logging.getLogger(__name__)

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
        fold_of_key: The fold that each of its rows was held out in, by row key, if its run's folder is at hand.
        keeps_labels: The new model has all of this one's labels, which come first.
    """

    model: Model
    fold_of_key: dict[str, int] = field(default_factory=dict)
    keeps_labels: bool = False

    @classmethod
    def of(cls, model: Model, run_folder: Path, keeps_labels: bool = False) -> Self:
        has_record = (run_folder / records.SCORES).exists()
        return cls(model, records.read(run_folder, model.labels).fold_of_key if has_record else {}, keeps_labels)

    @property
    def has_network(self) -> bool:
        return "neural" in self.model.members

    def check_keeping(self, architecture: Architecture) -> None:
        rule, earlier = architecture.decision, self.model.architecture.decision
        is_shares = self.model.calibration.distribution or (
            architecture.loss and architecture.loss.build().is_distribution
        )
        require(not is_shares, "keep_labels cannot add labels to shares that add up to 1; leave it out")
        is_by_label = issubclass(rule.cls, CutRule) and issubclass(earlier.cls, CutRule)
        reason = "needs a rule with a threshold for each label, in the init model too; mlx calibrate changes the rule"
        require(is_by_label, f"keep_labels with decision={rule.name}: {reason}")
        require(rule.cls is earlier.cls, f"keep_labels keeps the thresholds, so decision={earlier.name} must stay")

    def reading(self, new: ReadOptions) -> ReadOptions:
        """Return how the new model reads files: with the label columns of this one too, if its labels are kept."""
        old = self.model.reading
        if not self.keeps_labels or not isinstance(old.labels, list):
            return new
        return replace(new, labels=list(dict.fromkeys([*old.labels, *new.named("labels")])))

    def _old_folds(self, train: Dataset) -> np.ndarray:
        """[rows], with -2 for an input that the model has not seen."""
        by_input = {input_of(key): own for key, own in self.fold_of_key.items() if input_of(key)}
        return np.array([by_input.get(input_of(key), -2) for key in row_keys(train)])

    def warn_if_learned(self, dataset: Dataset) -> None:
        """Warn if rows that are about to be evaluated as new ones were in the model's training data."""
        old = self._old_folds(dataset)
        if learned := int((old > -2 if self.model.folds > 1 else old == -1).sum()):
            log.warning(
                f"{dataset.source}: the saved model was trained on {learned:,} of its {len(dataset):,} inputs, "
                "which flatters their scores"
            )

    def passed_on(self, folds: int) -> dict[str, int]:
        """Return `fold_of_key` for the new model. With another number of folds, each has learned every row."""
        return self.fold_of_key if folds == self.model.folds else dict.fromkeys(self.fold_of_key, -1)

    def keep_folds(self, train: Dataset, fold_of_row: np.ndarray, count: int) -> np.ndarray:
        """Put rows that the model has seen back in their folds, since a score is no test of a row that was learned."""
        old = self._old_folds(train)
        kept = np.where(old > -2, old, fold_of_row)
        same_count = count == self.model.folds
        if same_count and train.groups is None and set(kept) == set(fold_of_row):
            return kept
        if learned := int(((old > -2) & (fold_of_row >= 0) & ~(same_count & (old == fold_of_row))).sum()):
            log.warning(
                f"the init model has learned {learned:,} of the held-out rows, which flatters the val figures and "
                "skews the thresholds; keep its trainer.folds, or say trainer.folds=1 with new rows as data.val"
            )
        return fold_of_row

    def restore(self, encoder: Encoder) -> None:
        """Give a new encoder the model's preprocessing and layers."""
        with tempfile.TemporaryDirectory() as folder:
            encoder.restore(self.model.encoder.save(Path(folder)), Path(folder))

    def previous(self, train: Dataset) -> Previous:
        """Return what the new run's members can start from."""
        return Previous(dict(self.model.on_cpu().blend.members), self.model.label_space, self._old_folds(train) > -2)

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
            new = _changed(old, choice, setting)
            require(new.cls is old.cls, f"the init model has {setting}={old.name}, which must stay")
            for name, value in old.options.items():
                is_free = name in _FREE_ENCODER_OPTIONS or new.options[name] == value
                require(is_free, f"{setting}.{name} is {value} in the init model, and cannot change")
            chosen[setting] = {"_target_": new, **rate} if rate else new
        chosen |= {group: _changed(getattr(saved, group), given.get(group), group) for group in ("head", "decision")}
        keeps_loss = saved.loss and chosen["head"].cls.takes_loss
        return chosen | {
            "loss": _changed(saved.loss, given.get("loss"), "loss") if saved.loss and keeps_loss else given.get("loss")
        }


def _changed(saved: Component, choice: Choice | None, setting: str) -> Component:
    """The saved component with the chosen options, or the chosen one if that is of another class."""
    if isinstance(choice, Component):
        return choice
    options = dict(choice) if isinstance(choice, Mapping) else {"_target_": choice}
    if Component.of(saved.group, options.get("_target_") or saved.cls).cls is not saved.cls:
        return Component.of(saved.group, options, setting)
    changed = Component.of(saved.group, saved.options | options | {"_target_": saved.cls}, setting)
    return changed.with_constants(saved.constants)


Start = WarmStart  # Its name in release 0.1.
