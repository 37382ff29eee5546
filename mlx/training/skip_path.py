"""A linear path from sparse features straight to the scores, beside the network.

Trained by Adam along with the network, such a path overfits rare features and gains nothing. Solved to its
regularised optimum it is what wins on rare labels, and it takes a fraction of the network's time.
"""

import numpy as np
import torch

from mlx.calibration import HeldOut
from mlx.encoders.matrices import Matrix
from mlx.network import Network
from mlx.training import cluster, svm
from mlx.training.folds import Folds

SHARES = (0.5, 0.75, 0.25, 0.9, 0.0)
_MOST_CELLS = 20_000_000  # Of labels times rows or features; the solver's arrays are dense in both.


def add_skip_path(
    network: Network, folds: Folds, held_out: HeldOut, cost: float, centre: np.ndarray | None = None
) -> HeldOut:
    """Solve an SVM for each fold, and mix their mean into the network in the share that does best held out.

    Returns:
        The held-out scores of the mixture.
    """
    assert isinstance(folds.inputs, Matrix)
    inputs = folds.inputs.matrix
    if network.shortlists or max(inputs.shape) * len(folds.labels.names) > _MOST_CELLS:
        return held_out
    out_of_fold = np.zeros((inputs.shape[0], len(folds.labels.names)), np.float32)
    solved = [
        svm.solve(inputs[folds.training_rows[fold]], folds.training_labels[fold].dense(), cost, centre)
        for fold in cluster.own_share(np.arange(folds.count))
    ]
    solved = [solution for own in cluster.from_all(solved) for solution in own]
    for fold, (weight, bias) in enumerate(solved):
        out_of_fold[folds.fold_of_row == fold] = inputs[folds.fold_of_row == fold] @ weight + bias
    weight, bias = (np.mean(parts, axis=0) for parts in zip(*solved, strict=True))
    margins = out_of_fold[folds.fold_of_row >= 0]
    if isinstance(folds.val_inputs, Matrix):
        margins = np.vstack([margins, folds.val_inputs.matrix @ weight + bias])

    scale = float(held_out.scores.std(axis=0).mean() / max(margins.std(axis=0).mean(), 1e-6))

    def mixed(share: float) -> HeldOut:
        return held_out.with_scores((1 - share) * held_out.scores + share * scale * margins)

    share = max(SHARES, key=lambda share: mixed(share).judged()[1])
    if share:
        parts = (weight, bias, share, scale)
        network.add_skip_path(*(torch.tensor(part, dtype=torch.float32) for part in parts))
    return mixed(share)
