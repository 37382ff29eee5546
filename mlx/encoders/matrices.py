"""Batches of a dense or sparse feature matrix, and the first layer that takes them."""

from typing import Any

import numpy as np
import torch
from scipy import sparse
from torch import Tensor, nn
from torch.nn import functional as F

from mlx.datasets.labels import row_cells
from mlx.encoders.base import Batch, Prepared


class Matrix(Prepared):
    """A dense batch is `{"features"}`. A sparse one is `{"offsets", "columns", "values"}`, as in CSR."""

    def __init__(self, matrix: np.ndarray | sparse.csr_array) -> None:
        self.matrix = matrix.astype(np.float32, copy=False)

    def __len__(self) -> int:
        return self.matrix.shape[0]

    def matrices(self) -> dict[str, Any]:
        return {"": self.matrix}

    def batch(self, rows: np.ndarray, augmentation_seed: tuple[int, ...] | None = None) -> Batch:
        if isinstance(self.matrix, np.ndarray):
            return {"features": torch.from_numpy(self.matrix[rows])}
        offsets, columns, values = map(torch.from_numpy, row_cells(self.matrix, rows))
        return {"offsets": offsets, "columns": columns, "values": values}


def densified(batch: Batch, width: int) -> Tensor:
    """Return a dense or sparse batch as a dense matrix [batch, width]."""
    if "features" in batch:
        return batch["features"]
    rows = torch.repeat_interleave(batch["offsets"].diff(), output_size=len(batch["values"]))
    zeros = batch["values"].new_zeros(len(batch["offsets"]) - 1, width)
    return zeros.index_put_((rows, batch["columns"]), batch["values"])


class InputLayer(nn.Module):
    """A linear layer. For a sparse batch it reads only the weights of the non-zero features."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.weight, self.bias = nn.Parameter(torch.empty(inputs, outputs)), nn.Parameter(torch.empty(outputs))
        self.reset_parameters()

    def reset_parameters(self) -> None:
        bound = len(self.weight) ** -0.5
        nn.init.uniform_(self.weight, -bound, bound)
        nn.init.zeros_(self.bias)

    def forward(self, batch: Batch) -> Tensor:
        return product(batch, self.weight) + self.bias


def product(batch: Batch, weight: Tensor) -> Tensor:
    """Multiply a dense or sparse batch by a weight [features, outputs]."""
    if "features" in batch:
        return batch["features"] @ weight
    trains_on_cpu = weight.is_cpu and weight.requires_grad and torch.is_grad_enabled()
    multiply = _SparseProduct.apply if trains_on_cpu else sparse_product
    return multiply(weight, batch["values"], batch["columns"], batch["offsets"])


def dropout(values: Tensor, rate: float) -> Tensor:
    """As `F.dropout`, with the rate in steps of 1/256: on a CPU, a byte an element is several times faster to draw."""
    if not (dropped := min(round(256 * rate), 255)):
        return values
    if not values.is_cpu:
        return F.dropout(values, dropped / 256)
    words = torch.empty(values.numel() // 8 + 1, dtype=torch.int64).random_(-(2**63), None)
    kept = words.view(torch.uint8)[: values.numel()].view(values.shape) >= dropped
    return values * kept.view(torch.uint8).to(values.dtype).mul_(256 / (256 - dropped))


def sparse_product(dense: Tensor, values: Tensor, columns: Tensor, offsets: Tensor) -> Tensor:
    return F.embedding_bag(columns, dense, offsets, mode="sum", per_sample_weights=values, include_last_offset=True)


class _SparseProduct(torch.autograd.Function):
    """`sparse_product`, with the transposed product as its gradient: five times faster than torch's on a CPU."""

    @staticmethod
    def forward(context: Any, weight: Tensor, values: Tensor, columns: Tensor, offsets: Tensor) -> Tensor:
        shape = (len(offsets) - 1, len(weight))
        context.batch = sparse.csr_array((values.numpy(), columns.numpy(), offsets.numpy()), shape=shape)
        return sparse_product(weight.detach(), values, columns, offsets)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None, None, None]:
        transposed = context.batch.tocsc()
        cells = map(torch.from_numpy, (transposed.data, transposed.indices, transposed.indptr))
        return sparse_product(gradient.contiguous(), *cells), None, None, None
