"""Finding image files and decoding them to RGB."""

import logging
import os
from collections import defaultdict
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from mlx.datasets import limits
from mlx.datasets.dataset import Dataset, Images, objects
from mlx.errors import MlxError, first_line, listing, require

log = logging.getLogger(__name__)

SUFFIXES = {".jpg", ".jpeg", ".jfif", ".png", ".bmp", ".gif", ".tif", ".tiff", ".webp", ".avif", ".ppm", ".pgm"}

# Pillow's own limit is below what today's phone cameras produce.
if Image.MAX_IMAGE_PIXELS is not None:
    Image.MAX_IMAGE_PIXELS = max(Image.MAX_IMAGE_PIXELS, limits.IMAGE_PIXELS)


def visible_files(folder: Path) -> list[Path]:
    """Every file below a folder, sorted, without the hidden ones that operating systems leave."""
    found = []
    for parent, folders, files in os.walk(folder, followlinks=True):
        folders[:] = [name for name in folders if not name.startswith(".") and name != "__MACOSX"]
        found += [Path(parent, name) for name in files if not name.startswith(".") and name != "Thumbs.db"]
    return sorted(found)


def find_images(names: Sequence[str], folders: Sequence[Path], source: str) -> Images:
    """Resolve paths against the first of `folders` that has them; one without folder or extension is searched for."""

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
            if os.path.isfile(folder / name):  # noqa: PTH113 (Path.is_file raises on a name that is too long)
                return folder / name
        matches = index().get(name, [])
        require(len(matches) < 2, f"{source}: image {name!r} could be any of {listing(matches)}; narrow data.root=")
        return matches[0] if matches else None

    paths = [find(name) for name in names]
    if missing := [name[:200] for name, path in zip(names, paths, strict=True) if path is None]:
        raise MlxError(
            f"{source}: {len(missing):,} of {len(names):,} images are not under {folders[0]}: "
            f"{listing(missing, most=20)}; data.root= names the folder that they are in"
        )
    return Images(objects(paths))


def decode(item: Path | Image.Image, smallest: int | None = None) -> Image.Image:
    """An upright 8-bit RGB image, on white where it was transparent. A JPEG may shrink to no less than `smallest`."""
    try:
        if isinstance(item, Image.Image):
            return _as_rgb(item)
        with Image.open(item) as image:
            pixels = image.width * image.height
            require(pixels <= limits.IMAGE_PIXELS, f"{pixels:,} pixels is past the limit of {limits.IMAGE_PIXELS:,}")
            if smallest:
                image.draft(None, (smallest, smallest))
            return _as_rgb(image)
    except (OSError, ValueError, SyntaxError, EOFError, Image.DecompressionBombError) as error:
        raise MlxError(f"{item}: cannot be read as an image: {first_line(error)}") from error


def _as_rgb(image: Image.Image) -> Image.Image:
    image = ImageOps.exif_transpose(image)
    if image.mode.startswith(("I", "F")):  # Pillow would clip these at 255 instead of scaling them.
        values, white = np.asarray(image, np.float32), 1 if image.mode == "F" else 65535
        require(values.min() >= 0 and values.max() <= white, f"its pixels lie outside the range 0 to {white}")
        image = Image.fromarray(np.rint(values * (255 / white)).astype(np.uint8))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image.convert("RGB")


def readable_rows(dataset: Dataset, unreadable: str) -> Dataset:
    """Try every image now, so that a bad one does not end a run halfway. `unreadable` is "fail" or "skip"."""
    if not isinstance(dataset.inputs, Images):
        return dataset

    def problem(item: Path) -> str | None:
        try:
            decode(item, smallest=1)
        except MlxError as error:
            return str(error)
        return None

    with ThreadPoolExecutor(os.cpu_count()) as pool:
        problems = list(pool.map(problem, dataset.inputs.items))
    found = [text for text in problems if text]
    if found and unreadable == "fail":
        raise MlxError(f"{listing(found, most=5)}; data.unreadable=skip leaves such rows out")
    for text in found:
        log.warning(f"skipped {text}")
    return dataset[np.flatnonzero([text is None for text in problems])]
