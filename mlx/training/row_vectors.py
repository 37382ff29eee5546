"""What a finished model computes of each row, as matrices that a linear model can learn from."""

from typing import NamedTuple, Self

import numpy as np
import torch
from scipy import sparse

from mlx.datasets import Inputs
from mlx.encoders import Batch, Prepared
from mlx.encoders.base import on_device, under_prefix
from mlx.members import Blend
from mlx.members.linear.added_labels import AddedLabels
from mlx.members.scorer import Outputs
from mlx.members.vectors import as_matrix


class RowVectors(NamedTuple):
    """The members' blended scores, and [rows, columns] blocks by their prefixes in `Blend.outputs_of_members`."""

    of_members: Outputs
    blocks: dict[str, sparse.csr_array]

    @classmethod
    def of(cls, blend: Blend, inputs: Inputs) -> Self:
        return cls.of_prepared(blend, blend.eval().prepare(inputs), np.arange(len(inputs)))

    @classmethod
    @torch.no_grad()
    def of_prepared(cls, blend: Blend, prepared: Prepared, chosen: np.ndarray) -> Self:
        batches = blend.eval().scoring_batches(prepared, chosen)
        scores, columns, blocks = [], [], []
        for rows in batches:
            outputs, vectors = blend.outputs_of_members(on_device(prepared.batch(chosen[rows]), blend.device))
            scores.append(outputs.scores.cpu())
            columns += [] if outputs.columns is None else [outputs.columns.cpu()]
            widths = _widths(blend, prepared, vectors)
            blocks.append({key: _as_csr(under_prefix(vectors, key), width) for key, width in widths.items()})
        order = np.argsort(np.concatenate(batches))
        of_members = Outputs(torch.cat(scores)[order], [], torch.cat(columns)[order] if columns else None)
        return cls(
            of_members, {key: sparse.vstack([batch[key] for batch in blocks], "csr")[order] for key in blocks[0]}
        )

    @property
    def widths(self) -> dict[str, int]:
        return {key: block.shape[1] for key, block in self.blocks.items()}

    def scores_of(self, layer: AddedLabels) -> np.ndarray:
        """Return the layer's scores, [rows, its labels]."""
        linear = sparse.hstack(list(self.blocks.values()), "csr") @ layer.weight.numpy() + layer.bias.numpy()
        return linear + layer.carried_over(self.of_members).numpy() if layer.labels else linear


def _widths(blend: Blend, prepared: Prepared, vectors: Batch) -> dict[str, int]:
    """Of each prepared matrix, each frozen encoder's vector, and the vector of the first network on other features."""
    widths = {
        key: matrix.shape[1]
        for key, matrix in prepared.matrices().items()
        if matrix.ndim == 2 and {f"{key}features", f"{key}values"} & vectors.keys()
    }
    widths |= {key.removesuffix("pooled"): part.shape[1] for key, part in vectors.items() if key.endswith("pooled")}
    first_networks = {blend.recipes[name].features: name for name in reversed(blend.networks)}
    for features, name in first_networks.items():
        if not blend.features[features].encoder.frozen:
            widths[f"{name}:"] = vectors[f"{name}:features"].shape[1]
    return widths


def _as_csr(batch: Batch, width: int) -> sparse.csr_array:
    parts = {name: tensor.cpu() for name, tensor in as_matrix(batch, width).items()}
    if "features" in parts:
        return sparse.csr_array(parts["features"].float().numpy())
    cells = tuple(parts[name].numpy() for name in ("values", "columns", "offsets"))
    return sparse.csr_array(cells, shape=(len(parts["offsets"]) - 1, width))
