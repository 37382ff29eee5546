"""Decoding an image: to 8-bit RGB, or to its raw bands where it has more bits or more bands than that."""

import base64
import io
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO

import numpy as np
from PIL import ExifTags, Image, ImageOps

from mlx.base import limits
from mlx.base.errors import UnreadableInput, first_line, require
from mlx.datasets.modalities.image_files import SUFFIXES, Embedded

if TYPE_CHECKING:
    from tifffile import TiffFile, TiffPage, TiffPageSeries

# An array is [height, width] or [height, width, bands], and is kept only if Pillow cannot hold it.
ImageItem = Path | Embedded | Image.Image | np.ndarray

_TIFF_STARTS = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
_THUMBNAIL_SIDE = 128
_PIXELS_AT_ONCE = 2_000_000

# Pillow's own limit is below what today's phone cameras produce.
if Image.MAX_IMAGE_PIXELS is not None:
    Image.MAX_IMAGE_PIXELS = max(Image.MAX_IMAGE_PIXELS, limits.IMAGE_PIXELS)


def decode(item: ImageItem, smallest: int | None = None) -> Image.Image:
    """Return an upright 8-bit RGB image, on white where it was transparent. A JPEG may shrink toward `smallest`."""
    with _opened(item, smallest) as image:
        return _as_rgb(image)


def shrunk(item: ImageItem, side: int, gap: float, reduces_jpegs: bool) -> tuple[Image.Image, tuple]:
    """Return `decode(item)`, shrunk by whole factors to at least `gap` times `side`, and the box that it fills.

    A large image is converted in strips, since each full copy is costly.
    """
    with _opened(item, side if reduces_jpegs else None) as image:
        across, down = (max(1, int(length / side / gap)) for length in image.size)
        box = (0, 0, image.width / across, image.height / down)
        if across == down == 1:
            return _as_rgb(image), box
        reduced = Image.new("RGB", (-(-image.width // across), -(-image.height // down)))
        rows = down * max(1, _PIXELS_AT_ONCE // (image.width * down))
        for top in range(0, image.height, rows):
            strip = image.crop((0, top, image.width, min(top + rows, image.height)))
            reduced.paste(_as_rgb(strip).reduce((across, down)), (0, top // down))
        return reduced, box


def is_deep(item: ImageItem) -> bool:
    """Whether 8-bit RGB would lose some of the image's bits or bands. Only its header is read."""
    if isinstance(item, np.ndarray | Image.Image):
        return isinstance(item, np.ndarray) or item.mode.startswith(("I", "F"))
    with _naming_failures(item), _file(item) as file:
        start = file.read(26)
        if start.startswith(_TIFF_STARTS):
            return _is_deep_tiff(file)
        if start.startswith((b"P2", b"P5", b"Pf")):
            return Image.open(file).mode != "L"
        return start.startswith(b"\x89PNG") and start[24:25] == b"\x10"


def raw_bands(item: ImageItem) -> np.ndarray:
    """Return [height, width, bands], with the values and in the type that the file has them."""
    if isinstance(item, np.ndarray):
        return np.atleast_3d(item)
    if not isinstance(item, Image.Image):
        with _naming_failures(item), _file(item) as file:
            start = file.read(26)
            if start.startswith(_TIFF_STARTS) and (bands := _tiff_bands(file)) is not None:
                return bands
            if start.startswith(b"\x89PNG") and start[24:25] == b"\x10" and start[25]:  # Pillow keeps 8 bits of colour.
                from imagecodecs import png_decode

                _check_size(int.from_bytes(start[16:20]) * int.from_bytes(start[20:24]))
                return png_decode(start + file.read())
    with _opened(item) as image:
        has_plain_values = image.mode.startswith(("I", "F", "RGB")) or image.mode == "L"
        return np.atleast_3d(np.asarray(image if has_plain_values else _as_rgb(image)))


def pixel_count(item: Embedded) -> int:
    """Return the size that the header declares. Three bands count as one pixel."""
    with _naming_failures(item), _file(item) as file:
        if file.read(4) in _TIFF_STARTS and _is_deep_tiff(file):
            with _tiff(file) as tiff:
                return max(tiff.series[0].size // 3, tiff.pages[0].imagewidth * tiff.pages[0].imagelength)
        try:
            image = Image.open(file, formats=_embedded_formats())
        except Image.DecompressionBombError:
            return 2 * limits.IMAGE_PIXELS
        return image.width * image.height


def viewable(item: ImageItem, smallest: int) -> Image.Image:
    """Like `decode`, but a deep image shows its first bands, stretched over its own range."""
    if not is_deep(item):
        return decode(item, smallest)
    bands = raw_bands(item)
    step = max(1, min(bands.shape[:2]) // max(smallest, 64))
    shown = bands[::step, ::step, [0, 1, 2] if bands.shape[2] > 2 else [0, 0, 0]]
    shown = np.nan_to_num(shown.astype(np.float32), posinf=0, neginf=0)
    low, high = np.percentile(shown, [1, 99])
    return Image.fromarray((255 * (shown - low) / (high - low or 1)).clip(0, 255).astype(np.uint8))


def thumbnail(item: ImageItem) -> str:
    """Return a small JPEG as a data URL."""
    image, content = viewable(item, _THUMBNAIL_SIDE).copy(), io.BytesIO()
    image.thumbnail((_THUMBNAIL_SIDE, _THUMBNAIL_SIDE))
    image.save(content, "JPEG", quality=85)
    return f"data:image/jpeg;base64,{base64.b64encode(content.getvalue()).decode()}"


def as_tiff(item: ImageItem) -> bytes:
    """Return a PIL image or an array as an uncompressed file that decodes to the same values."""
    from tifffile import imwrite

    values, content = raw_bands(item) if is_deep(item) else np.asarray(decode(item)), io.BytesIO()
    photometric = "minisblack" if is_deep(item) else "rgb"
    if values.shape[2] > 1:
        imwrite(content, values, photometric=photometric, planarconfig="contig")
    else:
        imwrite(content, values[..., 0], photometric=photometric)
    return content.getvalue()


def described(item: ImageItem) -> str:
    return f"an array of shape {item.shape}" if isinstance(item, np.ndarray) else str(item)


@cache
def _embedded_formats() -> list[str]:
    """The formats that an embedded file may have. Pillow would also take EPS, for which it runs another program."""
    return sorted({name for suffix, name in Image.registered_extensions().items() if suffix in SUFFIXES})


def _file(item: Path | Embedded) -> BinaryIO:
    return io.BytesIO(item.read_bytes()) if isinstance(item, Embedded) else item.open("rb")


@contextmanager
def _naming_failures(item: ImageItem) -> Iterator[None]:
    try:
        yield
    except Image.UnidentifiedImageError as error:
        problem = f"it is not the bytes of an image in any of {', '.join(_embedded_formats())}"
        raise UnreadableInput(f"{described(item)}: cannot be read as an image: {problem}") from error
    except MemoryError:
        raise
    except Exception as error:  # Damage can surface as almost any error of the decoders.
        raise UnreadableInput(f"{described(item)}: cannot be read as an image: {first_line(error)}") from error


@contextmanager
def _opened(item: ImageItem, smallest: int | None = None) -> Iterator[Image.Image]:
    """The image as Pillow reads it, turned upright."""
    with _naming_failures(item):
        opened: AbstractContextManager[Image.Image]
        if isinstance(item, Path):
            opened = Image.open(item)
        elif isinstance(item, Embedded):
            opened = Image.open(_file(item), formats=_embedded_formats())
        else:
            opened = nullcontext(item if isinstance(item, Image.Image) else _from_array(item))
        with opened as image:
            _check_size(image.width * image.height)
            if smallest and image is not item:
                image.draft(None, (smallest, smallest))
            is_upright = image.getexif().get(ExifTags.Base.Orientation, 1) == 1
            yield image if is_upright else ImageOps.exif_transpose(image)


def _from_array(values: np.ndarray) -> Image.Image:
    """Pillow has no colour image of floats, which torch gives from 0 to 1."""
    if values.dtype.kind == "f" and values.ndim == 3:
        require(values.min() >= 0 and values.max() <= 1, "its pixels lie outside 0 to 1; do not normalise them")
        values = np.rint(255 * values).astype(np.uint8)
    return Image.fromarray(values[..., 0] if values.shape[2:] == (1,) else values)


def _check_size(pixels: int) -> None:
    require(pixels <= limits.IMAGE_PIXELS, f"{pixels:,} pixels is past the limit of {limits.IMAGE_PIXELS:,}")


def _as_rgb(image: Image.Image) -> Image.Image:
    if image.mode.startswith(("I", "F")):  # Pillow would clip these at 255 instead of scaling them.
        values, white = np.asarray(image, np.float32), 1 if image.mode == "F" else 65535
        require(values.min() >= 0 and values.max() <= white, f"its pixels lie outside the range 0 to {white}")
        image = Image.fromarray(np.rint(values * (255 / white)).astype(np.uint8))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    image.load()
    return image if image.mode == "RGB" else image.convert("RGB")


def _tiff(file: BinaryIO) -> "TiffFile":
    from tifffile import TiffFile

    file.seek(0)
    return TiffFile(file)


def _has_plain_values(page: "TiffPage") -> bool:
    """Whether the stored values are brightness. Those of a palette, CMYK, a fax or a negative need converting."""
    return page.photometric in (1, 2) and page.bitspersample >= 8


def _band_axes(series: "TiffPageSeries") -> str:
    """The axes that count as bands: samples, channels, and one without a name. Pages of a document do not."""
    return "".join(axis for axis in series.axes if axis in "SCQ")


def _is_deep_tiff(file: BinaryIO) -> bool:
    with _tiff(file) as tiff:
        page, series = tiff.pages[0], tiff.series[0]
        is_colour = page.samplesperpixel - (page.extrasamples in ((1,), (2,))) == (3 if page.photometric == 2 else 1)
        is_usual = series.dtype == np.uint8 and is_colour and _band_axes(series) in ("", "S")
        return _has_plain_values(page) and not is_usual


def _tiff_bands(file: BinaryIO) -> np.ndarray | None:
    with _tiff(file) as tiff:
        series = tiff.series[0]
        if not _has_plain_values(tiff.pages[0]):
            return None
        _check_size(series.size // 3)
        kept = [axis in f"YX{_band_axes(series)}" for axis in series.axes]
        values = series.asarray()[tuple(slice(None) if is_kept else 0 for is_kept in kept)]
    axes = "".join(axis for axis, is_kept in zip(series.axes, kept, strict=True) if is_kept)
    if axes == "QYX" and values.shape[2] < values.shape[0]:  # An array that was saved with its bands last.
        return values
    values = np.moveaxis(values, (axes.index("Y"), axes.index("X")), (0, 1))
    return values.reshape(*values.shape[:2], -1)
