"""The optimiser, its schedule, and the weights kept beside the live ones."""

import math

import torch
from torch import Tensor, nn

from mlx.encoders import Encoder
from mlx.members.neural.network import Network
from mlx.members.settings import ResolvedSettings

Weights = dict[str, Tensor]


def build_optimiser(network: Network, settings: ResolvedSettings) -> torch.optim.Optimizer:
    """AdamW with a rate for the heads and one for each input's encoder, and no decay on biases and norms."""
    groups = []
    encoders = [
        (f"encoder/{name}", nn.ModuleList(encoder.input_encoders()[name] for encoder in network.encoders), rate)
        for name, rate in settings.input_lrs.items()
    ] or [("encoder", network.encoders, settings.encoder_lr)]
    joint = [layer for own in network.encoders if isinstance(own, Encoder) for layer in own.layers_of_the_head()]
    taken: set[nn.Parameter] = set()
    for part, module, rate in [("head", nn.ModuleList([*network.heads, *joint]), settings.lr), *encoders]:
        free = {name: own for name, own in module.named_parameters() if own.requires_grad and own not in taken}
        taken.update(free.values())
        for decays in (True, False):
            chosen = [own for name, own in free.items() if (own.ndim > 1 and not name.endswith("bias")) == decays]
            if chosen:
                decay = settings.weight_decay * decays
                groups.append({"params": chosen, "lr": rate, "peak_lr": rate, "weight_decay": decay, "part": part})
    # Losses are means over labels, so gradients shrink as labels grow in number, and epsilon must shrink with them.
    return torch.optim.AdamW(groups, eps=1e-8 / max(1, network.heads[0].labels / 100), fused=True)


def rate_factor(step: int, steps: int, schedule: str, warmup: float) -> float:
    """The share of the peak learning rate to use at a step, counted from 0."""
    rising = int(warmup * steps)
    if step < rising:
        return (step + 1) / (rising + 1)
    done = (step - rising) / (steps - rising)
    return {"constant": 1.0, "linear": 1 - done, "cosine": (1 + math.cos(math.pi * done)) / 2}[schedule]


def snapshot(network: Network) -> Weights:
    return {name: value.detach().clone() for name, value in network.state_dict().items()}


def averaged(average: Weights | None, live: Weights, network: Network, decay: float) -> Weights:
    """A moving average of the parameters, with the live buffers."""
    if average is None:
        return live
    trained = {name for name, parameter in network.named_parameters() if parameter.requires_grad}
    return {
        name: value.lerp(average[name].to(value), decay) if name in trained else value for name, value in live.items()
    }
