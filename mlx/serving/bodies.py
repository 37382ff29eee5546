"""From a request's body to a model's inputs. No path or address in it is ever opened."""

import base64
import io
from dataclasses import dataclass
from typing import Any

import pandas as pd
from PIL import Image
from pydantic import BaseModel, ConfigDict, Field, create_model

from mlx.datasets import Images, Inputs, Schema, as_inputs
from mlx.datasets.dataset import objects
from mlx.datasets.images import SUFFIXES
from mlx.datasets.table import Columns
from mlx.errors import MlxError, first_line, listing, require
from mlx.model import Model

# Pillow would also take formats such as EPS, for which it runs another program.
_FORMATS = sorted({name for suffix, name in Image.registered_extensions().items() if suffix in SUFFIXES})


class TooLarge(MlxError):
    pass


@dataclass(frozen=True)
class Limits:
    """Of one request."""

    rows: int = 256
    megabytes: float = 32.0
    megapixels: float = 250.0


def body_class(schema: Schema) -> type[BaseModel]:
    """The body of /predict for a model's kind of input, with an example for the OpenAPI page."""
    row = {name: "" if name in schema.categorical else 0 for name in schema.columns[:200]}
    kinds: dict[str, Any] = {
        "text": (str, "Texts.", "A text to tag."),
        "image": (str, "Image files in base64.", "iVBORw0KGgo..."),
        "features": (Any, "Objects with every column, or lists in the training file's order. null is a gap.", row),
    }
    item, description, example = kinds[schema.kind]
    return create_model(
        "Rows",
        __config__=ConfigDict(extra="forbid", strict=True),
        inputs=(list[item], Field(min_length=1, description=description, examples=[[example]])),  # type: ignore[valid-type]
        top=(int | None, Field(None, ge=0, description="Return only this many of the highest scores.", examples=[5])),
    )


def inputs_of(rows: list[Any], model: Model, limits: Limits) -> Inputs:
    if len(rows) > limits.rows:
        raise TooLarge(f"inputs has {len(rows):,} rows, past the limit of {limits.rows:,}")
    if model.schema.kind == "image":
        return images_of({f"inputs[{index}]": _bytes(row, index) for index, row in enumerate(rows)}, limits)
    if model.schema.kind == "text":
        return as_inputs(rows, model.schema, model.reading)
    cells = [_cells(row, f"inputs[{index}]", model.schema) for index, row in enumerate(rows)]
    return as_inputs(pd.DataFrame(cells, columns=model.schema.columns, dtype=object), model.schema, model.reading)


def _cells(row: Any, place: str, schema: Schema) -> list[Any]:
    """A row in the order of the model's columns. Each is checked alone, so that others cannot hide what it lacks."""
    if isinstance(row, dict):
        flat: dict[str, Any] = {}
        for name, cell in row.items():  # A list, such as an embedding, is spread as in a file.
            flat |= (
                {f"{name}[{index}]": part for index, part in enumerate(cell)}
                if isinstance(cell, list)
                else {name: cell}
            )
        columns = Columns(place, list(flat))
        row = [flat[columns.find(name, "a feature of the model; null is a gap")] for name in schema.columns]
    require(isinstance(row, list), f"{place}: must be an object or a list, with the columns {listing(schema.columns)}")
    require(
        len(row) == len(schema.columns),
        f"{place}: has {len(row):,} values, but the model takes {len(schema.columns):,}",
    )
    require(
        not any(isinstance(cell, list | dict) for cell in row), f"{place}: a value must be a number, a text or null"
    )
    return [cell.encode(errors="replace").decode() if isinstance(cell, str) else cell for cell in row]


def _bytes(text: str, index: int) -> bytes:
    try:
        return base64.b64decode(
            "".join((text.partition(",")[2] if text.startswith("data:") else text).split()), validate=True
        )
    except ValueError:
        raise MlxError(
            f"inputs[{index}]: is not base64; send the image's bytes, since no path or URL is opened"
        ) from None


def images_of(files: dict[str, bytes], limits: Limits) -> Images:
    """`files` maps a place in the request to the bytes there. Sizes are checked before anything is decoded."""
    images, megapixels = [], 0.0
    for place, content in files.items():
        try:
            images.append(image := Image.open(io.BytesIO(content), formats=_FORMATS))
            if (megapixels := megapixels + image.width * image.height / 1e6) <= limits.megapixels:
                image.load()
        except Image.DecompressionBombError:
            megapixels = float("inf")
        except Image.UnidentifiedImageError:
            raise MlxError(f"{place}: is not the bytes of an image in any of {', '.join(_FORMATS)}") from None
        except (OSError, ValueError, SyntaxError, EOFError) as error:
            raise MlxError(f"{place}: cannot be read as an image: {first_line(error)}") from error
        if megapixels > limits.megapixels:
            raise TooLarge(f"{place}: takes the request past the limit of {limits.megapixels:g} megapixels")
    return Images(objects(images))
