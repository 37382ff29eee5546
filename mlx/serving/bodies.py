"""From a request's body to a model's inputs. No path or address in it is ever opened."""

from typing import Any

from pydantic import BaseModel, ConfigDict, Field, create_model

from mlx.compat import moved_names
from mlx.datasets import Inputs, Schema
from mlx.datasets.limits import Limits, TooLarge
from mlx.datasets.modalities import modality
from mlx.datasets.options import Request
from mlx.model import Model

__getattr__ = moved_names(__name__)


def body_class(schema: Schema) -> type[BaseModel]:
    """Return the type of /predict's body for a model's inputs, with an example for the OpenAPI page."""
    item, description, example = modality(schema.kind).request_row(schema)
    return create_model(
        "Rows",
        __config__=ConfigDict(extra="forbid", strict=True),
        inputs=(list[item], Field(min_length=1, description=description, examples=[[example]])),  # type: ignore[valid-type]
        top=(int | None, Field(None, ge=0, description="Return only this many of the highest scores.", examples=[5])),
    )


def inputs_of(rows: list[Any], model: Model, limits: Limits) -> Inputs:
    if len(rows) > limits.rows:
        raise TooLarge(f"inputs has {len(rows):,} rows, past the limit of {limits.rows:,}")
    return read_rows({f"inputs[{index}]": row for index, row in enumerate(rows)}, model, limits)


def read_rows(rows: dict[str, Any], model: Model, limits: Limits) -> Inputs:
    """Read rows, each under its place in the request."""
    return modality(model.schema.kind).from_request(rows, Request(model.reading, "input", model.schema), limits)
