"""The encoder contract."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, Self

import numpy as np
import torch
from torch import Tensor, nn

from mlx.base.hardware import to_device
from mlx.datasets import Labels, Schema, Texts
from mlx.datasets.modalities.base import Part
from mlx.encoders.origins import Origins

if TYPE_CHECKING:
    from mlx.encoders.frozen import EncodingCache
    from mlx.encoders.onnx_adapters import OnnxAdapter

Batch = dict[str, Tensor]
# The key in a batch where mixup or cutmix has blended each row with the one before: [batch], the share that it kept.
KEPT_SHARE = "own_share"
_PADDING_OF_A_PASS = 16_384  # So many padded steps or instances cost about as much as a further forward pass.


def is_encoded(batch: Batch) -> bool:
    """Whether a frozen encoder has already run on the batch, so that it holds the fields of an `Encoding`."""
    return "pooled" in batch


def on_device(batch: Batch, device: torch.device) -> Batch:
    return {name: to_device(tensor, device) for name, tensor in batch.items()}


def with_prefix(batch: Mapping[str, Any], prefix: str) -> dict[str, Any]:
    """Return a batch with its keys prefixed, so that it can share a dict with the batches of other inputs."""
    return {prefix + name: value for name, value in batch.items()}


def merge_prefixed(by_prefix: Mapping[str, Mapping[str, Any]]) -> dict[str, Any]:
    """Return the entries of several batches in one dict, each under its batch's prefix."""
    return {prefix + name: value for prefix, batch in by_prefix.items() for name, value in batch.items()}


def under_prefix(batch: Batch, prefix: str) -> Batch:
    """Return the entries that `with_prefix` added, under their own keys."""
    return {name.removeprefix(prefix): value for name, value in batch.items() if name.startswith(prefix)}


class Encoding(NamedTuple):
    """`pooled` is [batch, width]; `tokens`, if there are any, [batch, length, width]; `mask` marks the real ones."""

    pooled: Tensor
    tokens: Tensor | None = None
    mask: Tensor | None = None

    def float(self, with_tokens: bool = True) -> "Encoding":
        if self.tokens is None or not with_tokens:
            return Encoding(self.pooled.float())
        return Encoding(self.pooled.float(), self.tokens.float(), self.mask)

    @classmethod
    def of(cls, batch: Batch) -> "Encoding":
        return cls(**{name: batch[name] for name in cls._fields if name in batch})

    def as_batch(self) -> Batch:
        return {name: value for name, value in self._asdict().items() if value is not None}


class Prepared(ABC):
    """Inputs that are ready to be batched: scaled or tokenised beforehand, or decoded as they are asked for.

    Attributes:
        lengths: [rows], where rows differ in length, so that like can be batched with like.
        instances: [rows], how many ordinary rows' memory each takes, as for bags. It bounds the batches for scoring.
        reads_files: `batch` decodes files, so it is worth worker processes, and may raise `UnreadableInput`.
        is_on_device: Its batches are taken from a GPU's memory.
        skipped: [rows] bool, where unreadable inputs are skipped: those that `batch` has met, and served as blanks.
    """

    lengths: np.ndarray | None = None
    instances: np.ndarray | None = None
    reads_files: bool = False
    is_on_device: bool = False
    skipped: np.ndarray | None = None

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def batch(self, rows: np.ndarray, augmentation_seed: tuple[int, ...] | None = None) -> Batch:
        """Return the encoder's input for these rows.

        In training, `augmentation_seed` is (seed, epoch, fold). It and the row's number alone decide any augmentation.
        """

    def matrices(self) -> dict[str, Any]:
        """Return the inputs that are plain matrices [rows, columns], each under its prefix in a batch."""
        return {}

    def vectors(self) -> dict[str, Any]:
        """Like `matrices`, with a frozen encoder's pooled vectors as well."""
        return self.matrices()

    def skipped_rows(self) -> np.ndarray:
        """Return the rows that have had an input skipped so far."""
        return np.flatnonzero([] if self.skipped is None else self.skipped)

    def like_lengths(self, rows: np.ndarray, size: int) -> list[np.ndarray]:
        """Cut `rows` into batches of at most `size`, of like length. Each batch holds positions within `rows`."""
        order = np.arange(len(rows)) if self.lengths is None else np.argsort(self.lengths[rows], kind="stable")
        starts, total = list(range(size, len(rows), size)) if self.instances is None else [], 0
        for position, count in enumerate([] if self.instances is None else self.instances[rows[order]].tolist()):
            if total and total + count > size:
                starts.append(position)
                total = 0
            total += count
        batches = np.split(order, starts) if len(rows) else []
        return [batch[piece] for batch in batches for piece in self.even_pieces(rows[batch])]

    def even_pieces(self, rows: np.ndarray) -> list[np.ndarray]:
        """Return positions within `rows`: all at once, unless padding them to the longest would multiply the work."""
        if self.lengths is None or not _is_wasteful(lengths := self.lengths[rows]):
            return [np.arange(len(rows))]
        order = np.argsort(-lengths, kind="stable")
        pieces: list[np.ndarray] = []
        while _is_wasteful(lengths[order]):
            alike = np.count_nonzero(2 * lengths[order] >= lengths[order[0]])
            pieces, order = [*pieces, order[:alike]], order[alike:]
        return [*pieces, order]


def _is_wasteful(lengths: np.ndarray) -> bool:
    return bool(len(lengths) * lengths.max() > 2 * lengths.sum() + _PADDING_OF_A_PASS)


class Bundle(Prepared):
    """Several prepared inputs of the same rows. In a batch, each one's keys get its prefix."""

    def __init__(self, parts: dict[str, Prepared]) -> None:
        self.parts = parts
        lengths = [part.lengths for part in parts.values() if part.lengths is not None]
        self.lengths = np.sum(lengths, axis=0) if lengths else None
        instances = [part.instances for part in parts.values() if part.instances is not None]
        self.instances = np.max(instances, axis=0) if instances else None
        self.reads_files = any(part.reads_files for part in parts.values())

    def __len__(self) -> int:
        return len(next(iter(self.parts.values())))

    def batch(self, rows: np.ndarray, augmentation_seed: tuple[int, ...] | None = None) -> Batch:
        return merge_prefixed({prefix: part.batch(rows, augmentation_seed) for prefix, part in self.parts.items()})

    def matrices(self) -> dict[str, Any]:
        return merge_prefixed({prefix: part.matrices() for prefix, part in self.parts.items()})

    def vectors(self) -> dict[str, Any]:
        return merge_prefixed({prefix: part.vectors() for prefix, part in self.parts.items()})

    def skipped_rows(self) -> np.ndarray:
        return np.unique(np.concatenate([part.skipped_rows() for part in self.parts.values()]))


@dataclass(frozen=True)
class Recipe:
    """An encoder's defaults for the `trainer.*` settings, which configs/trainer.yaml describes."""

    epochs: int
    batch_size: int
    lr: float
    weight_decay: float
    patience: int
    schedule: str = "linear"
    warmup: float = 0.1
    averaging: float = 0.0
    clip: float = 1.0
    pretrained_lr_ratio: float = 1.0  # The default `trainer.encoder_lr`, as a share of `trainer.lr`.
    half_precision: bool = True  # Whether the encoder is heavy enough to gain from it.
    input_lr_ratios: dict[str, float] = field(default_factory=dict)  # With several inputs, the same for each by name.
    input_lrs: dict[str, float] = field(default_factory=dict)  # The rates that the user gave for single inputs.
    head_first: float = 0.0
    layer_decay: float = 1.0
    most_batch_size: int | None = None  # If set, `batch_size` is for one small device, and may grow up to this.


def fine_tuning_batch(rows: int) -> dict[str, Any]:
    """Return a recipe's batch sizes: 32 rows a device, but not so many in all that an epoch has under 32 steps."""
    return {"batch_size": 32, "most_batch_size": 2 ** int(np.log2(max(rows / 32, 32)))}


def light_recipe(rows: int, lr: float = 2e-3, weight_decay: float = 0.1, patience: int = 6) -> Recipe:
    """Return defaults for a model that trains in seconds: a constant rate and EMA weights, with early stopping."""
    rows = max(rows, 1)
    batch_size = int(np.clip(2 ** round(np.log2(rows / 24)), 32, 1024))
    return Recipe(
        epochs=200,
        batch_size=batch_size,
        lr=lr,
        weight_decay=weight_decay,
        patience=max(patience, min(60 * batch_size // rows, 30)),  # An epoch of a small set is only a few steps.
        schedule="constant",
        warmup=0.0,
        averaging=0.7,
        clip=0.0,
        half_precision=False,
    )


class Encoder(nn.Module, ABC):
    """Turns one kind of input into vectors, and owns the preprocessing for it.

    The constructor takes only options. `fit` or `restore` then builds the layers and sets `width`.

    Attributes:
        kind: The modality that it takes, such as "features", "text" or "image".
        frozen: The weights stay as they are, so each row is encoded only once.
        skip_path_cost: If set, it prepares a sparse `Matrix`, on which the linear member fits an SVM with this C.
        constants: Numbers that shape its output, which are saved with the model; see `Component`.
        scoring_rows: The batch size outside training, on a small device.
        output_scale: What its pooled vector has been multiplied by, to suit the heads' learning rates.
        unexportable: Why it cannot be written as ONNX, if so.
        origins: During `fit`, which of the inputs come from one row. It must store no value of a single origin.
    """

    kind: ClassVar[str]
    scoring_rows: ClassVar[int] = 64
    width: int
    frozen: bool = False
    skip_path_cost: float | None = None
    constants: Mapping[str, Any] = {}
    output_scale: float = 1.0
    unexportable: ClassVar[str | None] = None
    origins = Origins()

    @abstractmethod
    def fit(self, inputs: Any) -> Self:
        """Learn the preprocessing from training inputs, and build the layers with their starting weights."""

    @abstractmethod
    def prepare(self, inputs: Any) -> Prepared: ...

    @abstractmethod
    def forward(self, batch: Batch) -> Encoding: ...

    @abstractmethod
    def save(self, folder: Path) -> dict[str, Any]:
        """Return, as JSON data, all that `restore` needs. Files may go into `folder`; weights are saved elsewhere."""

    @abstractmethod
    def restore(self, state: dict[str, Any], folder: Path) -> Self:
        """Rebuild the preprocessing and the layers from what `save` returned, without downloading anything."""

    @contextmanager
    def with_origins(self, origins: Origins) -> Iterator[Self]:
        """Set `origins` for a `fit` or a `grow` within the block."""
        self.origins = origins
        try:
            yield self
        finally:
            del self.origins

    def choose_augmentation(self, inputs: Any, labels: Labels, device: torch.device) -> None:
        """If the user named no augmentation, switch on each usual one that leaves these rows' labels unchanged."""

    @property
    def augments_by_default(self) -> bool:
        """Whether `choose_augmentation` has anything to choose."""
        return any(part.augments_by_default for part in self.input_encoders().values())

    @property
    def trains_quickly(self) -> bool:
        """Whether cross-fitting is affordable by default."""
        return True

    def recipe(self, rows: int) -> Recipe:
        return light_recipe(rows)

    def for_another_fold(self) -> Self:
        """Return a copy to train on another fold's rows."""
        return copy.deepcopy(self)

    @property
    def can_be_shared(self) -> bool:
        """Whether several members can use this one, since `for_another_fold` gives untrained weights even later."""
        return self.frozen

    @property
    def has_front(self) -> bool:
        """Whether only its top blocks train. It then stays as it was pretrained, and networks train copies of it."""
        return False

    def with_own_top(self) -> Self:
        """Return the first fold's copy of an encoder that `has_front`, which holds all the frozen parts."""
        return self.for_another_fold()

    def sparse_columns(self, inputs: Any) -> int:
        """Before `fit`, return about how wide a sparse matrix it will offer to the linear member, or 0 for none."""
        return 0

    def start_training(self) -> None:
        """Add what only training needs, such as adapters. It is called once the starting weights are in place."""

    def start_step(self, done: float) -> None:
        """Follow a schedule of its own. `done` is the share of the run's steps that came before this one."""

    def finish_training(self) -> None:
        """Undo `start_training`, keeping what was learned, so that the `state_dict` fits what `restore` builds."""

    def joint_layers(self) -> list[nn.Module]:
        """Return the layers that belong to no one input, and so train at the head's learning rate."""
        return []

    def unseen_values(self, inputs: Any) -> Iterator[tuple[int, str]]:
        """Yield a row's number and a message for each value, such as a category, that training never saw."""
        return iter(())

    def idle_options(self) -> dict[str, str]:
        """Return the options that have no effect given the others, each with the reason."""
        return {}

    @property
    def unwrapped(self) -> "Encoder":
        """The encoder that `encoder=` chose: this one, or the one that it applies to each instance of a bag."""
        return self

    @property
    def has_instances(self) -> bool:
        """Whether each of its tokens is the vector of a whole instance, as if that were a row."""
        return False

    def description_vectors(self, texts: Texts, cache: "EncodingCache") -> np.ndarray | None:
        """Return [texts, width] vectors in the same space as the rows' pooled vectors, or None if it cannot."""
        return None

    def grow(self, inputs: Any) -> None:
        """Add to a restored vocabulary what only these inputs have. Weights for it come after the existing ones."""

    def token_parts(self, inputs: Any, count: int) -> list[Part | None] | None:
        """Return the part of one row that each of its `count` tokens stands for, or None if that is not known."""
        return None

    def column_parts(self, inputs: Any) -> dict[int, Part] | None:
        """Return the part of one row that each column of its `Matrix` stands for, or None if that is not known."""
        return None

    def onnx_adapter(self, schema: Schema) -> "OnnxAdapter":
        """Return what describes and builds the inputs of an exported model."""
        from mlx.encoders.onnx_adapters import OnnxAdapter

        return OnnxAdapter(self, schema)

    # The rest has defaults that suit any encoder of one input. `Fusion` passes each call on to its parts.

    def prepare_for_training(self, inputs: Any, cache: "EncodingCache") -> Prepared:
        """Like `prepare`, but run whatever is frozen now, once. `trainable` takes the batches of the result."""
        return cache.encodings(self, inputs) if self.frozen else self.prepare(inputs)

    def trainable(self) -> "nn.Module":
        """Return this encoder without its frozen parts. It shares its weights with this one."""
        return PassThrough() if self.frozen else self

    def encoded(self, batch: Batch) -> Batch:
        """Return what a frozen encoder makes of a batch, for all the members that share it."""
        return self(batch).as_batch()

    def run_frozen(self, batch: Batch) -> Batch:
        """Return the batch with the work done that all fold copies of this encoder have in common."""
        return batch

    def fixed_features(self, inputs: Any, cache: "EncodingCache") -> Any:
        """Return [rows, columns] for a learner that cannot fine-tune: the encoder's output as it is now."""
        return cache.encodings(self, inputs).pooled

    def text_vectors(self, texts: Texts, cache: "EncodingCache") -> dict[str, Any]:
        """Return what `Prepared.vectors` would hold for these texts, for each input that is a text."""
        return self.prepare_for_training(texts, cache).vectors() if self.kind == Texts.kind else {}

    def input_prefixes(self) -> dict[str, str]:
        """With several inputs, return the prefix of each in a batch, by name."""
        return {}

    def linear_inputs(self) -> list[str]:
        """Return the prefixes of the prepared matrices that the linear member may use."""
        return [""]

    def input_encoders(self) -> dict[str, "Encoder"]:
        """With several inputs, return the encoder of each by name."""
        return {}


class PassThrough(nn.Module):
    """Takes a frozen encoder's place in training, where a batch already holds the fields of its `Encoding`."""

    scoring_rows = 256

    def forward(self, batch: Batch) -> Encoding:
        return Encoding.of(batch)

    def trainable(self) -> Self:
        return self
