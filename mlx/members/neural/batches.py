"""The batches that the loop trains on. They depend only on the seed, the epoch and the row."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import torch

from mlx.base.distributed import process_count, process_index
from mlx.datasets import Labels
from mlx.encoders import Batch
from mlx.encoders.base import KEPT_SHARE, Bundle, on_device
from mlx.losses import Targets
from mlx.members.folds import Folds
from mlx.members.neural.loading import Loader, worker_count
from mlx.members.settings import ResolvedSettings

_BATCHES_SORTED_TOGETHER = 50


class MicroBatch(NamedTuple):
    """Rows that are encoded together. `weight` scales their mean loss, so that the step's adds up."""

    inputs: Batch
    targets: Targets
    weight: float


class Step(NamedTuple):
    """One fold's part in an optimiser step. `rows` counts those of all processes.

    Each forward pass has one micro-batch, or several where its rows differ widely in length.
    """

    passes: Iterator[list[MicroBatch]]
    rows: int


class LoadedBatches:
    """Builds this process's batches of one fold through a `DataLoader`, ahead of time where there are workers.

    All the folds of a run have the same number of steps.

    Args:
        fewest_rows: A smaller micro-batch has its rows repeated, which batch normalisation needs for a single one.
    """

    def __init__(
        self,
        folds: Folds,
        fold: int,
        settings: ResolvedSettings,
        seed: int,
        device: torch.device,
        fewest_rows: int = 1,
    ) -> None:
        self.inputs, self.rows, self.labels = folds.inputs, folds.training_rows[fold], folds.training_labels[fold]
        self.fold, self.settings, self.seed, self.device, self.fewest_rows = fold, settings, seed, device, fewest_rows
        self.weights = folds.training_weights(fold)
        fewest = min(map(len, folds.training_rows))
        self.steps_per_epoch = math.ceil(fewest / (settings.batch_size * settings.accumulate))
        workers = math.ceil(worker_count(settings.workers, self.inputs, device) / folds.count)
        self.loader = Loader(self._load, workers, pins=device.type == "cuda" and not self.inputs.is_on_device)

    def epoch(self, epoch: int, first_step: int = 0) -> Iterator[Step]:
        """Yield the epoch's steps from `first_step` on, exactly as a run that was never stopped gets them."""
        random = np.random.default_rng([self.seed, epoch, self.fold])
        lengths = None if self.inputs.lengths is None else self.inputs.lengths[self.rows]
        order = epoch_order(self.labels, self.settings.resample, random, self.weights)
        steps = epoch_batches(order, self.steps_per_epoch, lengths, random)[first_step:]
        for positions, loaded in zip(steps, self.loader.results([(step, epoch) for step in steps]), strict=True):
            yield Step(map(self._on_device, loaded), len(positions))

    def close(self) -> None:
        self.loader.close()

    def _load(self, positions: np.ndarray, epoch: int) -> list[list[MicroBatch]]:
        """This process's passes of one step, on the CPU."""
        processes, loaded = process_count(), []
        passes = processes * self.settings.accumulate
        for index in range(process_index(), passes, processes):
            # A process without rows must still take part, so it runs on one that counts for nothing.
            share = positions[index::passes] if index < len(positions) else positions[:1]
            weight = processes / len(positions) if index < len(positions) else 0.0
            pieces = self.inputs.even_pieces(self.rows[share])
            loaded.append([self._micro_batch(share[piece], epoch, weight * len(piece)) for piece in pieces])
        return loaded

    def _micro_batch(self, positions: np.ndarray, epoch: int, weight: float) -> MicroBatch:
        instances = None if isinstance(self.inputs, Bundle) else self.inputs.instances
        if instances is None or instances[self.rows[positions]].sum() < self.fewest_rows:
            positions = np.resize(positions, max(len(positions), self.fewest_rows))
        inputs = self.inputs.batch(self.rows[positions], (self.seed, epoch, self.fold))
        targets = Targets.of(self.labels, positions)
        if self.inputs.skipped is not None and (skipped := self.inputs.skipped[self.rows[positions]]).any():
            targets = targets.without(torch.from_numpy(skipped))
        return MicroBatch(inputs, targets.mixed(inputs[KEPT_SHARE]) if KEPT_SHARE in inputs else targets, weight)

    def _on_device(self, loaded: list[MicroBatch]) -> list[MicroBatch]:
        device = self.device
        return [MicroBatch(on_device(inputs, device), targets.to(device), weight) for inputs, targets, weight in loaded]


def epoch_order(
    labels: Labels, resample: float, random: np.random.Generator, row_weights: np.ndarray | None = None
) -> np.ndarray:
    """The rows shuffled or, with `resample`, as many drawn with replacement, favouring those with a rare label.

    Repeat-factor sampling (Gupta, Dollár and Girshick, CVPR 2019) is `resample=0.5`. A row without labels counts as
    one of the commonest label. `row_weights`, whose mean is 1, are how often each row is to come, so that they work
    with every head and loss.
    """
    if not resample:
        order = random.permutation(len(labels))
        if row_weights is None:
            return order
        # Systematic sampling: a row of weight 2.4 comes twice or three times, and never less or more often.
        ends = np.cumsum(row_weights[order])[:-1]
        return random.permutation(order[np.searchsorted(ends, np.arange(len(order)) + random.random(), "right")])
    rarity = np.maximum(labels.positive_counts, 1.0) ** -resample
    weights = np.maximum((labels.positive * rarity).max(axis=1).toarray().ravel(), rarity.min())
    weights = weights if row_weights is None else weights * row_weights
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
