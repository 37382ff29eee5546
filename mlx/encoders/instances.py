"""Rows that are made of instances, such as bags and the windows of a long text. Each instance becomes one token."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from scipy import sparse
from torch import Tensor
from torch.utils.checkpoint import checkpoint

from mlx.base.errors import require
from mlx.datasets.modalities.bag import ranges
from mlx.encoders.base import KEPT_SHARE, Batch, Encoding, Prepared

PLACES = "places"


class Instances(Prepared):
    """A batch is that of all its rows' instances, without padding, and `places`.

    `places` is [batch, most instances]: the place of each of a row's instances among those, and then -1.
    """

    lengths: np.ndarray

    def __init__(self, each: Prepared, sizes: np.ndarray) -> None:
        self.each, self.starts, self.reads_files = each, np.cumsum(sizes) - sizes, each.reads_files
        self.lengths = self.instances = sizes
        self.is_on_device = each.is_on_device

    def __len__(self) -> int:
        return len(self.lengths)

    def matrices(self) -> dict[str, Any]:
        """Return the mean of each row's instances."""
        sizes, total = self.lengths, len(self.each)
        cells = (np.repeat(1 / sizes, sizes).astype(np.float32), np.arange(total), np.append(self.starts, total))
        averaging = sparse.csr_array(cells, shape=(len(self), total))
        return {prefix: averaging @ matrix for prefix, matrix in self.each.matrices().items()}

    def batch(self, rows: np.ndarray, augmentation_seed: tuple[int, ...] | None = None) -> Batch:
        batch = self.each.batch(ranges(self.starts[rows], self.lengths[rows]), augmentation_seed)
        require(KEPT_SHARE not in batch, "mixup and cutmix blend whole rows, so they cannot be used with bags")
        return batch | {PLACES: torch.from_numpy(places(self.lengths[rows]))}


def places(sizes: np.ndarray) -> np.ndarray:
    """Return a batch's `places` for rows with these numbers of instances."""
    columns = np.arange(max(sizes.max(), 2))  # An export would take an axis of length 1 to be fixed.
    return np.where(columns < sizes[:, None], (np.cumsum(sizes) - sizes)[:, None] + columns, -1)


def gathered(vectors: Tensor, where: Tensor) -> Encoding:
    """[instances, width] -> each row's instances as its tokens, and their mean. `where` is a batch's `places`."""
    mask = where >= 0
    tokens = vectors[where.clamp(min=0)] * mask[..., None]
    return Encoding(tokens.sum(dim=1) / mask.sum(dim=1, keepdim=True), tokens, mask)


def encode_instances(encode: Callable[[Batch], Tensor], batch: Batch, at_once: int | None) -> Encoding:
    """Encode a batch of `Instances`.

    Args:
        encode: From the instances' own batch to [instances, width].
        at_once: The most instances to hold activations for. In training the others' are computed again when their
            gradient is due. It needs a batch whose tensors all have a row for each instance.
    """
    inputs = {name: tensor for name, tensor in batch.items() if name != PLACES}
    if not at_once or torch.compiler.is_exporting() or len(next(iter(inputs.values()))) <= at_once:
        return gathered(encode(inputs).float(), batch[PLACES])
    parts = zip(*(tensor.split(at_once) for tensor in inputs.values()), strict=True)
    chunks = (dict(zip(inputs, tensors, strict=True)) for tensors in parts)
    vectors = [
        checkpoint(encode, chunk, use_reentrant=False) if torch.is_grad_enabled() else encode(chunk) for chunk in chunks
    ]
    return gathered(torch.cat(vectors).float(), batch[PLACES])
