"""Kernel ridge regression for all labels and all folds at once."""

from collections.abc import Iterable

import torch
from torch import Tensor

_JITTER = 1e-6  # Eigenvalues below this share of the largest are rounding noise.


def exact(kernel: Tensor, targets: Tensor, penalties: Tensor, held_out: list[Tensor]) -> Tensor:
    """Return each fold model's dual weights, [folds, rows, labels], which are zero for the rows that it holds out.

    With G the inverse of the penalised kernel and a = G y, leaving out the rows F changes a by -G[:, F] inv(G[F, F])
    a[F] (An, Liu and Venkatesh, Pattern Recognition 2007). One inverse therefore serves all the folds exactly.

    Args:
        kernel: [rows, rows].
        targets: [rows, labels].
        penalties: [rows], which are added to the kernel's diagonal.
        held_out: The rows that each fold leaves out.
    """
    inverse = torch.cholesky_inverse(torch.linalg.cholesky(kernel + penalties.diag()))
    whole, by_fold = inverse @ targets, []
    for rows in held_out:
        columns = inverse[:, rows]
        duals = whole - columns @ torch.linalg.solve(columns[rows], whole[rows]) if len(rows) else whole
        by_fold.append(duals.index_fill(0, rows, 0))
    return torch.stack(by_fold)


def nystrom(
    among_landmarks: Tensor, chunks: Iterable[tuple[int, Tensor, Tensor]], penalty: float, folds: int
) -> Tensor:
    """Return each fold model's weights on the landmarks, [folds, landmarks, labels].

    Williams and Seeger, "Using the Nystrom Method to Speed Up Kernel Machines" (NeurIPS 2000).

    Args:
        among_landmarks: Their kernel, [landmarks, landmarks].
        chunks: For some rows at a time: their fold or -1, their kernel [rows, landmarks], and their targets.
    """
    values, vectors = torch.linalg.eigh(among_landmarks.double())
    kept = values > _JITTER * values[-1]
    whitening = (vectors[:, kept] * values[kept].rsqrt()).float()
    sums: dict[int, Tensor] = {}
    for fold, kernel, targets in chunks:
        features = kernel @ whitening
        sums[fold] = sums.get(fold, 0) + (features.T @ torch.cat([features, targets], dim=1)).double()
    by_fold, size = [], whitening.shape[1]
    for fold in range(folds):
        of_training = torch.stack([total for key, total in sums.items() if key != fold]).sum(dim=0)
        gram, moments = of_training.tensor_split([size], 1)
        gram.diagonal().add_(penalty)
        by_fold.append(whitening @ torch.linalg.solve(gram, moments).float())
    return torch.stack(by_fold)
