"""Which training inputs come from one and the same row, so that preprocessing keeps nothing that only one row has."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy import sparse


@dataclass(frozen=True)
class Origins:
    """A row, its copies and their instances all have one origin.

    Attributes:
        codes: [inputs], equal for the inputs of one origin. None if each input is its own.
        hides_rows: Preprocessing stores no value of a single origin. False only to resume a checkpoint from before
            format 3, whose weights need the preprocessing that did.
    """

    codes: np.ndarray | None = None
    hides_rows: bool = True

    def __getitem__(self, inputs: np.ndarray) -> Self:
        return self if self.codes is None else replace(self, codes=self.codes[inputs])

    def of_instances(self, sizes: np.ndarray) -> Self:
        """Return the origins of the instances of bags with these sizes."""
        rows = np.repeat(np.arange(len(sizes)), sizes)
        return replace(self, codes=rows if self.codes is None else self.codes[rows]) if self.hides_rows else self

    def one_of_each(self, inputs: np.ndarray) -> np.ndarray:
        """Return the first of these inputs from each origin, in their order."""
        return inputs if self.codes is None else inputs[np.sort(np.unique(self.codes[inputs], return_index=True)[1])]

    def counts(self, cells: sparse.csr_array) -> np.ndarray:
        """Return [columns] the number of origins that have a value in each column of [inputs, columns]."""
        if self.codes is not None:
            rows = np.arange(len(self.codes))
            has_value = sparse.csr_array((np.ones(cells.nnz, bool), cells.indices, cells.indptr), cells.shape)
            cells = sparse.csr_array((np.ones(len(rows), bool), (self.codes, rows))) @ has_value
        return np.bincount(cells.indices, minlength=cells.shape[1])
