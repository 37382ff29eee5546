"""The folders that commands write to."""

import itertools
import tempfile
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from mlx.errors import MlxError, require
from mlx.model.saving import carry_over
from mlx.ownership import is_ours, refuse_foreign
from mlx.storage import naming_failures, remove, swap_in

RESULTS = ("metrics.json", "per_label_val.csv", "per_label_test.csv", "report.html", "members.csv")
RECORDS = ("held_out.safetensors", "splits.json")
MEMBER_CHECKPOINTS = "member_checkpoints"
EVENTS_SUFFIX = ".mlx"
_LOCK = ".mlx.lock"


def output_folder(out: str | Path | None) -> Path:
    """Return `out`, or a name under runs/ that is not taken."""
    if out:
        folder = Path(out).expanduser()
        require(not folder.is_file(), f"out={out}: is a file, but must be a folder")
        return folder
    stamp = time.strftime("%Y-%m-%d_%H-%M-%S")
    names = itertools.chain([stamp], (f"{stamp}_{number}" for number in itertools.count(2)))
    return next(folder for name in names if not (folder := Path("runs", name)).exists())


def refuse_clashes(folder: Path, names: Iterable[str]) -> None:
    """Raise if the folder has one of the user's own files under a name that the command writes, even with overwrite."""
    for name in names:
        refuse_foreign(folder / name)


def refuse_finished(folder: Path, overwrite: bool) -> None:
    refuse_clashes(folder, RESULTS)
    finished = is_ours(folder / "metrics.json")
    require(overwrite or not finished, f"{folder}: holds a finished run; choose another out=, or say overwrite=true")


def refuse_model(folder: Path, overwrite: bool) -> None:
    require(not (folder / "model.json").exists(), f"{folder}: is a model's own folder; choose another out=")
    refuse_clashes(folder, ("model", *RECORDS))
    require(
        overwrite or not (folder / "model" / "model.json").exists(),
        f"{folder}: holds a model; say overwrite=true to replace it",
    )


def clear(folder: Path, names: tuple[str, ...]) -> None:
    for name in names:
        if is_ours(folder / name):
            remove(folder / name)


def publish(draft: Path, folder: Path, stale: tuple[str, ...]) -> None:
    """Move a complete set of results into a folder, in place of ours that are there and of the `stale` ones.

    metrics.json marks a folder as finished, so it goes first and comes last. The settings and the checkpoint come just
    before it, so that a run which is killed in between can be resumed.
    """
    last = ["config.yaml", "checkpoint.pt", "metrics.json"]
    names = sorted(
        (path.name for path in draft.iterdir() if path.name[0] != "."),
        key=lambda name: last.index(name) if name in last else -1,
    )
    refuse_clashes(folder, set(names) - {"tensorboard"})
    if "model" in names:
        carry_over(folder / "model", draft / "model")
    with naming_failures(folder):
        clear(folder, ("metrics.json", *(name for name in stale if name not in names)))
        for name in names:
            if name == "tensorboard":
                _replace_events(draft / name, folder / name)
            else:
                swap_in(draft / name, folder / name, folder / f".{name}.{time.time_ns()}.previous")
        remove(draft)


def _replace_events(new: Path, target: Path) -> None:
    """Only our own event files go. Those of release 0.1 have no mark, and are known by the settings beside them."""
    unmarked = target.glob("events.out.tfevents.*") if is_ours(target.with_name("config.yaml")) else []
    for file in list(target.rglob(f"events.out.tfevents.*{EVENTS_SUFFIX}")) or list(unmarked):
        file.unlink()
    for file in [own for own in new.rglob("*") if own.is_file()]:  # A further network has a folder of its own.
        (place := target / file.relative_to(new)).parent.mkdir(parents=True, exist_ok=True)
        file.replace(place)


@contextmanager
def publishing(folder: Path, stale: tuple[str, ...]) -> Iterator[Path]:
    """Hold the folder, and yield a draft whose files take their places in it once all of them are written."""
    with exclusive(folder), tempfile.TemporaryDirectory(".partial", ".results.", folder) as name:
        with naming_failures(folder, draft := Path(name)):
            yield draft
        publish(draft, folder, stale)


@contextmanager
def exclusive(folder: Path) -> Iterator[None]:
    """Hold the folder against other runs. The system lets go of the lock however the process ends."""
    folder.mkdir(parents=True, exist_ok=True)
    try:
        lock = FileLock(folder / _LOCK).acquire(blocking=False)
    except Timeout:
        raise MlxError(f"{folder}: is in use by another run; choose another out=") from None
    with lock:
        yield
