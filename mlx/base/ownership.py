"""Which files a command may replace: those that are unchanged since mlx wrote them, as a recorded checksum shows.

The checksums of a folder's files lie in its hidden folder `.mlx`, so they move and are copied with the files.
"""

import hashlib
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

import yaml

from mlx.base.errors import require
from mlx.base.storage import remove, replacing, sha256

# Where `overwrite=true` builds a run until it is complete, and can take the place of the one in the folder.
REPLACEMENT = ".replacement"


def _checksum(path: Path) -> str:
    if not path.is_dir():
        return sha256(path)
    files = [(file.relative_to(path).as_posix(), sha256(file)) for file in sorted(path.rglob("*")) if file.is_file()]
    return hashlib.sha256(ascii(files).encode()).hexdigest()


def _record_of(path: Path) -> Path:
    return path.parent / ".mlx" / f"{path.name[:60]}.sha256"


def _recorded(path: Path) -> list[str]:
    return file.read_text("ascii", "replace").split() if (file := _record_of(path)).is_file() else []


def record(path: Path, draft: Path | None = None) -> None:
    """Note that mlx wrote `path`, or that it is about to move `draft` there.

    The checksum before this one is kept too, in case that move never happens.
    """
    checksums = [*_recorded(path)[-1:], _checksum(draft or path)]
    with replacing(_record_of(path)) as new:
        new.write_text("\n".join(checksums) + "\n", "ascii")


def discard(path: Path) -> None:
    """Remove a file together with its record."""
    remove(path)
    remove(_record_of(path))


def is_unchanged(path: Path) -> bool:
    """Whether a file or folder is there, and is as mlx wrote it."""
    return path.exists() and bool(recorded := _recorded(path)) and _checksum(path) in recorded


def refuse_replacing(path: Path, overwrite: bool) -> None:
    """Raise if writing to `path` would lose anything, unless the user has said `overwrite`."""
    is_empty = not path.exists() or not (any(path.iterdir()) if path.is_dir() else path.stat().st_size)
    reason = "has changed since mlx wrote it" if _recorded(path) else "there is no record that mlx wrote it"
    require(
        overwrite or is_empty or is_unchanged(path),
        f"{path}: would be replaced, but {reason}; choose another out=, or say overwrite=true",
    )


def refuse_inputs(path: Path, inputs: Iterable[str | Path | None]) -> None:
    """Raise if `path` is one of the files that the command, or the run of its model, reads."""
    same = (name for name in inputs if name and (file := Path(name).expanduser()).exists() and file.samefile(path))
    require(
        not (path.exists() and any(same)),
        f"{path}: would replace the input, or a file that the model was trained on; choose another out=",
    )


def stored_config(folder: Path) -> dict[str, Any]:
    """Return the settings of the run in a folder, or nothing if there is no run."""
    with suppress(OSError, yaml.YAMLError):
        config = yaml.safe_load((folder / "config.yaml").read_bytes())
        return config if isinstance(config, dict) and "overrides" in config else {}
    return {}


def resumed_folder(folder: Path) -> Path:
    """Return where the run to resume lies: in the folder's unfinished replacement if there is one, or in the folder."""
    return folder / REPLACEMENT if (folder / REPLACEMENT / "checkpoint.pt").exists() else folder
