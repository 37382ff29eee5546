"""The processes that torchrun starts: who this one is, and how they share work and files."""

import os
import socket
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from contextvars import ContextVar
from functools import cache
from pathlib import Path
from typing import Any, TypeVar

from mlx.base.errors import MlxError

Item = TypeVar("Item")
Result = TypeVar("Result")

_is_together = ContextVar("is_together", default=False)


def process_count() -> int:
    return int(os.environ.get("WORLD_SIZE", 1))


def process_index() -> int:
    return int(os.environ.get("RANK", 0))


def is_main_process() -> bool:
    return process_index() == 0


def usable_cores() -> int:
    """Return this process's share of the machine's CPU cores."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return max(1, cores // int(os.environ.get("LOCAL_WORLD_SIZE", 1)))


@cache
def _host_group() -> Any:
    """Return a gloo group for Python values. NCCL would send them through the GPU, and wait for its queued work."""
    from torch import distributed

    if distributed.get_backend() == "gloo":
        return None
    if interface := interface_toward(os.environ.get("MASTER_ADDR", "localhost")):
        os.environ.setdefault(
            "GLOO_SOCKET_IFNAME", interface
        )  # Gloo would go by the host's name, which is often local.
    return distributed.new_group(backend="gloo")


def interface_toward(host: str) -> str | None:
    """Return the network interface through which this machine reaches a host, unless that is only its loopback."""
    import psutil

    with suppress(OSError), socket.socket(type=socket.SOCK_DGRAM) as probe:
        probe.connect((host, 9))  # It sends nothing.
        address = probe.getsockname()[0]
        names = (
            name for name, entries in psutil.net_if_addrs().items() if address in (entry.address for entry in entries)
        )
        return None if address.startswith("127.") else next(names, None)
    return None


def from_all(value: object) -> list[Any]:
    """Return every process's value, by rank."""
    if process_count() == 1:
        return [value]
    from torch import distributed

    values: list[Any] = [None] * process_count()
    distributed.all_gather_object(values, value, _host_group())
    return values


def results_of_all(work: Callable[[], Result]) -> list[Result]:
    """Run `work` on every process, and return the results by rank. An `MlxError` of one is raised on all."""
    if process_count() == 1:
        return [work()]
    return [unless_failed(outcome) for outcome in from_all(outcome_of(work))]


def from_main(work: Callable[[], Result]) -> Result:
    """Run `work` on the first process only, and return its result on all."""
    return results_of_all(work if is_main_process() else lambda: None)[0]  # type: ignore[arg-type, return-value]


def outcome_of(work: Callable[[], Result]) -> Result | MlxError:
    """Return what `work` returns, or the error that it raises, for another process to deal with."""
    try:
        return work()
    except MlxError as error:
        return error


def unless_failed(outcome: Result | MlxError) -> Result:
    if isinstance(outcome, MlxError):
        raise outcome
    return outcome


@contextmanager
def together() -> Iterator[None]:
    """Mark code that all processes run in step, within which `distributed_map` and `scratch_file` span them."""
    token = _is_together.set(process_count() > 1)
    try:
        yield
    finally:
        _is_together.reset(token)


def is_together() -> bool:
    return _is_together.get()


def distributed_map(work: Callable[[Item], Result], items: Sequence[Item]) -> Iterator[Result]:
    """Like `map`. Within `together`, each process works on its share of the items, and gets all the results."""
    if not is_together():
        yield from map(work, items)
        return
    for start in range(0, len(items), process_count()):
        share = items[start + process_index() : start + process_index() + 1]
        for results in results_of_all(lambda share=share: list(map(work, share))):  # type: ignore[misc]
            yield from results


@contextmanager
def scratch_file(write: Callable[[Path], object]) -> Iterator[Path]:
    """Yield a temporary file that `write` has made. Within `together`, a machine's processes all get the same one.

    Its name goes when the block ends, so that a killed run leaves nothing behind. Open it within the block.
    """
    place_on_machine = int(os.environ.get("LOCAL_RANK", 0)) if is_together() else 0
    with ExitStack() as stack:
        path = None
        if not place_on_machine:
            folder = tempfile.TemporaryDirectory(prefix="mlx-", ignore_cleanup_errors=True)
            write(path := Path(stack.enter_context(folder), "scratch"))
        if is_together():
            path = from_all(path)[process_index() - place_on_machine]
        assert path
        yield path
        if is_together():
            from_all(None)
