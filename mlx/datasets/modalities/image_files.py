"""Finding image files and decoding them to RGB."""

import base64
import io
import logging
import os
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from functools import cache
from pathlib import Path

import numpy as np
from PIL import ExifTags, Image, ImageOps

from mlx.datasets import limits
from mlx.datasets.files import visible_files
from mlx.errors import MlxError, first_line, listing, require

log = logging.getLogger(__name__)

SUFFIXES = {".jpg", ".jpeg", ".jfif", ".png", ".bmp", ".gif", ".tif", ".tiff", ".webp", ".avif", ".ppm", ".pgm"}
# Pillow would also take formats such as EPS, for which it runs another program.
_UPLOAD_FORMATS = sorted({name for suffix, name in Image.registered_extensions().items() if suffix in SUFFIXES})
_THUMBNAIL_SIDE = 128
_PIXELS_AT_ONCE = 2_000_000

# Pillow's own limit is below what today's phone cameras produce.
if Image.MAX_IMAGE_PIXELS is not None:
    Image.MAX_IMAGE_PIXELS = max(Image.MAX_IMAGE_PIXELS, limits.IMAGE_PIXELS)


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
            if os.path.isfile(folder / name):  # noqa: PTH113 (Path.is_file raises on a name that is too long)
                return folder / name
        matches = index().get(name, [])
        require(len(matches) < 2, f"{source}: image {name!r} could be any of {listing(matches)}; narrow data.root=")
        return matches[0] if matches else None

    paths = [find(name) for name in names]
    if missing := [name[:200] for name, path in zip(names, paths, strict=True) if path is None]:
        problem = f"{source}: {len(missing):,} of {len(names):,} images are not under {folders[0]}"
        advice = "data.root= names the folder that they are in"
        advice += ", and data.unreadable=skip goes on without them" * (is_optional and len(missing) < len(names))
        require(skip_missing, f"{problem}: {listing(missing, most=20)}; {advice}")
        log.warning(f"{problem}, so their rows go without one: {listing(missing)}")
    return paths


def decode(item: Path | Image.Image, smallest: int | None = None) -> Image.Image:
    """Return an upright 8-bit RGB image, on white where it was transparent. A JPEG may shrink toward `smallest`."""
    with _opened(item, smallest) as image:
        return _as_rgb(image)


def resized(
    item: Path | Image.Image, size: tuple[int, int], resampling: Image.Resampling, reducing_gap: float
) -> Image.Image:
    """Return `decode(item).resize(...)`. A large image is converted in strips, since each full copy is costly."""
    with _opened(item) as image:
        across, down = (max(1, int(own / wanted / reducing_gap)) for own, wanted in zip(image.size, size, strict=True))
        if image.width * image.height <= _PIXELS_AT_ONCE or across == down == 1:
            return _as_rgb(image).resize(size, resampling, reducing_gap=reducing_gap)
        reduced = Image.new("RGB", (-(-image.width // across), -(-image.height // down)))
        rows = down * max(1, _PIXELS_AT_ONCE // (image.width * down))
        for top in range(0, image.height, rows):
            strip = image.crop((0, top, image.width, min(top + rows, image.height)))
            reduced.paste(_as_rgb(strip).reduce((across, down)), (0, top // down))
        return reduced.resize(size, resampling, (0, 0, image.width / across, image.height / down))


@contextmanager
def _opened(item: Path | Image.Image, smallest: int | None = None) -> Iterator[Image.Image]:
    """The image, turned upright, with any failure to read it worded for the user."""
    try:
        with nullcontext(item) if isinstance(item, Image.Image) else Image.open(item) as image:
            pixels = image.width * image.height
            require(pixels <= limits.IMAGE_PIXELS, f"{pixels:,} pixels is past the limit of {limits.IMAGE_PIXELS:,}")
            if smallest and image is not item:
                image.draft(None, (smallest, smallest))
            is_upright = image.getexif().get(ExifTags.Base.Orientation, 1) == 1
            yield image if is_upright else ImageOps.exif_transpose(image)
    except (OSError, ValueError, SyntaxError, EOFError, Image.DecompressionBombError) as error:
        raise MlxError(f"{item}: cannot be read as an image: {first_line(error)}") from error


def _as_rgb(image: Image.Image) -> Image.Image:
    if image.mode.startswith(("I", "F")):  # Pillow would clip these at 255 instead of scaling them.
        values, white = np.asarray(image, np.float32), 1 if image.mode == "F" else 65535
        require(values.min() >= 0 and values.max() <= white, f"its pixels lie outside the range 0 to {white}")
        image = Image.fromarray(np.rint(values * (255 / white)).astype(np.uint8))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image.convert("RGB")


def thumbnail(item: Path | Image.Image) -> str:
    """Return a small JPEG as a data URL."""
    image, content = decode(item, _THUMBNAIL_SIDE), io.BytesIO()
    image.thumbnail((_THUMBNAIL_SIDE, _THUMBNAIL_SIDE))
    image.save(content, "JPEG", quality=85)
    return f"data:image/jpeg;base64,{base64.b64encode(content.getvalue()).decode()}"


def open_uploads(files: dict[str, io.BytesIO], limit: limits.Limits) -> dict[str, Image.Image]:
    """Decode the files of one request, each under its place there. Sizes are checked before anything is decoded."""
    images: dict[str, Image.Image] = {}
    megapixels = 0.0
    for place, content in files.items():
        try:
            image = images[place] = Image.open(content, formats=_UPLOAD_FORMATS)
            if (megapixels := megapixels + image.width * image.height / 1e6) <= limit.megapixels:
                image.load()
        except Image.DecompressionBombError:
            megapixels = float("inf")
        except Image.UnidentifiedImageError:
            raise MlxError(f"{place}: is not the bytes of an image in any of {', '.join(_UPLOAD_FORMATS)}") from None
        except (OSError, ValueError, SyntaxError, EOFError) as error:
            raise MlxError(f"{place}: cannot be read as an image: {first_line(error)}") from error
        if megapixels > limit.megapixels:
            raise limits.TooLarge(f"{place}: takes the request past the limit of {limit.megapixels:g} megapixels")
    return images
