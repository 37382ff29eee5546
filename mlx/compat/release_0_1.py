"""Functions and classes of release 0.1 in terms of what has taken their place. `moved_names` looks here."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from mlx.datasets import Features, Images, Inputs, Schema, Texts  # noqa: F401
from mlx.datasets.limits import Limits
from mlx.datasets.modalities.base import shortened
from mlx.datasets.options import Request
from mlx.datasets.parsing.table import Table, objects  # noqa: F401
from mlx.encoders.onnx_adapters import OnnxAdapter, PixelAdapter, TableAdapter, TermAdapter, TokenAdapter

if TYPE_CHECKING:
    from mlx.model import Model

find_images, matrix_features = Images.found, Features.from_matrix
Entrance, PixelEntrance, TableEntrance = OnnxAdapter, PixelAdapter, TableAdapter
TermEntrance, TokenEntrance = TermAdapter, TokenAdapter


def joined(first: Inputs, second: Inputs) -> Inputs:
    return first.joined(second)


def excerpt(inputs: Inputs, row: int, length: int = 400) -> str:
    return shortened(inputs.excerpt(row), length)


def read_features(table: Table, candidates: Sequence[str], request: Request) -> Features:
    named = list(candidates) if request.options.features and not request.schema else []
    return Features.from_table(table, named, list(candidates), request, Path())


def conformed(features: Features, schema: Schema, source: str) -> Features:
    return features.conformed(schema, source)


def images_of(files: dict[str, bytes], limits: Limits) -> Images:
    return Images.from_request(files, Request(), limits)


def entrance_for(model: "Model") -> OnnxAdapter:
    return model.encoder.onnx_adapter(model.schema)
