"""The optimiser, its schedule, and the weights kept beside the live ones."""

import re
from collections import defaultdict
from collections.abc import Collection
from typing import Any

import torch
from torch import Tensor, nn

from mlx.encoders import Encoder
from mlx.members.neural.network import Network
from mlx.members.optimisers import SCHEDULES, optimiser_factory, rate_factor, tabulated
from mlx.members.settings import ResolvedSettings

Weights = dict[str, Tensor]

_BLOCK = re.compile(r".*?\.\d+\.")


def build_optimiser(network: Network, settings: ResolvedSettings) -> torch.optim.Optimizer:
    """The optimiser, with a rate for the heads and one for each input's encoder, and no decay on biases and norms."""
    encoders = [
        (f"encoder/{name}", [encoder.input_encoders()[name] for encoder in network.encoders], rate)
        for name, rate in settings.input_lrs.items()
    ] or [("encoder", list(network.encoders), settings.encoder_lr)]
    joint = [layer for item in network.encoders if isinstance(item, Encoder) for layer in item.joint_layers()]
    groups = []
    taken: set[nn.Parameter] = set()
    for part, modules, rate in [("head", [*network.heads, *joint], settings.lr), *encoders]:
        alike = defaultdict(list)
        for module in modules:
            trained = {name: weight for name, weight in module.named_parameters() if weight.requires_grad}
            free = {name: weight for name, weight in trained.items() if weight not in taken}
            taken.update(free.values())
            shares = _layer_shares(list(free), 1.0 if part == "head" else settings.layer_decay)
            for (name, weight), share in zip(free.items(), shares, strict=True):
                alike[share, weight.ndim < 2 or name.endswith("bias")].append(weight)
        for (share, is_exempt), chosen in sorted(alike.items()):
            lr, decay = rate * share, 0.0 if is_exempt else settings.weight_decay
            groups.append({"params": chosen, "lr": lr, "peak_lr": lr, "weight_decay": decay, "part": part})
    if settings.optimizer != "adamw":
        return optimiser_factory(settings.optimizer)(groups)
    # Losses are means over labels, so gradients shrink as labels grow in number, and epsilon must shrink with them.
    epsilon = 1e-8 / max(1, network.heads[0].labels / 100)
    return torch.optim.AdamW(groups, eps=epsilon, fused=network.device.type != "mps")  # There it ignores `found_inf`.


def _layer_shares(names: list[str], decay: float) -> list[float]:
    """Layer-wise decay (Clark et al., ELECTRA, 2020) for weights in their module's order: 1 for the last block.

    A block is an item of a list of layers, such as `encoder.layer.3`. Other weights go with the block before them.
    """
    blocks: set[str] = set()
    depths = []
    for name in names:
        if found := _BLOCK.match(name):
            blocks.add(found[0])
        depths.append(len(blocks))
    return [decay ** (len(blocks) - depth) for depth in depths]


class Schedule:
    """The learning rate's course over the `steps` in which one part of the network trains."""

    def __init__(self, settings: ResolvedSettings, steps: int) -> None:
        self.settings, self.steps = settings, steps
        is_custom = settings.schedule not in SCHEDULES
        self.table = tabulated(settings.schedule, settings.optimizer, settings.lr, steps) if is_custom else None

    def apply(self, group: dict[str, Any], step: int) -> None:
        """Set a parameter group for a step, which is negative while the group waits for the head."""
        if step < 0:
            factor = 0.0
        elif self.table:
            factor, momenta = self.table[step]
            group.update(momenta)
        else:
            factor = rate_factor(step, self.steps, str(self.settings.schedule), self.settings.warmup)
        group["lr"] = group["peak_lr"] * factor


def gradient_norms(optimiser: torch.optim.Optimizer, scaler: Any, folds: int) -> dict[str, Tensor]:
    """Return the norm of each part's gradient before clipping, as that of one fold. Sparse gradients are left out."""
    by_part: dict[str, list[Tensor]] = defaultdict(list)
    for group in optimiser.param_groups:
        gradients = (weight.grad for weight in group["params"] if weight.grad is not None)
        by_part[group["part"]] += [gradient for gradient in gradients if not gradient.is_sparse]
    norms = {part: nn.utils.get_total_norm(gradients) / folds**0.5 for part, gradients in by_part.items() if gradients}
    return {part: norm / scaler.scale(torch.ones_like(norm)) if scaler else norm for part, norm in norms.items()}


def snapshot(network: Network, without: Collection[str] = ()) -> Weights:
    return {name: value.detach().clone() for name, value in network.state_dict().items() if name not in without}


def averaged(average: Weights | None, live: Weights, network: Network, decay: float) -> Weights:
    """A moving average of the parameters, with the live buffers."""
    if average is None:
        return live
    trained = {name for name, parameter in network.named_parameters() if parameter.requires_grad}
    return {
        name: value.lerp(average[name].to(value), decay) if name in trained else value for name, value in live.items()
    }
