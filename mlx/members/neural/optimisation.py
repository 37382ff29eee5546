"""The optimiser, its schedule, and the weights kept beside the live ones."""

import math
import re
from collections import defaultdict
from collections.abc import Collection

import torch
from torch import Tensor, nn

from mlx.encoders import Encoder
from mlx.members.neural.network import Network
from mlx.members.settings import ResolvedSettings

Weights = dict[str, Tensor]

_BLOCK = re.compile(r".*?\.\d+\.")


def build_optimiser(network: Network, settings: ResolvedSettings) -> torch.optim.Optimizer:
    """AdamW with a rate for the heads and one for each input's encoder, and no decay on biases and norms."""
    encoders = [
        (f"encoder/{name}", [encoder.input_encoders()[name] for encoder in network.encoders], rate)
        for name, rate in settings.input_lrs.items()
    ] or [("encoder", list(network.encoders), settings.encoder_lr)]
    joint = [layer for own in network.encoders if isinstance(own, Encoder) for layer in own.layers_of_the_head()]
    groups = []
    taken: set[nn.Parameter] = set()
    for part, modules, rate in [("head", [*network.heads, *joint], settings.lr), *encoders]:
        alike = defaultdict(list)
        for module in modules:
            free = {name: own for name, own in module.named_parameters() if own.requires_grad and own not in taken}
            taken.update(free.values())
            shares = _layer_shares(list(free), 1.0 if part == "head" else settings.layer_decay)
            for (name, weight), share in zip(free.items(), shares, strict=True):
                alike[share, weight.ndim < 2 or name.endswith("bias")].append(weight)
        for (share, is_exempt), chosen in sorted(alike.items()):
            rates = {"lr": rate * share, "peak_lr": rate * share}
            groups.append(
                {"params": chosen, **rates, "weight_decay": settings.weight_decay * (not is_exempt), "part": part}
            )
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


def rate_factor(step: int, steps: int, schedule: str, warmup: float) -> float:
    """The share of the peak learning rate to use at a step, counted from 0."""
    rising = int(warmup * steps)
    if step < rising:
        return (step + 1) / (rising + 1)
    done = (step - rising) / (steps - rising)
    return {"constant": 1.0, "linear": 1 - done, "cosine": (1 + math.cos(math.pi * done)) / 2}[schedule]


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
