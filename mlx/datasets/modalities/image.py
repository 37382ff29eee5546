"""The image modality."""

import base64
import io
import logging
import os
from collections.abc import Collection, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from itertools import chain, product
from pathlib import Path
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
import pyarrow as pa
from PIL import Image

from mlx.base.distributed import distributed_map, usable_cores
from mlx.base.errors import MlxError, UnreadableInput, listing, require
from mlx.base.hub import is_transformers_model
from mlx.base.limits import Limits, TooLarge
from mlx.base.storage import existing
from mlx.datasets.modalities.base import ItemInputs, Part, Probes, RequestRow
from mlx.datasets.modalities.image_copies import content, equal_images
from mlx.datasets.modalities.image_decoding import (
    ImageItem,
    as_tiff,
    decode,
    described,
    is_deep,
    pixel_count,
    raw_bands,
    thumbnail,
    viewable,
)
from mlx.datasets.modalities.image_files import SUFFIXES, Embedded, find_image_files
from mlx.datasets.options import ReadOptions, Request, Schema
from mlx.datasets.parsing.spill import Spill, mapped
from mlx.datasets.parsing.table import Table, as_text, cell_text, objects, read_ids

log = logging.getLogger(__name__)

MOST_CHECKED_FIRST = 2_000  # A larger set is checked as it is read.
_CHECKED_AT_ONCE = 256
_CELLS, _PROBED_SIDE = 8, 256


@dataclass(frozen=True)
class Images(ItemInputs):
    """`items` holds a path, an `Embedded` file, a PIL image or an array for each row, or None where it is missing.

    Attributes:
        skips_unreadable: Training is to go on without a bad image, which was not tried or has gone bad since.
    """

    skips_unreadable: bool = False

    kind = "image"
    encoder_setting = "image_encoder"
    data_settings = ("root", "unreadable")
    cross_fit_options: ClassVar = {"frozen": True}
    file_suffixes = SUFFIXES
    is_file_in_request = True

    def contents(self) -> Iterator[bytes]:
        return map(content, self.items)

    def copies(self) -> np.ndarray:
        return equal_images(self.items)

    @property
    def is_read_lazily(self) -> bool:
        return len(self) > MOST_CHECKED_FIRST

    @property
    def present(self) -> np.ndarray:
        return np.array([item is not None for item in self.items], bool)

    def excerpt(self, row: int) -> str:
        return "" if self.items[row] is None else cell_text(described(self.items[row]))

    @classmethod
    def default_encoder(cls, options: Collection[str]) -> str:
        name = options.get("name") if isinstance(options, Mapping) else None
        if "name" not in options:
            return "timm" if "pretrained" in options else "hf_vision"
        return "hf_vision" if isinstance(name, str) and is_transformers_model(name) else "timm"

    @classmethod
    def found(cls, names: Sequence[str], folders: Sequence[Path], source: str) -> Self:
        """Look the images up by name; see `find_image_files`."""
        return cls(objects(find_image_files(names, folders, source)))

    @classmethod
    def spilled(cls, column: pd.Series, spill: Spill) -> pd.Series:
        cells = list(map(as_embedded, column)) if column.dtype == object else []
        size = sum(len(content(cell)) for cell in cells if isinstance(cell, Embedded) or _has_pixels(cell))
        if not spill.overflows(size) or not size:
            return column
        cells = [Embedded([as_tiff(cls.read_value(cell, ""))]) if _has_pixels(cell) else cell for cell in cells]
        files = [cell.read_bytes() if isinstance(cell, Embedded) else b"" for cell in cells]
        array = mapped(pa.array(files, pa.large_binary()))
        stored = (Embedded(array, row, cell.name) if files[row] else cell for row, cell in enumerate(cells))
        return pd.Series(objects(stored), column.index, object)

    @classmethod
    def read_column(cls, table: Table, column: pd.Series, request: Request, folder: Path) -> np.ndarray:
        items = np.full(len(column), None)
        if column.dtype == object:
            column = pd.Series(objects(map(as_embedded, column)), column.index, object, column.name)
            for row, cell in enumerate(column):
                if isinstance(cell, Embedded) or _has_pixels(cell):
                    items[row] = cls.read_value(cell, table.place(row, column.name))
        in_memory = cls(items).present
        names = as_text(column.mask(in_memory)).str.strip()
        is_named = (names != "").to_numpy()
        table.refuse(names, ~(is_named | in_memory | request.is_part), "names no image")
        may_skip = request.is_part and request.options.unreadable == "skip"
        for base in [folder] if table.folders is None else dict.fromkeys(table.folders):
            rows = is_named if table.folders is None else is_named & (table.folders == base)
            folders = [*request.options.roots, base]
            paths = find_image_files(names[rows].tolist(), folders, table.source, request.is_part, may_skip)
            items[rows] = objects(paths)
        return items

    def row_ids(self, table: Table, column: str) -> np.ndarray | None:
        cells = table.frame[column]
        if cells.dtype != object or all(isinstance(cell, str | int | Path) for cell in cells):
            return read_ids(table, column)
        names = [getattr(item, "name", "") for item in self.items]
        return objects(names) if all(names) else None

    @classmethod
    def from_files(cls, files: Sequence[Path], options: ReadOptions) -> Self:
        return cls(objects(files))

    @classmethod
    def read_value(cls, value: object, place: str) -> ImageItem:
        if isinstance(value := as_embedded(value), Embedded):
            return Embedded(value.files, value.index, value.name, f"{place} ({value.name})" if value.name else place)
        if _has_pixels(value):
            is_usual = isinstance(value, np.ndarray) and value.dtype == np.uint8 and value.shape[2:] <= (4,)
            return Image.fromarray(value[..., 0] if value.shape[2:] == (1,) else value) if is_usual else value
        expected = "a path, a PIL image, a file's bytes or an array of pixels"
        require(isinstance(value, str | os.PathLike), f"{place} is a {type(value).__name__}, not {expected}")
        return existing(value)

    def checked(self, options: ReadOptions, is_part: bool = False, in_training: bool = False) -> Self:
        skips = options.unreadable == "skip"
        if self.is_read_lazily and (in_training or not skips):
            return replace(self, skips_unreadable=True) if skips else self
        tried = self.tried(skips, is_part)
        return replace(tried, skips_unreadable=True) if skips and in_training else tried

    def tried(self, skips: bool = False, is_part: bool = False) -> Self:
        """Decode every image now. Refuse the unreadable ones, or with `skips` return the images without them."""
        parts = [self.items[start : start + _CHECKED_AT_ONCE] for start in range(0, len(self), _CHECKED_AT_ONCE)]
        with ThreadPoolExecutor(usable_cores()) as pool:
            problems = list(chain(*distributed_map(lambda part: list(pool.map(_problem, part)), parts)))
        if not (found := list(filter(None, problems))):
            return self
        effect = "goes on without such images" if is_part else "leaves such rows out"
        require(skips, f"{listing(found, most=5)}; data.unreadable=skip {effect}")
        for text in found:
            log.warning(f"skipped {text}")
        return type(self)(objects(None if text else item for item, text in zip(self.items, problems, strict=True)))

    def preview(self, row: int) -> dict[str, str]:
        try:
            return {} if self.items[row] is None else {"image": thumbnail(self.items[row])}
        except UnreadableInput as error:
            return {"text": str(error)}

    def probes(self, row: int) -> Probes | None:
        """Each block of two by two cells in turn takes the image's median colour (Zeiler and Fergus, ECCV 2014)."""
        if (item := self.items[row]) is None:
            return None
        pixels = raw_bands(item) if is_deep(item) else np.asarray(decode(item, _PROBED_SIDE))
        pixels = pixels[:: (step := max(1, min(pixels.shape[:2]) // (2 * _PROBED_SIDE))), ::step]
        down, across = (np.linspace(0, side, _CELLS + 1).round().astype(int) for side in pixels.shape[:2])
        variants, covered, usual = [], [], np.nanmedian(pixels, axis=(0, 1))
        # Blocks also hang over the edges, so that every cell lies in four and none is favoured.
        spans = [(max(end - 2, 0), min(end, _CELLS)) for end in range(1, _CELLS + 2)]
        for (top, bottom), (left, right) in product(spans, spans):
            variant, cells = pixels.copy(), np.zeros((_CELLS, _CELLS))
            variant[down[top] : down[bottom], across[left] : across[right]] = usual
            cells[top:bottom, left:right] = 1 / 4
            variants.append(variant if is_deep(item) else Image.fromarray(variant))
            covered.append(cells.ravel())
        return Probes(grid_cells(_CELLS), type(self)(objects(variants)), np.transpose(covered))

    def highlighted(self, row: int, parts: list[Part]) -> list[dict[str, Any]]:
        return [] if self.items[row] is None else [self.preview(row) | {"boxes": parts}]

    def as_json(self, row: int) -> str:
        self.items[row].save(png := io.BytesIO(), "PNG")
        return f"data:image/png;base64,{base64.b64encode(png.getvalue()).decode()}"

    @classmethod
    def request_row(cls, schema: Schema) -> RequestRow:
        return RequestRow(str, "Image files in base64.", "iVBORw0KGgo...")

    @classmethod
    def from_request(cls, rows: dict[str, Any], request: Request, limits: Limits) -> Self:
        """Sizes are checked here, before anything is decoded."""
        items, megapixels = {}, 0.0
        for place, row in rows.items():
            if row or not request.is_part:
                items[place] = Embedded([_upload(row, place)], place=place)
                if (megapixels := megapixels + pixel_count(items[place]) / 1e6) > limits.megapixels:
                    raise TooLarge(f"{place}: takes the request past the limit of {limits.megapixels:g} megapixels")
        return cls(objects(map(items.get, rows)))


def grid_cells(side: int) -> list[Part]:
    """Return the cells of a square grid, row by row, each with its left, top, right and bottom as shares."""
    corners = ((left, top, left + 1, top + 1) for top, left in np.ndindex(side, side))
    return [{"box": [round(edge / side, 4) for edge in corner]} for corner in corners]


def _problem(item: ImageItem | None) -> str | None:
    try:
        if item is not None:
            viewable(item, smallest=1)
    except UnreadableInput as error:
        return str(error)
    return None


def as_embedded(cell: object) -> Any:
    """Return a file's bytes as `Embedded`, and any other cell as it is. Hugging Face stores {"bytes", "path"}."""
    if isinstance(cell, dict) and cell.keys() == {"bytes", "path"}:
        return Embedded([cell["bytes"]], name=cell["path"] or "") if isinstance(cell["bytes"], bytes) else cell["path"]
    is_file = isinstance(cell, bytes) and Path(os.fsdecode(cell[-8:])).suffix.lower() not in SUFFIXES
    return Embedded([cell]) if is_file and cell else cell


def _has_pixels(value: object) -> bool:
    is_array = isinstance(value, np.ndarray) and value.dtype.kind in "uif" and value.ndim in (2, 3)
    return is_array or isinstance(value, Image.Image)


def _upload(value: str | bytes, place: str) -> bytes:
    """An image's file, from its bytes or from their base64, which may be a data URL."""
    if isinstance(value, bytes):
        return value
    try:
        text = value.partition(",")[2] if value.startswith("data:") else value
        return base64.b64decode("".join(text.split()), validate=True)
    except (ValueError, AttributeError):
        raise MlxError(f"{place}: is not base64; send the image's bytes, since no path or URL is opened") from None
