"""The folders that commands write to."""

import itertools
import logging
import tempfile
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from mlx.base.errors import MlxError, require
from mlx.base.ownership import REPLACEMENT, discard, is_unchanged, record, refuse_inputs, refuse_replacing
from mlx.base.storage import draft_mark, naming_failures, remove, remove_abandoned_drafts, swap_in
from mlx.encoders.known_vectors import FILE_NAME as POOL_VECTORS
from mlx.members.neural.checkpoints import FILE_NAME as CHECKPOINT
from mlx.members.neural.checkpoints import MEMBERS_FOLDER
from mlx.model.saving import carry_over, refuse_replacing_model

log = logging.getLogger(__name__)

_PER_LABEL = [f"per_label_{split}{rows}.csv" for split in ("val", "test") for rows in ("", "_unseen")]
REPORT, SAMPLES, COMPARISON = "report.html", "samples.html", "student.json"
DIFFERENCES = "per_label_difference.csv"
RESULTS = ("metrics.json", *_PER_LABEL, DIFFERENCES, REPORT, SAMPLES, "members.csv")
RECORDS = ("held_out.safetensors", "splits.json", "plan.json", POOL_VECTORS)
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


def refuse_clashes(folder: Path, names: Iterable[str], overwrite: bool, inputs: Sequence[Path] = ()) -> None:
    """Raise if writing these names in the folder would lose a file. No input is replaced, even with `overwrite`."""
    for name in names:
        refuse_inputs(folder / name, inputs)
        if name == "model":
            refuse_replacing_model(folder / name, overwrite)
        else:
            refuse_replacing(folder / name, overwrite)


def refuse_finished(folder: Path, overwrite: bool) -> None:
    is_finished = is_unchanged(folder / "metrics.json")
    require(overwrite or not is_finished, f"{folder}: holds a finished run; choose another out=, or say overwrite=true")


def refuse_model(folder: Path, overwrite: bool) -> None:
    require(not (folder / "model.json").exists(), f"{folder}: is a model's own folder; choose another out=")
    require(
        overwrite or not (folder / "model" / "model.json").exists(),
        f"{folder / 'model'}: holds a model; say overwrite=true to replace it",
    )


def publish(draft: Path, folder: Path, overwrite: bool, stale: Sequence[str] = ()) -> None:
    """Move a complete set of files into a folder, and remove the `stale` ones that are as mlx wrote them.

    metrics.json marks a folder as finished, so it goes first and comes last. The settings and the checkpoint come just
    before it, so that a run which is killed in between can be resumed.
    """
    last = ["config.yaml", CHECKPOINT, "metrics.json"]
    names = sorted(
        (path.name for path in draft.iterdir() if path.name[0] != "."),
        key=lambda name: last.index(name) if name in last else -1,
    )
    refuse_clashes(folder, set(names) - {"tensorboard"}, overwrite)
    if "model" in names:
        carry_over(folder / "model", draft / "model")
    with naming_failures(folder):
        if "metrics.json" in names:
            remove(folder / "metrics.json")
        for path in (folder / name for name in stale if name not in names and (folder / name).exists()):
            if is_unchanged(path):
                discard(path)
            else:
                log.warning(f"{path}: is not of these results, but stays, since it is not as mlx wrote it")
        for name in names:
            if name == "tensorboard":
                _replace_events(draft / name, folder / name)
                continue
            if name not in ("model", CHECKPOINT, MEMBERS_FOLDER):  # These hold checksums of their own.
                record(folder / name, draft / name)
            swap_in(draft / name, folder / name, folder / f".{name}.{time.time_ns()}.previous")
        remove(draft)


def _replace_events(new: Path, target: Path) -> None:
    """Other programs may log to the same folder, so only the event files with our suffix go."""
    for file in list(target.rglob(f"events.out.tfevents.*{EVENTS_SUFFIX}")):
        file.unlink()
    for file in [path for path in new.rglob("*") if path.is_file()]:  # A further network has a folder of its own.
        (place := target / file.relative_to(new)).parent.mkdir(parents=True, exist_ok=True)
        file.replace(place)


@contextmanager
def publishing(folder: Path, overwrite: bool, stale: Sequence[str] = ()) -> Iterator[Path]:
    """Yield a draft whose files take their places in the folder once all of them are written."""
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(".partial", f".results.{draft_mark()}", folder) as name:
        with naming_failures(folder, draft := Path(name)):
            yield draft
        publish(draft, folder, overwrite, stale)


@contextmanager
def exclusive(folder: Path) -> Iterator[None]:
    """Hold the folder against other runs. The system lets go of the lock however the process ends."""
    folder.mkdir(parents=True, exist_ok=True)
    try:
        lock = FileLock(folder / _LOCK).acquire(blocking=False)
    except Timeout:
        raise MlxError(f"{folder}: is in use by another run; choose another out=") from None
    with lock:
        for place in (folder, folder / REPLACEMENT):
            remove_abandoned_drafts(place)
        yield
