import numpy as np
import torch

from mlx.base.components import Component
from mlx.datasets import Labels
from mlx.encoders import Encoding
from mlx.losses import Targets

WIDTH = 8


def problem(labels=4, rows=24, unknown=0.0, tokens=False, seed=0):
    """An encoding, and a dense truth that depends on it."""
    torch.manual_seed(seed)
    pooled = torch.randn(rows, WIDTH)
    truth = (pooled @ torch.randn(WIDTH, labels) > 0.5).float()
    truth[torch.rand(rows, labels) < unknown] = torch.nan
    if not tokens:
        return Encoding(pooled), truth
    mask = torch.arange(3) < torch.randint(1, 4, (rows, 1))
    return Encoding(pooled, pooled[:, None] + 0.1 * torch.randn(rows, 3, WIDTH), mask), truth


def ready(name, encoding, truth, **options):
    """A head that has looked at its training rows, in evaluation mode."""
    head = Component.of("head", {"_target_": name, **options}).build(WIDTH, truth.shape[1])
    labels = Labels.from_matrix([str(j) for j in range(truth.shape[1])], truth.numpy().astype(np.float32))
    head.setup(labels, lambda: encoding.pooled.float())
    head.refresh(labels, lambda: encoding.pooled.float())
    return head.eval()


def total_loss(head, encoding, truth, rows=None):
    if rows is not None:
        encoding, truth = Encoding(*(part if part is None else part[rows] for part in encoding)), truth[rows]
    return sum(head.loss(encoding, Targets.from_dense(truth, rows)).values())


def train(head, encoding, truth, steps=100, lr=0.02):
    optimiser = torch.optim.Adam(head.train().parameters(), lr)
    for _ in range(steps):
        optimiser.zero_grad()
        total_loss(head, encoding, truth).backward()
        optimiser.step()
    return head.eval()
