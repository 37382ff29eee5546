"""Encoders for rows of features."""

from abc import abstractmethod
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, Self

import numpy as np

from mlx.datasets import Features, Schema
from mlx.encoders.base import Batch, Encoder, Encoding, Recipe, light_recipe
from mlx.encoders.frozen import EncodingCache
from mlx.encoders.matrices import Matrix, densified
from mlx.encoders.onnx_adapters import TableAdapter
from mlx.encoders.scaling import Scaler, Scaling
from mlx.encoders.shallow import ShallowEncoder

_MOST_SAMPLED_ROWS = 20_000


class TableEncoder(Encoder):
    """The preprocessing that the encoders of features share."""

    kind = "features"
    scoring_rows = 1024
    constants: Mapping[str, Any] = {"merges_spellings": True, "drops_unused_columns": True}
    scaling: Scaling

    @abstractmethod
    def build(self, inputs: int) -> Self: ...

    def fit(self, inputs: Features) -> Self:
        flags = {name: self.constants[name] for name in TableEncoder.constants}
        self.scaler = Scaler.fit(inputs, self.scaling, **flags, origins=self.origins)
        return self.build(self.scaler.width)

    def prepare(self, inputs: Features) -> Matrix:
        return Matrix(self.scaler.transform(inputs))

    def save(self, folder: Path) -> dict[str, Any]:
        return self.scaler.state()

    def restore(self, state: dict[str, Any], folder: Path) -> Self:
        self.scaler = Scaler.from_state(state)
        return self.build(self.scaler.width)

    def fixed_features(self, inputs: Features, cache: EncodingCache) -> Any:
        return self.prepare(inputs).matrix

    def unseen_values(self, inputs: Features) -> Iterator[tuple[int, str]]:
        for name, values in inputs.categories.items():
            for row in np.flatnonzero((self.scaler.places(name, values) < 0) & (values != "")):
                problem = f"training lacked the category {values[row][:80]!r} or had it only once"
                yield int(row), f"column {name!r}: {problem}, so it counts as none"

    def onnx_adapter(self, schema: Schema) -> TableAdapter:
        return TableAdapter(self, schema)


class Identity(TableEncoder):
    """The scaled features themselves, which makes a head its paper's linear form. Only a batch is ever dense."""

    can_be_shared = True

    def __init__(self, scaling: Scaling = "auto") -> None:
        super().__init__()
        self.scaling = scaling

    def build(self, inputs: int) -> Self:
        self.width = inputs
        return self

    def forward(self, batch: Batch) -> Encoding:
        return Encoding(densified(batch, self.width))

    def recipe(self, rows: int) -> Recipe:
        return light_recipe(rows, lr=3e-2 if self.scaler.is_sparse else 5e-3, weight_decay=0.01)


class Mlp(ShallowEncoder, TableEncoder):
    """A shallow network on dense or sparse features, categories and missing values.

    Args:
        hidden, linear: How many units have a ReLU, and how many have no activation.
        input_dropout: By default 0.2 for sparse features and 0.4 for dense ones, or less if they are few.
        skip_path: For sparse features, also train the linear member, an SVM.
    """

    constants = {**ShallowEncoder.constants, **TableEncoder.constants}

    def __init__(
        self,
        hidden: int = 256,
        linear: int = 64,
        dropout: float = 0.5,
        input_dropout: float | None = None,
        scaling: Scaling = "auto",
        skip_path: bool = True,
    ) -> None:
        super().__init__(hidden, linear, dropout, input_dropout)
        self.scaling, self.skip_path = scaling, skip_path

    def build(self, inputs: int) -> Self:
        self.skip_path_cost = 0.3 if self.skip_path and self.scaler.is_sparse else None
        return self.build_layer(inputs, self.scaler.is_sparse)

    def sparse_columns(self, inputs: Features) -> int:
        sample = inputs[np.arange(0, len(inputs), 1 + len(inputs) // _MOST_SAMPLED_ROWS)]
        return scaler.width if self.skip_path and (scaler := Scaler.fit(sample, "none")).is_sparse else 0

    def idle_options(self) -> dict[str, str]:
        return {} if self.scaler.is_sparse else {"skip_path": "the linear member is only for sparse features"}

    def linear_inputs(self) -> list[str]:
        return [""] if self.skip_path else []
