"""The order of rows in an epoch, which depends on nothing but the seed."""

import numpy as np

from mlx.datasets import Labels

_BATCHES_SORTED_TOGETHER = 50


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
