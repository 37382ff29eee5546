"""Checkpoints that survive a kill at any moment, and the signals that ask for one."""

import signal
import threading
import time
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch

from mlx.errors import MlxError, first_line, listing, require
from mlx.members.cluster import is_main_process
from mlx.storage import replacing

FORMAT_VERSION = 2  # Laid out as version 1, whose runs read their data and chose their folds by earlier rules.
FILE_NAME = "checkpoint.pt"
_WORK_PER_WRITE = 30  # An epoch's checkpoint waits until this many times the last write's duration has passed.
_WRITE_BYTES_PER_SECOND = 5e8  # Until a write has been timed.


class Interrupted(Exception):
    """Training stopped at a signal, after saving a checkpoint. `folder` is the run's, where it is known."""

    def __init__(self, signal_number: int, folder: Path | None = None) -> None:
        super().__init__(signal_number)
        self.signal_number, self.folder = signal_number, folder


class Checkpoints:
    """The one checkpoint of a run, holding only tensors and plain data.

    Args:
        identity: All that decides the outcome of the run, flat; a checkpoint of another identity is refused.
        size: About how many bytes a checkpoint takes.
    """

    def __init__(self, folder: Path, identity: dict[str, Any], minutes: float, size: int) -> None:
        self.path, self.identity, self.seconds = folder / FILE_NAME, identity, 60 * minutes
        self.last_write, self.write_seconds = time.monotonic(), size / _WRITE_BYTES_PER_SECOND
        self.version = FORMAT_VERSION

    def due(self, end_of_epoch: bool) -> bool:
        waited = time.monotonic() - self.last_write
        return waited >= self.seconds or (end_of_epoch and waited >= _WORK_PER_WRITE * self.write_seconds)

    def write(self, state: dict[str, Any]) -> None:
        started = time.monotonic()
        if is_main_process():
            with replacing(self.path, sole_writer=True) as draft, draft.open("wb") as file:
                try:
                    torch.save({"format_version": self.version, "identity": self.identity, **state}, file)
                except RuntimeError as error:  # torch reports a failed write as one, with the OSError behind it.
                    raise error.__context__ or error from None
        self.last_write = time.monotonic()
        self.write_seconds = self.last_write - started

    def read(self) -> dict[str, Any] | None:
        if not self.path.exists():
            return None
        state = _load(self.path)
        self.version, before = state["format_version"], state["identity"]
        changes = [
            f"{key} has changed" if key.startswith("the ") else f"{key} was {value}, now {self.identity.get(key)}"
            for key, value in before.items()
            if self.identity.get(key) != value
        ]
        require(not changes, f"{self.path}: cannot be resumed, since {listing(changes, most=4)}")
        return state


def is_from_release_0_1(folder: Path | None) -> bool:
    """Whether the folder's checkpoint was begun by that release, and must go on under its rules for data and folds."""
    return bool(folder and (folder / FILE_NAME).exists() and _load(folder / FILE_NAME)["format_version"] == 1)


def _load(path: Path) -> dict[str, Any]:
    try:
        with zipfile.ZipFile(path) as archive:  # torch writes checksums, but does not read them.
            if entry := archive.testzip():
                raise zipfile.BadZipFile(f"{entry} does not match its checksum")
        state = torch.load(path, map_location="cpu", weights_only=True)
        version, _ = state["format_version"], state["identity"]
    except Exception as error:  # Damage can surface as almost any error of the two readers.
        raise MlxError(f"{path}: is damaged ({first_line(error)[:80]}); overwrite=true starts anew") from error
    require(version <= FORMAT_VERSION, f"{path}: has format {version}, from a newer mlx; upgrade mlx")
    return state


@contextmanager
def deferred_signals(active: bool) -> Iterator[list[int]]:
    """Collect Ctrl-C and SIGTERM in a list instead of acting on them. A second Ctrl-C acts at once."""
    received: list[int] = []

    def note(number: int, frame: Any) -> None:
        if number == signal.SIGINT and number in received:
            raise KeyboardInterrupt
        received.append(number)

    handled = (
        (signal.SIGINT, signal.SIGTERM) if active and threading.current_thread() is threading.main_thread() else ()
    )
    before = {number: signal.signal(number, note) for number in handled}
    try:
        yield received
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
