"""Batch sources, from which the loop takes its batches. What they give depends only on the seed, epoch and row."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import torch

from mlx.datasets import Labels
from mlx.encoders import Batch
from mlx.encoders.base import on_device
from mlx.losses import Targets
from mlx.members import cluster
from mlx.members.folds import Folds
from mlx.members.settings import ResolvedSettings

_BATCHES_SORTED_TOGETHER = 50


class MicroBatch(NamedTuple):
    """The rows of one forward pass, on the device. `weight` scales their mean loss, so that the step's adds up."""

    inputs: Batch
    targets: Targets
    weight: float


class Step(NamedTuple):
    """One fold's part in an optimiser step. `rows` counts those of all processes."""

    micro_batches: Iterator[MicroBatch]
    rows: int


class BatchSource(ABC):
    """The batches of an epoch, for one fold and this process. All sources of a run have the same number of steps."""

    steps_per_epoch: int

    @abstractmethod
    def epoch(self, epoch: int, first_step: int = 0) -> Iterator[Step]:
        """Yield the epoch's steps from `first_step` on, each with `trainer.accumulate` micro-batches.

        They must be those that an unbroken run gets, or resuming would not be exact.
        """


class SlicedBatches(BatchSource):
    """Slices its batches from inputs that were prepared beforehand."""

    def __init__(self, folds: Folds, fold: int, settings: ResolvedSettings, seed: int, device: torch.device) -> None:
        self.inputs, self.rows, self.labels = folds.inputs, folds.training_rows[fold], folds.training_labels[fold]
        self.fold, self.settings, self.seed, self.device = fold, settings, seed, device
        fewest = min(map(len, folds.training_rows))
        self.steps_per_epoch = math.ceil(fewest / (settings.batch_size * settings.accumulate))

    def epoch(self, epoch: int, first_step: int = 0) -> Iterator[Step]:
        random = np.random.default_rng([self.seed, epoch, self.fold])
        lengths = None if self.inputs.lengths is None else self.inputs.lengths[self.rows]
        order = epoch_order(self.labels, self.settings.resample, random)
        for positions in epoch_batches(order, self.steps_per_epoch, lengths, random)[first_step:]:
            yield Step(self._micro_batches(positions, epoch), len(positions))

    def _micro_batches(self, positions: np.ndarray, epoch: int) -> Iterator[MicroBatch]:
        processes = cluster.process_count()
        pieces = processes * self.settings.accumulate
        for piece in range(cluster.process_index(), pieces, processes):
            # A process without rows must still take part, so it runs on one that counts for nothing.
            own = positions[piece::pieces] if piece < len(positions) else positions[:1]
            weight = processes * len(own) / len(positions) if piece < len(positions) else 0.0
            inputs = self.inputs.batch(self.rows[own], (self.seed, epoch, self.fold))
            yield MicroBatch(on_device(inputs, self.device), Targets.of(self.labels, own, self.device), weight)


def epoch_order(labels: Labels, resample: float, random: np.random.Generator) -> np.ndarray:
    """The rows shuffled or, with `resample`, as many drawn with replacement, favouring those with a rare label.

    Repeat-factor sampling (Gupta, Dollár and Girshick, CVPR 2019) is `resample=0.5`. A row without labels counts as
    one of the commonest label.
    """
    if not resample:
        return random.permutation(len(labels))
    rarity = np.maximum(labels.positive_counts, 1.0) ** -resample
    weights = np.maximum((labels.positive * rarity).max(axis=1).toarray().ravel(), rarity.min())
    return random.choice(len(labels), len(labels), p=weights / weights.sum())


def epoch_batches(
    order: np.ndarray, count: int, lengths: np.ndarray | None, random: np.random.Generator
) -> list[np.ndarray]:
    """Cut shuffled rows into `count` batches of nearly equal size, of like length where rows have `lengths`."""
    batches = np.array_split(order, count)
    if lengths is None:
        return batches
    # Sorting only within stretches saves nearly all the padding, and still mixes the batches anew each epoch.
    sorted_batches = []
    for start in range(0, count, _BATCHES_SORTED_TOGETHER):
        stretch = batches[start : start + _BATCHES_SORTED_TOGETHER]
        rows = np.concatenate(stretch)
        sorted_batches += np.array_split(rows[np.argsort(lengths[rows], kind="stable")], len(stretch))
    return [sorted_batches[index] for index in random.permutation(count)]
