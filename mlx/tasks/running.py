"""What surrounds a task that trains, when it is called from Python."""

import signal
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext

import torch

from mlx.display import console
from mlx.members.neural.checkpoints import Interrupted


@contextmanager
def running(progress: bool) -> Iterator[None]:
    """Leave the caller's random numbers alone, and turn a stop into what Python would have raised for the signal."""
    with console.showing_notes() if progress else nullcontext(), torch.random.fork_rng(devices=[]):
        try:
            yield
        except Interrupted as stop:
            advice = f"stopped and saved; to go on, call again with out={str(stop.folder)!r} and resume=True"
            if stop.signal_number == signal.SIGINT:
                raise KeyboardInterrupt(advice) from None
            console.say(f"Training was {advice}.")
            raise SystemExit(128 + stop.signal_number) from None
