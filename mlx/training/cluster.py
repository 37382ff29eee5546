"""The device, the precision and the other processes of a run."""

import os
from typing import Any

import numpy as np
import torch
from accelerate import Accelerator, DistributedDataParallelKwargs, PartialState
from accelerate.state import AcceleratorState, GradientState
from accelerate.utils import gather_object

from mlx.calibration import Scored
from mlx.encoders import Prepared
from mlx.errors import require
from mlx.network import Network


def process_count() -> int:
    return int(os.environ.get("WORLD_SIZE", 1))


def is_main_process() -> bool:
    return int(os.environ.get("RANK", 0)) == 0


def join(device: torch.device) -> None:
    """Meet the other processes that torchrun started. On a CPU, Accelerate does so only when told that it is one."""
    if process_count() > 1:
        state = PartialState(cpu=device.type == "cpu")
        require(state.num_processes == process_count(), f"{device} cannot be shared by {process_count()} processes")


def start(device: torch.device, precision: str) -> Accelerator:
    # Accelerate keeps one state for a process, which would hold a sweep or a grid search to its first precision.
    AcceleratorState._reset_state(reset_partial_state=process_count() == 1)
    GradientState._reset_state()
    join(device)
    if device.type == "cuda" and device.index is not None and process_count() == 1:
        torch.cuda.set_device(device)
    return Accelerator(
        cpu=device.type == "cpu",
        mixed_precision="no" if precision == "fp32" else precision,
        kwargs_handlers=[DistributedDataParallelKwargs(find_unused_parameters=True)],
    )


def from_all(value: Any) -> list[Any]:
    """Every process's value, by rank."""
    return gather_object([value]) if process_count() > 1 else [value]


def own_share(rows: np.ndarray) -> np.ndarray:
    """This process's stretch of the rows; the stretches of all processes, by rank, are the rows again."""
    return np.array_split(rows, process_count())[int(os.environ.get("RANK", 0))]


def score_together(network: Network, prepared: Prepared, rows: np.ndarray, fold: int | None, decode: bool) -> Scored:
    """`Network.score_rows` with the work shared out. Each row is scored once, and every process gets them all."""
    return Scored.joined(from_all(network.score_rows(prepared, own_share(rows), fold, decode)))


def share_buffers(network: Network) -> None:
    """Give all processes the first one's buffers, since each has gathered batch statistics of its own."""
    if process_count() > 1:
        for buffer in network.buffers():
            if buffer.is_floating_point():
                torch.distributed.broadcast(buffer, src=0)
