"""Scores from the terms that a text shares with the labels' names, through an inverted index."""

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from mlx.calibration import HeldOut
from mlx.encoders import Batch
from mlx.encoders.matrices import densified
from mlx.members.base import Job
from mlx.members.vectors import IndexMember, blank_ancestors, name_vectors

_CELLS_AT_ONCE = 1 << 23


class NameTermsMember(IndexMember):
    """The cosine of a text's TF-IDF vector and that of each label's name and description.

    Unlike `names`, it keeps only the terms that a name has, and no matrix of terms by labels.
    """

    can_shortlist, uses_descriptions = True, True
    # The names' vectors, [terms, labels], as in CSR.
    starts: Tensor
    label: Tensor
    weight: Tensor

    def __init__(self) -> None:
        super().__init__()  # It takes one input, and so has no option `inputs`.

    @property
    def batch_rows(self) -> int:
        return int(np.clip(_CELLS_AT_ONCE // self.labels, 1, 1024))

    def obstacle(self, job: Job) -> str | None:
        if not any(job.train.truth.space.texts()):
            return "the labels' names are not words"
        is_able = sparse.issparse(self.blocks(job).get("")) and "" in name_vectors(job)
        return None if is_able and not job.encoder.has_instances else "it needs one text input, as TF-IDF"

    def fit(self, job: Job) -> HeldOut:
        index = sparse.csr_array(name_vectors(job)[""].T)
        self.widths, self.labels, self.shortlist = {"": index.shape[0]}, index.shape[1], job.shortlist
        self.raised = blank_ancestors(job)
        for name, array in {"starts": index.indptr, "label": index.indices, "weight": index.data}.items():
            self.register_buffer(name, torch.from_numpy(array))
        return job.folds.held_out(self.to(job.device))

    def forward(self, batch: Batch, fold: int | None = None) -> Tensor:
        width = self.widths[""]
        if "features" in batch or not self.weight.is_cpu:  # ONNX and GPUs go through all the weights.
            starts = self.starts[1:].long()
            term = starts.new_zeros(len(self.weight) + 1).scatter_add(0, starts, torch.ones_like(starts)).cumsum(0)[:-1]
            products = densified(batch, width).index_select(1, term) * self.weight
            labels = self.label.long().expand_as(products)
            return products.new_zeros(products.shape[0], self.labels).scatter_add(1, labels, products)
        cells = [batch[name].numpy() for name in ("values", "columns", "offsets")]
        texts = sparse.csr_array(tuple(cells), shape=(len(cells[2]) - 1, width))
        index = sparse.csr_array((self.weight.numpy(), self.label.numpy(), self.starts.numpy()), (width, self.labels))
        return torch.from_numpy((texts @ index).toarray())
