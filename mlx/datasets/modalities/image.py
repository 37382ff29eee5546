"""The image modality."""

import base64
import io
import logging
import os
from collections.abc import Collection, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
from PIL import Image

from mlx.datasets.files import existing
from mlx.datasets.limits import Limits
from mlx.datasets.modalities.base import ItemInputs, RequestRow
from mlx.datasets.modalities.image_files import SUFFIXES, decode, find_image_files, open_uploads, thumbnail
from mlx.datasets.options import ReadOptions, Request, Schema
from mlx.datasets.parsing.table import Table, as_text, objects
from mlx.errors import MlxError, listing, require

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Images(ItemInputs):
    """`items` holds a path or a PIL image for each row, or None where the image is missing."""

    kind = "image"
    encoder_setting = "image_encoder"
    own_settings = ("root", "unreadable")
    cross_fit_options: ClassVar = {"frozen": True}
    file_suffixes = SUFFIXES
    is_file_in_request = names_rows = True

    def contents(self) -> Iterator[bytes]:
        for item in self.items:
            yield b"" if item is None else item.read_bytes() if isinstance(item, Path) else item.tobytes()

    @property
    def present(self) -> np.ndarray:
        return np.array([item is not None for item in self.items], bool)

    @classmethod
    def default_encoder(cls, options: Collection[str]) -> str:
        return "timm"

    @classmethod
    def found(cls, names: Sequence[str], folders: Sequence[Path], source: str) -> Self:
        """Look the images up by name; see `find_image_files`."""
        return cls(objects(find_image_files(names, folders, source)))

    @classmethod
    def read_column(cls, table: Table, column: pd.Series, request: Request, folder: Path) -> np.ndarray:
        items = objects(cls.read_value(cell, "") if _has_pixels(cell) else None for cell in column)
        in_memory = cls(items).present
        names = as_text(column.mask(in_memory)).str.strip()
        is_named = (names != "").to_numpy()
        table.refuse(names, ~(is_named | in_memory | request.is_part), "names no image")
        roots = [Path(root).expanduser()] if (root := request.options.root) else []
        may_skip = request.is_part and request.options.unreadable == "skip"
        for own in [folder] if table.folders is None else dict.fromkeys(table.folders):
            rows = is_named if table.folders is None else is_named & (table.folders == own)
            items[rows] = find_image_files(list(names[rows]), [*roots, own], table.source, request.is_part, may_skip)
        return items

    @classmethod
    def from_files(cls, files: Sequence[Path], options: ReadOptions) -> Self:
        return cls(objects(files))

    @classmethod
    def recognises(cls, items: Any) -> bool:
        names = (Path(item) for item in items if isinstance(item, str))
        is_image = isinstance(items[0], str | os.PathLike | Image.Image)
        return is_image and all(name.suffix.lower() in SUFFIXES for name in names)

    @classmethod
    def read_value(cls, value: Any, place: str) -> Path | Image.Image:
        if _has_pixels(value):
            return value if isinstance(value, Image.Image) else Image.fromarray(value)
        expected = "a path, a PIL image or a uint8 array of pixels"
        require(isinstance(value, str | os.PathLike), f"{place} is a {type(value).__name__}, not {expected}")
        return existing(value)

    def checked(self, options: ReadOptions, is_part: bool = False) -> Self:
        def problem(item: Path | None) -> str | None:
            try:
                if item is not None:
                    decode(item, smallest=1)
            except MlxError as error:
                return str(error)
            return None

        with ThreadPoolExecutor(os.cpu_count()) as pool:
            problems = list(pool.map(problem, self.items))
        if not (found := list(filter(None, problems))):
            return self
        effect = "goes on without such images" if is_part else "leaves such rows out"
        require(options.unreadable == "skip", f"{listing(found, most=5)}; data.unreadable=skip {effect}")
        for text in found:
            log.warning(f"skipped {text}")
        return type(self)(objects(None if text else item for item, text in zip(self.items, problems, strict=True)))

    def preview(self, row: int) -> dict[str, str]:
        return {} if self.items[row] is None else {"image": thumbnail(self.items[row])}

    @classmethod
    def request_row(cls, schema: Schema) -> RequestRow:
        return RequestRow(str, "Image files in base64.", "iVBORw0KGgo...")

    @classmethod
    def from_request(cls, rows: dict[str, Any], request: Request, limits: Limits) -> Self:
        files = {place: _upload(row, place) for place, row in rows.items() if row or not request.is_part}
        return cls(objects(map(open_uploads(files, limits).get, rows)))


def _has_pixels(value: Any) -> bool:
    is_array = isinstance(value, np.ndarray) and value.dtype == np.uint8 and value.ndim in (2, 3)
    return is_array or isinstance(value, Image.Image)


def _upload(value: Any, place: str) -> io.BytesIO:
    """An image's file, from its bytes or from their base64, which may be a data URL."""
    if isinstance(value, bytes):
        return io.BytesIO(value)
    try:
        text = value.partition(",")[2] if value.startswith("data:") else value
        return io.BytesIO(base64.b64decode("".join(text.split()), validate=True))
    except (ValueError, AttributeError):
        raise MlxError(f"{place}: is not base64; send the image's bytes, since no path or URL is opened") from None
