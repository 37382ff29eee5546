"""Training and scoring on several processes, through Accelerate."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

import numpy as np
import torch

from mlx.base.distributed import process_count, process_index, results_of_all
from mlx.base.errors import require
from mlx.calibration import Scored
from mlx.encoders import Prepared
from mlx.members.scorer import Scorer

if TYPE_CHECKING:  # Accelerate takes a second to import, which predicting should not wait for.
    from accelerate import Accelerator


def join(device: torch.device) -> torch.device:
    """Meet the other processes that torchrun started, and return the device that is this one's."""
    if process_count() == 1:
        return device
    here, gpus = int(os.environ.get("LOCAL_WORLD_SIZE", 1)), torch.cuda.device_count()
    advice = f"say --nproc_per_node={gpus}"
    require(
        device.type != "cuda" or here <= gpus,
        f"{here} processes need a GPU each, but this machine has {gpus}; {advice}",
    )
    from accelerate import PartialState

    state = PartialState(cpu=device.type == "cpu")  # Untold, Accelerate runs CPU processes as separate jobs.
    require(state.num_processes == process_count(), f"{device} cannot be shared by {process_count()} processes")
    return state.device


def start(device: torch.device, precision: str) -> "Accelerator":
    from accelerate import Accelerator, DistributedDataParallelKwargs
    from accelerate.state import AcceleratorState, GradientState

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


@contextmanager
def fresh_accelerate_state() -> Iterator[None]:
    """Put Accelerate's state back afterwards, since the caller may have an Accelerator too."""
    from accelerate.state import AcceleratorState, GradientState, PartialState

    states = [cls._shared_state for cls in (PartialState, AcceleratorState, GradientState)]
    before = [dict(state) for state in states]
    try:
        yield
    finally:
        for state, old in zip(states, before, strict=True):
            state.clear()
            state.update(old)


def process_rows(rows: np.ndarray) -> np.ndarray:
    """This process's stretch of the rows; the stretches of all processes, by rank, are the rows again."""
    return np.array_split(rows, process_count())[process_index()]


def score_together(network: Scorer, prepared: Prepared, rows: np.ndarray, fold: int | None, decode: bool) -> Scored:
    """`Scorer.score_rows` with the work shared out. Each row is scored once, and every process gets them all."""
    return Scored.joined(results_of_all(lambda: network.score_rows(prepared, process_rows(rows), fold, decode)))


def share_buffers(network: Scorer) -> None:
    """Give all processes the first one's buffers, since each has gathered batch statistics of its own."""
    if process_count() > 1:
        for buffer in network.buffers():
            if buffer.is_floating_point():
                torch.distributed.broadcast(buffer, src=0)
