"""Checkpoints that survive a kill at any moment."""

import re
import time
import zipfile
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch

from mlx.base.distributed import from_all, is_main_process, process_count
from mlx.base.errors import MlxError, first_line, listing, require
from mlx.base.storage import replacing

FORMAT_VERSION = 3  # Laid out as versions 1 and 2, whose runs read and prepared their data by earlier rules.
FILE_NAME, MEMBERS_FOLDER = "checkpoint.pt", "member_checkpoints"
_WORK_PER_WRITE = 30  # An epoch's checkpoint waits until this many times the last write's duration has passed.
_WRITE_BYTES_PER_SECOND = 5e8  # Until a write has been timed.
# What a checkpoint means that lacks these: the first two in version 1, and the last for a plain run.
_ONCE_WITHOUT_CHOICE = {"trainer.optimizer": "adamw", "trainer.monitor": "auto", "members": None}
_OF_THE_MEMBERS = re.compile(r"members|the \w+ (member|encoder)")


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
        if "hurried" in state.get("progress", {}):  # Its name in format 2.
            state["progress"]["skipped_steps"] = state["progress"].pop("hurried")
        self.version, before = state["format_version"], _ONCE_WITHOUT_CHOICE | state["identity"]
        changes = [
            f"{key} has changed" if key.startswith("the ") else f"{key} was {value}, now {self.identity.get(key)}"
            for key, value in before.items()
            if self.identity.get(key, _ONCE_WITHOUT_CHOICE.get(key)) != value
            and not (self.version < FORMAT_VERSION and value and self._was_described_otherwise(key))
        ]
        require(not changes, f"{self.path}: cannot be resumed, since {listing(changes, most=4)}")
        return state

    def _was_described_otherwise(self, key: str) -> bool:
        """Before format 3, a preset had other members, and the init model was known by its weights and not its id."""
        return bool(self.identity.get("members" if _OF_THE_MEMBERS.fullmatch(key) else key if key == "init" else ""))


@dataclass(frozen=True)
class StoppedRun:
    """What a checkpoint says of its run, without the weights.

    Attributes:
        identity: Its data, components and settings, as `Checkpoints` takes them.
        fold_of_row: Its folds. Format 1 did not store them.
        sizes: What its preset decided, if it had one.
        trains_whole: It had gone on from the top blocks to the whole network.
    """

    version: int
    identity: dict[str, Any]
    fold_of_row: np.ndarray | None
    sizes: dict[str, Any] | None = None
    trains_whole: bool = False

    @classmethod
    def in_folder(cls, folder: Path | None) -> Self | None:
        if not folder or not (folder / FILE_NAME).exists():
            return None
        state = _load(folder / FILE_NAME, lazily=True)
        folds = state.get("fold_of_row")
        folds = None if folds is None else folds.numpy().astype(int)
        trains_whole = state.get("progress", {}).get("trains_whole", False)
        return cls(state["format_version"], state["identity"], folds, state.get("sizes"), trains_whole)

    @property
    def is_outdated(self) -> bool:
        """Whether it must go on under an earlier format's rules for data, folds and encoders."""
        return self.version < FORMAT_VERSION


def check_all_have_the_same(folder: Path) -> None:
    """Only the first process writes a checkpoint, so on machines without a shared disk only it can resume."""
    if process_count() == 1:
        return
    checksums = None
    with suppress(OSError, zipfile.BadZipFile), zipfile.ZipFile(folder / FILE_NAME) as archive:
        checksums = [entry.CRC for entry in archive.infolist()]
    first, *others = from_all(checksums)
    differing = [rank for rank, theirs in enumerate(others, start=1) if theirs != first]
    require(
        not differing,
        f"{folder}: the processes of rank {listing(differing)} do not see the checkpoint that the first one sees; "
        "put out= on a disk that all machines share, or copy the first machine's folder to the others",
    )


def _load(path: Path, lazily: bool = False) -> dict[str, Any]:
    """With `lazily`, tensors are mapped and not read, and no checksum is tested."""
    try:
        with zipfile.ZipFile(path) as archive:  # torch writes checksums, but does not read them.
            if entry := not lazily and archive.testzip():
                raise zipfile.BadZipFile(f"{entry} does not match its checksum")
        state = torch.load(path, map_location="cpu", weights_only=True, mmap=lazily)
        version, _ = state["format_version"], state["identity"]
    except Exception as error:  # Damage can surface as almost any error of the two readers.
        raise MlxError(f"{path}: is damaged ({first_line(error)[:80]}); overwrite=true starts anew") from error
    require(version <= FORMAT_VERSION, f"{path}: has format {version}, from a newer mlx; upgrade mlx")
    return state
