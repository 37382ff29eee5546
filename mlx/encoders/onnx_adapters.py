"""The inputs of an exported model, and the preprocessing that moves into its graph."""

from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from scipy import sparse
from torch import nn
from torch.nn import functional as F

from mlx.base.components import class_path
from mlx.base.errors import MlxError, listing, require
from mlx.datasets import Features, Inputs, Schema, Texts
from mlx.datasets.parsing.feature_columns import NameLists
from mlx.datasets.parsing.table import objects
from mlx.encoders.base import Batch, Encoder

if TYPE_CHECKING:
    from mlx.encoders.tabular import TableEncoder

PROBES = 48


class OnnxAdapter(nn.Module):
    """Base ONNX input adapter; it passes the encoder's own batch through unchanged.

    `feed` builds the graph's input arrays outside it, and `forward` turns them into a batch inside it.
    """

    encoder: Encoder

    def __init__(self, encoder: Encoder, schema: Schema) -> None:
        super().__init__()
        vars(self)["encoder"] = encoder  # Not a submodule, since the graph has it already.
        self.schema, self.random = schema, np.random.default_rng(0)

    def feed(self, inputs: Any) -> dict[str, np.ndarray]:
        batch = self.encoder.prepare(inputs).batch(np.arange(len(inputs)))
        return {name: tensor.numpy() for name, tensor in batch.items()}

    def free_axes(self, name: str) -> dict[int, str]:
        """Return the axes of one of the graph's inputs that may vary in size, with a name for each."""
        return {0: "batch"}

    def forward(self, batch: Batch) -> Batch:
        return batch

    def metadata(self) -> dict[str, Any]:
        """Return what a caller needs to build the inputs, as JSON data."""
        return {}

    def feeds(self) -> list[dict[str, Any]]:
        """Return how a bundle's tagger.py builds the inputs. A "tokenizer" is the content of its file."""
        raise MlxError("its inputs are not whole texts, 8-bit images or rows of a table")

    def probes(self) -> Inputs:
        """Return generated inputs to check the graph on."""
        raise MlxError(f"encoder={class_path(type(self.encoder))} needs rows to check the export on: data.input=")

    def random_texts(self, words: list[str]) -> Texts:
        """Return probes of random words, and an empty text."""
        lengths = self.random.integers(1, 40, PROBES)
        texts = [" ".join(words[i] for i in self.random.integers(len(words), size=length)) for length in lengths]
        return Texts(objects([*texts, ""]))


def prefixed_feeds(adapter: OnnxAdapter, prefix: str, **more: str) -> list[dict[str, Any]]:
    """Return the feeds of an adapter whose arrays have this prefix in the graph."""
    return [feed | more | {"prefix": prefix + feed.get("prefix", "")} for feed in adapter.feeds()]


class TableAdapter(OnnxAdapter):
    """Does `Scaler.transform` inside the graph.

    It takes raw `numbers` with NaN for a gap, `categories` as places in their lists, and `lists` as 0/1 for each name.
    """

    def __init__(self, encoder: "TableEncoder", schema: Schema) -> None:
        super().__init__(encoder, schema)
        self.scaler = scaler = encoder.scaler
        self.gappy = torch.from_numpy(scaler.gappy)
        self.dense = torch.from_numpy(np.flatnonzero(scaler.is_dense))
        self.sparse = torch.from_numpy(np.flatnonzero(~scaler.is_dense))
        self.fill, self.centre, self.scale = (torch.tensor(part) for part in (scaler.fill, scaler.centre, scaler.scale))
        # A column's quantile map is its lowest level plus one ramp between each two knots; padding rises by nothing.
        maps, length = scaler.quantile_maps, scaler.knots.shape[-1]
        self.knots, self.levels = (
            torch.tensor(np.array([np.pad(pair[side], (0, length - len(pair[side])), "edge") for pair in maps]))
            for side in (0, 1)
        )

    def feed(self, inputs: Features) -> dict[str, np.ndarray]:
        arrays = {}
        if inputs.names:
            arrays["numbers"] = sparse.csr_array(self.scaler.used_numbers(inputs), dtype=np.float32).toarray()
        if places := [self.scaler.places(name, inputs.categories[name]) for name in self.scaler.categories]:
            arrays["categories"] = np.column_stack(places)
        if lists := [self.scaler.multi_hot(name, inputs.lists[name].cells) for name in self.scaler.lists]:
            arrays["lists"] = sparse.hstack(lists, dtype=np.float32).toarray()
        return arrays

    def forward(self, batch: Batch) -> Batch:
        parts, unit_rows = [], self.scaler.is_sparse and self.scaler.scaling == "auto"
        if len(self.dense):  # In double precision, since a column such as a time stamp varies only in its last digits.
            numbers = batch["numbers"][:, self.dense].double()
            numbers = torch.where(numbers.isnan(), self.fill[self.dense], numbers)
            if len(self.knots):
                ramps = (numbers[..., None] - self.knots[:, :-1]) / self.knots.diff().where(self.knots.diff() > 0, 1)
                parts.append(self.levels[:, 0] + (ramps.clamp(0, 1) * self.levels.diff()).sum(dim=2))
            else:
                parts.append((numbers - self.centre[self.dense]) / self.scale[self.dense])
        if len(self.gappy):
            parts.append(batch["numbers"][:, self.gappy].isnan())
        for column, values in enumerate(self.scaler.categories.values()):
            parts.append(batch["categories"][:, column, None] == torch.arange(len(values)))
        parts = [part.float() * (self.scaler.beside_unit_rows if unit_rows else 1) for part in parts]
        if self.scaler.lists:
            parts += map(F.normalize, batch["lists"].split(list(map(len, self.scaler.lists.values())), dim=1))
        if len(self.sparse):
            cells = batch["numbers"][:, self.sparse]
            cells = cells.where(~cells.isnan(), 0) / self.scale[self.sparse].float()
            parts.append(F.normalize(cells) if unit_rows else cells)
        return {"features": torch.cat(parts, dim=1)}

    def metadata(self) -> dict[str, Any]:
        names, used = self.schema.numeric, self.scaler.used
        return {
            "numbers": list(names) if used is None else [names[column] for column in used],
            "categories": self.scaler.categories,
            "lists": self.scaler.lists,
        }

    def feeds(self) -> list[dict[str, Any]]:
        spellings = (self.schema.spellings or {}).items()
        parsed = [repr(name) for name, spelling in spellings if spelling.date_parts or spelling.units != ("",)]
        require(not parsed, f"its columns {listing(parsed)} hold dates or units, which only mlx itself reads")
        columns = {"columns": list(self.schema.columns), "separators": self.schema.lists}
        return [{"kind": "table", **self.metadata(), **columns}]

    def probes(self) -> Features:
        scaler, shape = self.scaler, (PROBES, len(self.scaler.scale))
        numbers = scaler.centre + scaler.scale * self.random.normal(size=shape)
        numbers *= scaler.is_dense | (self.random.random(shape) < 20 / max(shape[1], 1))
        numbers[-1, ::2] = np.nan
        categories = {
            name: self.random.choice(objects([*values, ""]), PROBES) for name, values in scaler.categories.items()
        }
        lists = {
            name: NameLists(objects(tuple(set(self.random.choice(items, row % 4))) for row in range(PROBES)), ",")
            for name, items in scaler.lists.items()
        }
        names, cells = self.schema.numeric, sparse.csr_array(numbers.astype(np.float32))
        columns = cells.indices if scaler.used is None else scaler.used[cells.indices]
        whole = sparse.csr_array((cells.data, columns, cells.indptr), shape=(PROBES, len(names)))
        return Features(whole, names, categories, lists=lists)
