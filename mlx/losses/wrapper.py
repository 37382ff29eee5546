"""Losses of the user's own: a torch loss in training, and a stand-in for any custom loss in a loaded model."""

import copy
from typing import Any

import torch
from torch import Tensor, nn

from mlx.base.components import plain
from mlx.base.errors import MlxError, first_line, require
from mlx.datasets import Labels
from mlx.losses.base import CellLoss, Loss, Targets, at_least_fp32


class LossModule(Loss):
    """Calls a torch loss or a function with logits and 0/1 targets, both float [batch, labels].

    A loss that has a `reduction` is switched to "none". If it then gives a value for each cell, unknown cells are
    masked and the rest averaged. One that gives a value a row or a batch cannot skip a cell, so it is refused on data
    with unknown labels.

    Args:
        module: The loss, its class, or a function.
    """

    unsaved_options = ("module",)

    def __init__(self, module: Any = None) -> None:
        super().__init__()
        require(callable(module), "loss needs a torch loss, or a function of logits and targets")
        self.title = plain(module)
        is_class = isinstance(getattr(module, "func", module), type)
        try:
            self.wrapped = module() if is_class else copy.deepcopy(module)
        except (TypeError, ValueError) as error:
            raise MlxError(f"loss={self.title} cannot be built: {first_line(error)}") from error
        if isinstance(self.wrapped, nn.Module):
            self.wrapped.cpu()
        if hasattr(self.wrapped, "reduction"):
            self.wrapped.reduction = "none"

    def check(self, labels: Labels) -> None:
        targets = torch.eye(3, len(labels.names))
        try:
            costs = self.wrapped((4 * targets - 2).requires_grad_(), targets)
        except Exception as error:  # The user's code may raise anything.
            given = f"logits and 0/1 targets of [batch, {len(labels.names)}]"
            raise MlxError(f"loss={self.title} fails on {given}: {first_line(error)}") from error
        is_usable = isinstance(costs, Tensor) and costs.requires_grad and costs.shape == targets.shape[: costs.ndim]
        require(is_usable, f"loss={self.title} must give a tensor with a gradient: one value, or one a row or a cell")
        require(
            costs.ndim == 2 or not labels.unknown.nnz,
            f"loss={self.title} cannot skip the {labels.unknown.nnz:,} unknown labels; have it give a value a cell",
        )

    def forward(self, logits: Tensor, targets: Targets) -> Tensor:
        logits = at_least_fp32(logits)
        costs = self.wrapped(logits, targets.values)
        if costs.ndim == 2:
            return costs.where(targets.known, 0).mean()
        if targets.host.known.all():
            return costs.mean()
        rows = targets.known.all(dim=1)  # The others had an unreadable input, or are held-out rows with unknown cells.
        if not rows.any():
            return 0 * logits.sum()
        return self.wrapped(logits[rows], targets.values[rows]).mean() * rows.float().mean()


class AbsentLoss(CellLoss):
    """Takes the place of a custom loss in a model that was loaded without it, since predicting needs no loss."""

    def __init__(self, saved: Any = None) -> None:
        super().__init__()
        self.saved = saved
        self.kept: dict[str, Tensor] = {}

    def check(self, labels: Labels) -> None:
        name = self.saved["name"]
        advice = f", or load it with trust=[{name}]" if "." in name else ""
        raise MlxError(f"the init model was trained with a loss of your own; give it or another as loss={advice}")

    def costs(self, logits: Tensor) -> tuple[Tensor, Tensor]:
        raise MlxError("this model was loaded without its loss")

    # The real loss's tensors pass through, so that the model can be saved again.

    def _load_from_state_dict(self, state: dict[str, Tensor], prefix: str, *arguments: Any) -> None:
        self.kept = {name.removeprefix(prefix): tensor for name, tensor in state.items() if name.startswith(prefix)}

    def _save_to_state_dict(self, destination: dict[str, Any], prefix: str, keep_vars: bool) -> None:
        destination.update({prefix + name: tensor for name, tensor in self.kept.items()})
