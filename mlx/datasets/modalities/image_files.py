"""Where an image's bytes are: in a file that has to be found, or embedded in a table or a request."""

import logging
import os
from collections import defaultdict
from collections.abc import Sequence
from functools import cache
from pathlib import Path

import pyarrow as pa

from mlx.base.errors import listing, require
from mlx.datasets.parsing.files import visible_files

log = logging.getLogger(__name__)

SUFFIXES = {".jpg", ".jpeg", ".jfif", ".png", ".bmp", ".gif", ".tif", ".tiff", ".webp", ".avif", ".ppm", ".pgm"}


class Embedded:
    """An image file without a path: item `index` of `files`, which is a list of bytes or an Arrow array.

    Attributes:
        name: The file name that came with it, if any.
        place: What messages call it.
    """

    __slots__ = ("files", "index", "name", "place")

    def __init__(self, files: list[bytes] | pa.Array, index: int = 0, name: str = "", place: str = "") -> None:
        self.files, self.index, self.name, self.place = files, index, name, place

    def __str__(self) -> str:
        return self.place

    def read_bytes(self) -> bytes:
        content = self.files[self.index]
        return content if isinstance(content, bytes) else content.as_py()


def find_image_files(
    names: Sequence[str], folders: Sequence[Path], source: str, is_optional: bool = False, skip_missing: bool = False
) -> list[Path | None]:
    """Resolve paths against the first of `folders` that has them; one without folder or extension is searched for.

    Args:
        is_optional: The rows have other inputs, so an error may offer to go on without the missing images.
        skip_missing: Return None for a missing image, with a warning, instead of raising.
    """

    @cache
    def index() -> dict[str, list[Path]]:
        by_name = defaultdict(list)
        for path in visible_files(folders[0]):
            if path.suffix.lower() in SUFFIXES:
                relative = path.relative_to(folders[0]).with_suffix("").as_posix()
                for key in {path.name, path.stem, relative}:
                    by_name[key].append(path)
        return by_name

    def find(name: str) -> Path | None:
        name = name.replace("\\", "/")
        for folder in folders:
            if os.path.isfile(path := folder / name):  # noqa: PTH113 (Path.is_file raises on a name that is too long)
                return path
        matches = index().get(name, [])
        require(len(matches) < 2, f"{source}: image {name!r} could be any of {listing(matches)}; narrow data.root=")
        return matches[0] if matches else None

    paths = [find(name) for name in names]
    if missing := [name[:200] for name, path in zip(names, paths, strict=True) if path is None]:
        problem = f"{source}: {len(missing):,} of {len(names):,} images are not under {folders[0]}"
        advice = "data.root= names the folder that they are in"
        if is_optional and len(missing) < len(names):
            advice += ", and data.unreadable=skip goes on without them"
        require(skip_missing, f"{problem}: {listing(missing, most=20)}; {advice}")
        log.warning(f"{problem}, so their rows go without one: {listing(missing)}")
    return paths
