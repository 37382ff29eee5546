"""torch's `DataLoader`, set up so that it changes neither a run's random numbers nor its errors and signals."""

import gc
import logging
import os
import pickle
import signal
import sys
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from logging.handlers import QueueHandler
from multiprocessing.reduction import ForkingPickler
from queue import SimpleQueue
from typing import Any

import torch
from torch.utils.data import DataLoader, Dataset

from mlx.base.distributed import outcome_of, unless_failed, usable_cores
from mlx.base.errors import require
from mlx.encoders import Prepared

_MOST_WORKERS = 8
# A worker sends its log along with its results, since the console's lock may have been held when it was forked.
_worker_log: SimpleQueue[logging.LogRecord] = SimpleQueue()


def worker_count(asked: int | None, inputs: Prepared, device: torch.device) -> int:
    """Return the number of workers: by default some only to decode files for a GPU, as a CPU needs its cores."""
    require(not asked or hasattr(os, "fork"), "trainer.workers needs fork, which this system lacks; say 0")
    if asked is not None:
        return asked
    is_worthwhile = inputs.reads_files and device.type != "cpu" and sys.platform == "linux"
    return min(_MOST_WORKERS, usable_cores() - 1) if is_worthwhile else 0


class _Parcel:
    """What a worker sends, which arrives as its content. Tensors go through shared memory if that has room.

    torch would move them there in a thread that drops them on a failure, so that the run would wait for ever.
    """

    def __init__(self, content: object) -> None:
        try:
            self.pickled = bytes(ForkingPickler.dumps(content))
        except RuntimeError:
            self.pickled = pickle.dumps(content)

    def __reduce__(self) -> tuple[Callable[[bytes], Any], tuple[bytes]]:
        return pickle.loads, (self.pickled,)


class _Calls(Dataset):
    def __init__(self, work: Callable[..., Any]) -> None:
        self.work = work

    def __getitem__(self, arguments: tuple) -> tuple[Any, list[logging.LogRecord]]:
        outcome = outcome_of(partial(self.work, *arguments))  # Raised in a worker, an error would gain a traceback.
        return outcome, [_worker_log.get() for _ in range(_worker_log.qsize())]


def _received(sent: tuple[Any, list[logging.LogRecord]]) -> Any:
    outcome, records = sent
    for record in records:
        logging.getLogger(record.name).handle(record)
    return unless_failed(outcome)


class Loader:
    """Calls `work` in order, in workers that last from epoch to epoch if there are any.

    The workers are forked, so they share the inputs and the cache, and a script needs no `__main__` guard.
    """

    def __init__(self, work: Callable[..., Any], workers: int, pins: bool) -> None:
        self.calls: list[tuple] = []
        in_workers: dict[str, Any] = {"persistent_workers": True, "multiprocessing_context": "fork"} if workers else {}
        with _without_advice_on_workers():
            self.loader = DataLoader(
                _Calls(work),
                batch_size=None,
                sampler=self.calls,
                collate_fn=_Parcel if workers else lambda result: result,
                num_workers=workers,
                pin_memory=pins,
                worker_init_fn=_start_worker,
                generator=torch.Generator(),  # Otherwise each epoch would draw from the generator of dropout.
                **in_workers,
            )

    def results(self, calls: list[tuple]) -> Iterator[Any]:
        """Return the result of `work` for each tuple of arguments."""
        self.calls[:] = calls
        with _without_advice_on_workers():
            return map(_received, iter(self.loader))

    def close(self) -> None:
        if workers := self.loader._iterator:
            workers._shutdown_workers()  # type: ignore[attr-defined]
        self.loader._iterator = None


def _without_advice_on_workers() -> warnings.catch_warnings:
    """Silence torch's warning of more workers than cores, and Python's of forking beside threads."""
    return warnings.catch_warnings(action="ignore")


def _start_worker(index: int) -> None:
    # A signal to the whole job must leave the workers alive, until the loop has saved and stops them itself.
    signal.set_wakeup_fd(-1)
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.SIG_IGN)
    logger = logging.getLogger("mlx")
    logger.handlers, logger.propagate = [QueueHandler(_worker_log)], False
    gc.freeze()  # Collecting would write to every inherited object, and so copy the parent's memory.
