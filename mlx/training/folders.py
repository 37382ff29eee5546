"""The folders that commands write to."""

import itertools
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from mlx.errors import MlxError, require
from mlx.storage import remove

RESULTS = ("metrics.json", "per_label_val.csv", "per_label_test.csv", "report.html")


def output_folder(out: str | Path | None) -> Path:
    """Return `out`, or a name under runs/ that is not taken."""
    if out:
        folder = Path(out).expanduser()
        require(not folder.is_file(), f"out={out}: is a file, but must be a folder")
        return folder
    stamp = time.strftime("%Y-%m-%d_%H-%M-%S")
    names = itertools.chain([stamp], (f"{stamp}_{number}" for number in itertools.count(2)))
    return next(folder for name in names if not (folder := Path("runs", name)).exists())


def refuse_finished(folder: Path, overwrite: bool) -> None:
    finished = (folder / "metrics.json").exists()
    require(overwrite or not finished, f"{folder}: holds a finished run; choose another out=, or say overwrite=true")


def refuse_model(folder: Path, overwrite: bool) -> None:
    require(not (folder / "model.json").exists(), f"{folder}: is a model's own folder; choose another out=")
    require(overwrite or not (folder / "model").exists(), f"{folder}: holds a model; say overwrite=true to replace it")


def clear(folder: Path, names: tuple[str, ...]) -> None:
    for name in names:
        remove(folder / name)


@contextmanager
def exclusive(folder: Path) -> Iterator[None]:
    """Hold the folder against other runs. The system lets go of the lock however the process ends."""
    folder.mkdir(parents=True, exist_ok=True)
    try:
        lock = FileLock(folder / ".lock").acquire(blocking=False)
    except Timeout:
        raise MlxError(f"{folder}: is in use by another run; choose another out=") from None
    with lock:
        yield
