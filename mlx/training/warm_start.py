"""A warm start: `init=` fine-tunes a trained model on data whose labels may differ."""

import logging
import tempfile
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from mlx.base.components import Choice, Component, is_plain_torch
from mlx.base.errors import MlxError, listing, require
from mlx.base.label_map import LabelMap
from mlx.base.member_names import LABEL_TREE, MAIN_NETWORK, SELF_TAUGHT
from mlx.calibration import CutRule
from mlx.datasets import Dataset, Labels, ReadOptions
from mlx.datasets.learned_rows import TRAINED, UNSEEN, VALIDATED
from mlx.datasets.modalities import modality
from mlx.encoders import Encoder
from mlx.encoders.top_blocks import TopBlocksEncoder
from mlx.members import Previous
from mlx.members.architecture import GROUPS, Architecture, encoder_choices
from mlx.members.features import MAIN, FeatureSet, MemberRecipe
from mlx.members.folds import labelled_rows
from mlx.members.settings import shortlist_size
from mlx.model import Model
from mlx.model.migrations.kept import KeptMember
from mlx.training.options import Options
from mlx.training.problem import Problem

log = logging.getLogger(__name__)

WITHOUT_KEEPING = "keep_labels=false trains a model of the new data's labels alone"
_DEFAULT_MEMBERS = {MAIN_NETWORK, "linear", LABEL_TREE, "names"}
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
    "train_blocks",
    "checkpointing",
    "crop",
}


@dataclass(frozen=True)
class WarmStart:
    """A trained model, on the CPU, for a new run to start from.

    Attributes:
        keep_labels: As the setting. With None, the labels that the new data lacks are kept.
    """

    model: Model
    keep_labels: bool | None = False

    @property
    def recipes(self) -> dict[str, MemberRecipe]:
        """Those of the model's members, which the new run goes on with."""
        blend = self.model.blend
        return {
            name: blend.recipes[name] for name, member in blend.members.items() if not isinstance(member, KeptMember)
        }

    @property
    def features(self) -> dict[str, FeatureSet]:
        return self.model.blend.features

    def architectures(self, features: str) -> list[Architecture]:
        return [self.features[features].architecture]

    @property
    def has_network(self) -> bool:
        return self.model.blend.main_network is not None

    @property
    def has_default_members(self) -> bool:
        """Whether a run without `preset=` or `members=` could have given the model."""
        return self.has_network and self.recipes.keys() <= _DEFAULT_MEMBERS

    def check_network(self, setting: str | None, members: Mapping[str, MemberRecipe]) -> None:
        """Refuse a `setting` or a member that needs the main network's encoder, if the model has not saved one."""
        networks = [name for name, recipe in members.items() if recipe.is_network and recipe.features == MAIN]
        asking = setting or (networks and f"the {networks[0]} member")
        advice = "needs a network, and the init model has none; leave out init= to train one"
        require(self.has_network or not asking, f"{asking} {advice}")

    def labels_at_stake(self, labels: Labels) -> np.ndarray:
        """Return the model's labels that may stay as they are. If any may, its labels come first in `labels`."""
        if self.keep_labels is False or labels.names[: len(earlier := self.model.labels)] != earlier:
            return np.empty(0, int)
        if self.keep_labels:
            return np.arange(len(earlier))
        lacking = np.flatnonzero(labels.positive_counts[: len(earlier)] == 0)
        is_lost = (np.array(self.model.support.positives) > 0) | (labels.known_counts[: len(earlier)] == 0)
        return lacking if is_lost[np.setdiff1d(lacking, self.model.support.unseen).astype(int)].any() else lacking[:0]

    def labels_to_keep(self, problem: Problem) -> tuple[str, ...]:
        """Return the names of the `labels_at_stake`, or refuse a run that cannot keep them."""
        names = tuple(problem.labels.names[label] for label in self.labels_at_stake(problem.labels))
        what = (
            "keep_labels" if self.keep_labels else f"the new data lacks the labels {listing(names)}, and keeping them"
        )
        for reason in self._obstacles_to_keeping(problem) if names else ():
            raise MlxError(f"{what} {reason}; {WITHOUT_KEEPING}")
        return names

    def _obstacles_to_keeping(self, problem: Problem) -> list[str]:
        loss, rule, earlier = problem.architecture.loss, problem.architecture.decision, self.model.architecture.decision
        is_shares = self.model.calibration.distribution or (loss and loss.build().is_distribution)
        is_by_label = issubclass(earlier.cls, CutRule) or not (self.model.rule.learned or self.model.rule.needs_sets)
        obstacles = {
            "cannot add labels to shares that add up to 1": is_shares,
            f"keeps the thresholds, so decision={earlier.name} must stay": rule.cls is not earlier.cls,
            f"needs a rule that has a threshold for each label, which decision={rule.name} is not": not is_by_label,
        }
        return [reason for reason, applies in obstacles.items() if applies]

    def is_updated_by(self, problem: Problem, uses: np.ndarray) -> bool:
        """Whether the rows are no more than the model's own, and lack most of those. Fine-tuning would then forget.

        Args:
            uses: [training rows] what the model has done with each.
        """
        model, rows = self.model, self.model.support.rows
        is_addition = len(uses) <= rows and 2 * (uses > UNSEEN).sum() < rows
        has_its_labels = problem.labels.names[: len(model.labels)] == model.labels
        can_stay = not (model.shortlists or SELF_TAUGHT in self.recipes or self._obstacles_to_keeping(problem))
        return self.keep_labels is None and bool(is_addition) and has_its_labels and can_stay

    def with_shortlist(self, options: Options) -> Options:
        """Return the options with the model's own `trainer.shortlist`, unless they give one."""
        size = self.model.blend.shortlist
        is_usual = size == shortlist_size(None, len(self.model.labels))
        return options if is_usual else replace(options, trainer={"shortlist": size or 0, **options.trainer})

    def with_rule_of(self, architecture: Architecture) -> Architecture:
        return replace(self.model.architecture, decision=architecture.decision)

    def reading(self, new: ReadOptions, labels: Labels) -> ReadOptions:
        """Return how the new model reads files: with the label columns of this one too, if its labels are kept."""
        old = self.model.reading
        if not len(self.labels_at_stake(labels)) or not (isinstance(old.labels, list) and isinstance(new.labels, list)):
            return new
        return replace(new, labels=list(dict.fromkeys([*old.labels, *new.labels])))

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
        lowest, highest = (learned.transform(extreme).to_numpy() for extreme in ("min", "max"))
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

    def restore(self, features: str, encoder: Encoder) -> None:
        """Give a new encoder the preprocessing, the layers and the weights of the model's features of this name."""
        saved, blend = self.features[features].encoder, self.model.blend
        with tempfile.TemporaryDirectory() as folder:
            encoder.restore(saved.save(Path(folder)), Path(folder))
        is_cut_alike = getattr(encoder, "train_blocks", None) == getattr(saved, "train_blocks", None)
        stays_pretrained = saved in blend.pretrained and is_cut_alike
        weights = saved.state_dict()  # Of what is frozen. What was trained is held by a network.
        for name in reversed(blend.networks):
            if blend.recipes[name].features == features and not stays_pretrained:
                weights |= blend.members[name].get_submodule("network.encoders.0").state_dict()
        if not saved.can_be_shared or any(
            part.frozen or part.has_front for part in [saved, *saved.input_encoders().values()]
        ):
            encoder.load_state_dict(weights)
        for part in encoder.modules():
            if isinstance(part, TopBlocksEncoder):
                part.split_anew()

    def previous(self, name: str, labels: Labels, knows_held_out_rows: bool) -> Previous | None:
        """Return what the new run's member of this name can start from."""
        if name not in self.recipes:
            return None
        columns = np.append(self.model.blend.member_columns(len(self.model.labels)), -1)
        label_map = LabelMap.of(columns[self.model.label_space.positions(labels.names)])
        return Previous(self.model.blend.members[name], label_map, knows_held_out_rows)

    def announce_labels(self, labels: Labels) -> None:
        """Say which labels are new, and which are dropped."""
        new, dropped = self.model.label_space.unknown_names(labels.names), labels.space.unknown_names(self.model.labels)
        shared = len(labels.names) - len(new)
        log.info(f"{shared:,} labels are those of the init model; new labels: {listing(new) or 'none'}")
        if dropped:
            log.info(f"the new data lacks these labels, so the new model will too: {listing(dropped)}")

    def choices(self, given: Mapping[str, Choice | None]) -> dict[str, Any]:
        """Return the arguments of `Architecture.choose`: the model's components, changed as `given` says."""
        saved, kinds = self.model.architecture, [part.kind for part in self.model.schema.parts.values()]
        by_setting = {setting: choice for setting, choice in given.items() if setting not in GROUPS}
        encoders = encoder_choices(kinds or [self.model.encoder.unwrapped.kind], given.get("encoder"), by_setting)
        chosen: dict[str, Any] = {}
        for kind, choice in encoders.items():
            setting, old = (
                (modality(kind).encoder_setting, of_input)
                if (of_input := saved.input_encoders.get(kind))
                else ("encoder", saved.encoder)
            )
            rate = {"lr": choice.pop("lr")} if of_input and "lr" in choice else {}
            new = changed(old, choice, setting)
            require(new.cls is old.cls, f"the init model has {setting}={old.name}, which must stay")
            for name, value in old.options.items():
                is_free = name in _FREE_ENCODER_OPTIONS or new.options[name] == value
                require(is_free, f"{setting}.{name} is {value} in the init model, and cannot change")
            blocks = new.options.get("train_blocks")
            is_shareable = blocks in ("all", old.options.get("train_blocks")) or self.model.folds == 1
            require(
                is_shareable, f"{setting}.train_blocks can only become all, since each fold model has its own blocks"
            )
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
    is_own_module = saved.group != "encoder" and is_plain_torch(saved.group, options.get("_target_"))
    if is_own_module or Component.of(saved.group, options.get("_target_") or saved.cls).cls is not saved.cls:
        return Component.of(saved.group, options, setting)
    merged = Component.of(saved.group, saved.options | options | {"_target_": saved.cls}, setting)
    return merged.with_constants(saved.constants)
