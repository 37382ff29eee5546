"""The member contract."""

from abc import abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from mlx.base.distributed import together
from mlx.base.hardware import Inference
from mlx.base.label_map import LabelMap
from mlx.base.settings import Settings
from mlx.calibration import HeldOut
from mlx.datasets import Dataset, Inputs
from mlx.datasets.modalities.base import Part
from mlx.encoders import Batch, Encoder
from mlx.encoders.frozen import EncodingCache
from mlx.encoders.image.harmless import probe_rows
from mlx.encoders.origins import Origins
from mlx.losses import Targets
from mlx.members.architecture import Architecture
from mlx.members.budget import Allowance, Pace
from mlx.members.folds import Folds
from mlx.members.listener import RunListener
from mlx.members.scorer import Outputs, Scorer
from mlx.members.settings import ResolvedSettings, shortlist_size


@dataclass(frozen=True)
class Previous:
    """What a member starts from in a warm start: the member of the same name in the init model, on the CPU.

    Attributes:
        labels: From that member's labels to the new run's.
        knows_held_out_rows: It has trained on rows that the new run holds out. Only the fold model that never saw
            such a row may be carried over, so a member that keeps one model for all folds must start anew.
    """

    member: "Member"
    labels: LabelMap
    knows_held_out_rows: bool


@dataclass(frozen=True)
class Job:
    """What every member of a run is given to fit on.

    Attributes:
        fold_of_row: [training rows] the fold that each is held out in, or -1 for a row that every fold model sees.
        encoder: The encoder that the member works on, which as a rule is the run's, with its preprocessing fitted.
        start_id: The id of the init model, if the run has one.
        checkpoint_folder, resume: Where a member may keep a checkpoint, and whether to go on from one.
        inference: How the fitted model will score, which is also how the held-out rows are to be scored.
        allowance: The time that the member has.
        given: The `trainer.*` settings as the user gave them, before an encoder's recipe filled in the others.
        whole_epochs: The epochs of fine-tuning a whole backbone that a preset expects to have time for.
        pool: Further rows, with no labels or with a model's. None of them is a training, validation or test row.
        origins: Which training rows are copies of one another.
        prepared: Where `folds` is kept, for all the jobs that have this encoder.
    """

    train: Dataset
    val: Dataset | None
    fold_of_row: np.ndarray
    architecture: Architecture
    encoder: Encoder
    settings: ResolvedSettings
    seed: int
    device: torch.device
    listener: RunListener
    cache: EncodingCache
    previous: Previous | None = None
    start_id: str | None = None
    checkpoint_folder: Path | None = None
    resume: bool = False
    inference: Inference = field(default_factory=Inference)
    allowance: Allowance = field(default_factory=Allowance)
    given: Settings = field(default_factory=Settings)
    whole_epochs: int | None = None
    pool: Dataset | None = None
    origins: Origins = field(default_factory=Origins)
    prepared: list[Folds] = field(default_factory=list)

    @property
    def folds(self) -> Folds:
        """The folds, with the inputs as the run's encoder prepares them. Members that use these share the work."""
        if not self.prepared:
            self.prepared.append(self.folds_for(self.encoder))
        return self.prepared[0]

    @property
    def shortlist(self) -> int | None:
        """How many of a row's highest scores a member is to keep, or None for all."""
        return shortlist_size(self.settings.shortlist, len(self.train.truth.names))

    def pace(self) -> Pace | None:
        """Return what keeps a training loop within the member's time, if that is limited."""
        budget, folds = self.allowance.budget, self.settings.folds
        held_out = int((self.fold_of_row >= 0).sum()) + folds * len(self.val or ())
        # Scoring a row takes a third of the work of training on it, but may be in fp32 where training is not.
        cost = 0.4 if self.settings.precision == self.inference.precision else 1.0
        return Pace(self.allowance, cost * (2 * held_out + folds * budget.later_rows)) if budget.minutes else None

    def choose_augmentation(self, encoder: Encoder) -> None:
        """Let an encoder try its usual augmentations on some rows that are trained on."""
        if encoder.augments_by_default:
            trained = np.flatnonzero((self.fold_of_row < 0) | (self.settings.folds > 1))
            rows = probe_rows(self.train.truth, self.origins.one_of_each(trained))
            self.listener.working("trying augmentations", 0, len(rows))
            encoder.choose_augmentation(self.train.inputs[rows], self.train.truth[rows], self.device)
            self.listener.working("trying augmentations", len(rows), len(rows))

    def folds_for(self, encoder: Encoder) -> Folds:
        """Return the same folds, with the inputs prepared by a member's own encoder."""
        self.listener.working("preparing inputs", 0, len(self.train))
        with together():
            with self.cache.with_augmented_views():
                inputs = encoder.prepare_for_training(self.train.inputs, self.cache)
            val = (encoder.prepare_for_training(self.val.inputs, self.cache), self.val.truth) if self.val else ()
        labels = self.train.truth
        if not inputs.reads_files and inputs.skipped is not None:  # Encoding has found all the unreadable inputs.
            labels = labels.without(inputs.skipped_rows())
        folds = Folds(self.settings.folds, self.fold_of_row, inputs, labels, *val)
        return replace(folds, weights=self.train.weights)


class Evidence(NamedTuple):
    """The parts of one row, and a score [parts, labels] for each. `method` says how they were found."""

    method: str
    parts: list[Part]
    scores: np.ndarray


class Member(Scorer):
    """One way from inputs to scores, as a model for each fold. All members of a run get the same folds.

    The constructor takes only options. `fit` or `restore` then builds it; what it learns goes into its `state_dict`.

    Attributes:
        leads: It is the main network: that of the run's encoder, head and loss. It comes first in a blend.
        can_shortlist: Its memory allows very many labels. `fit` takes `Job.shortlist` as its own, and `save` keeps it.
        learns_held_out_rows: What it saves is fitted on all the training rows, even where the run has one hold-out.
        decodes: It gives label sets of its own, for `decision=native`.
        is_distribution: Its scores are logits of a softmax over the labels.
        uses_known_labels: Its `complete` draws on a row's known labels.
        uses_descriptions: As it was fitted, it can score a label by its description alone.
        unexportable: Why it cannot be written as ONNX, if so.
    """

    leads: ClassVar[bool] = False
    can_shortlist: ClassVar[bool] = False
    learns_held_out_rows: ClassVar[bool] = False
    decodes: bool = False
    is_distribution: bool = False
    uses_known_labels: bool = False
    uses_descriptions: bool = False
    unexportable: str | None = None
    constants: Mapping[str, Any] = {}

    def own_encoder(self) -> Encoder | None:
        """Return the encoder that prepares its batches, or None if it takes those of its job's encoder."""
        return None

    def own_encoders(self) -> dict[str, Encoder]:
        """Return `own_encoder`, or several, each under its prefix within the member's batch."""
        return {"": encoder} if (encoder := self.own_encoder()) else {}

    def obstacle(self, job: Job) -> str | None:
        """Return why it must be left out of this run, or None."""
        return None

    @abstractmethod
    def fit(self, job: Job) -> HeldOut:
        """Train a model for each fold, and return the scores of `Folds.held_out`.

        No score may come from a model that trained on its row.
        """

    @abstractmethod
    def forward(self, batch: Batch, fold: int | None = None) -> Tensor:
        """Return fp32 scores [batch, labels]: the mean of the fold models, or those of one."""

    @abstractmethod
    def restore(self, state: dict[str, Any], folder: Path, architecture: Architecture, encoder: Encoder) -> Self:
        """Rebuild it from what `save` returned, ready for its `state_dict`. `encoder` is its job's, restored."""

    @abstractmethod
    def save(self, folder: Path) -> dict[str, Any]:
        """Return, as JSON data, all that `restore` needs. Files may go into `folder`, once it is made."""

    def outputs(self, batch: Batch, fold: int | None = None, decode: bool = False) -> Outputs:
        return Outputs(self(batch, fold), [])

    def complete(self, batch: Batch, targets: Targets, fold: int | None = None) -> Tensor:
        """Return scores that may also draw on each row's known labels."""
        return self(batch, fold)

    def evidence(self, batch: Batch, encoder: Encoder, inputs: Inputs) -> Evidence | None:
        """Return what it can tell by itself of why one row gets its scores, if anything. `batch` is of `inputs`."""
        return None

    def compact(self) -> None:
        """Free what only scoring by fold needs. It is called when the run has no more use for that."""

    def pictures(self) -> dict[str, Tensor]:
        """Return named [n, n] matrices over the first n labels, to draw in TensorBoard."""
        return {}
