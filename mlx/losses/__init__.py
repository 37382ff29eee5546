"""Losses over logits, for the heads that take one."""

from mlx.losses.base import CellLoss, Loss, Targets

__all__ = ["CellLoss", "Loss", "Targets"]
