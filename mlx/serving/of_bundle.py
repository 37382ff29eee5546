"""Serving a bundle, without torch. The tagger is this package's own, so no code of the folder is run."""

import base64
import io
from itertools import islice
from pathlib import Path
from typing import Any

from mlx.base.errors import MlxError, first_line, require_extra
from mlx.base.limits import Limits, TooLarge
from mlx.serving.served import Line, Part, Served

_ROWS: dict[str, tuple[Any, str, object]] = {
    "text": (str, "Texts.", "A text to tag."),
    "image": (str, "Image files in base64.", "iVBORw0KGgo..."),
}
_OTHER_ROW: tuple[Any, str, object] = (
    Any,
    "Objects with a key for each column. An image is its file in base64, and null is a gap.",
    {},
)


class ServedBundle(Served):
    def __init__(self, folder: Path, threads: int = 0) -> None:
        require_extra("export", "onnxruntime", user="serving a bundle")
        from mlx.bundle.tagger import Tagger

        try:
            self.tagger = Tagger(folder, threads)
        except Exception as error:  # onnxruntime and tokenizers have no base class for their errors.
            raise MlxError(f"{folder}: is not a whole bundle: {first_line(error)[:200]}") from error
        self.id, self.labels, self.kind = self.tagger.id, self.tagger.labels, self.tagger.metadata["kind"]
        feeds = self.tagger.metadata["feeds"]
        self.row = _ROWS.get(self.kind, _OTHER_ROW)
        self.columns = max(len(feed.get("columns", ())) for feed in feeds)
        self.image_columns = {feed.get("column") for feed in feeds if feed["kind"] == "pixels"}
        self.takes_files = None in self.image_columns

    def read(self, rows: dict[str, Any], limits: Limits) -> list[Any]:
        found, megapixels, characters = [], 0.0, 0
        for place, row in rows.items():
            try:
                cells = dict(row) if isinstance(row, dict) else {None: row}
                for column in (column for column in self.image_columns if cells.get(column) or not column):
                    cells[column], size = _image_file(cells[column])
                    megapixels += size / 1e6
                characters += sum(len(cell) for cell in cells.values() if isinstance(cell, str))
                for name, used in {"megapixels": megapixels, "characters": characters}.items():
                    if used > getattr(limits, name):
                        raise TooLarge(f"{place}: takes the request past the limit of {getattr(limits, name):,} {name}")
                found.append(self.tagger.read(cells if isinstance(row, dict) else cells[None]))
            except TooLarge:
                raise
            except (ValueError, TypeError, KeyError, OSError, OverflowError, SyntaxError) as error:
                raise MlxError(f"{place}: {first_line(error)[:200]}") from error
        return found

    def read_given(self, given: list[Any]) -> list[Any]:
        try:
            return [self.tagger.cells(entry, f"given[{row}]") for row, entry in enumerate(given)]
        except ValueError as error:
            raise MlxError(first_line(error)[:200]) from error

    def answer(self, parts: list[Part]) -> list[list[Line]]:
        rows, tops = [row for part in parts for row in part.rows], [part.top for part in parts for _ in part.rows]
        lines = iter(self.tagger.run(rows, tops, [cells for part in parts for cells in part.given]))
        return [list(islice(lines, len(part.rows))) for part in parts]


def _image_file(value: Any) -> tuple[bytes, int]:
    """An image's bytes, which the tagger cannot take for a path, and the number of pixels that its header states."""
    from PIL import Image

    if not isinstance(value, bytes):
        text = value.partition(",")[2] if isinstance(value, str) and value.startswith("data:") else str(value)
        try:
            value = base64.b64decode("".join(text.split()), validate=True)
        except ValueError:
            raise ValueError("is not base64; send the image's bytes, since no path or URL is opened") from None
    try:
        image = Image.open(io.BytesIO(value), formats=["JPEG", "PNG", "WEBP", "GIF", "BMP", "TIFF"])
    except Image.DecompressionBombError as error:
        raise TooLarge(first_line(error)) from error
    except Image.UnidentifiedImageError:
        raise ValueError("is not an image file") from None
    return value, image.width * image.height
