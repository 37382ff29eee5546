"""The inputs of an exported model for each built-in encoder, and the preprocessing that moves into its graph."""

from typing import Any

import numpy as np
import torch
from PIL import Image
from scipy import sparse
from torch import nn
from torch.nn import functional as F

from mlx.base.components import class_path
from mlx.base.errors import MlxError
from mlx.datasets import Features, Images, Inputs, Schema, Texts
from mlx.datasets.parsing.feature_columns import NameLists
from mlx.datasets.parsing.table import objects
from mlx.encoders.base import Batch
from mlx.encoders.instances import PLACES
from mlx.encoders.scaling import Scaler

PROBES = 48


class OnnxAdapter(nn.Module):
    """Base ONNX input adapter; it passes the encoder's own batch through unchanged.

    `feed` builds the graph's input arrays outside it, and `forward` turns them into a batch inside it.
    """

    encoder: Any

    def __init__(self, encoder: Any, schema: Schema) -> None:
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

    def probes(self) -> Inputs:
        """Return generated inputs to check the graph on."""
        raise MlxError(f"encoder={class_path(type(self.encoder))} needs rows to check the export on: data.input=")

    def _texts(self, words: list[str]) -> Texts:
        lengths = self.random.integers(1, 40, PROBES)
        return Texts(
            objects([*(" ".join(words[i] for i in self.random.integers(len(words), size=n)) for n in lengths), ""])
        )


class PixelAdapter(OnnxAdapter):
    def metadata(self) -> dict[str, Any]:
        settings = self.encoder.image_settings
        bands = {"bands": [band + 1 for band in settings.bands.used]} if settings.bands else {}
        return {"image_size": settings.size, "interpolation": settings.interpolation, **bands}

    def probes(self) -> Images:
        if bands := self.encoder.image_settings.bands:
            values = np.zeros((5, 8, 8, bands.count))
            values[..., bands.used] = self.random.uniform(bands.low, bands.high, (5, 8, 8, len(bands.used)))
            return Images(objects(values))
        return Images(objects(map(Image.fromarray, self.random.integers(256, size=(5, 8, 8, 3), dtype=np.uint8))))


class TokenAdapter(OnnxAdapter):
    def free_axes(self, name: str) -> dict[int, str]:
        if name == PLACES:
            return {0: "batch", 1: "most_windows"}
        return {0: "batch" if self.encoder.windows == 1 else "windows", 1: "length"}

    def metadata(self) -> dict[str, Any]:
        windows = {"windows": self.encoder.windows, "window_overlap": self.encoder.constants["window_overlap"]}
        stated = {"max_length": self.encoder.length, "prompt": self.encoder.embedding.prompt}
        return stated | (windows if self.encoder.windows > 1 else {})

    def probes(self) -> Texts:
        return self._texts(sorted(self.encoder.tokenizer.get_vocab()))


class TermAdapter(OnnxAdapter):
    """Takes `counts`, [batch, terms]."""

    def __init__(self, encoder: Any, schema: Schema) -> None:
        super().__init__(encoder, schema)
        self.terms, self.count, self.idf = list(encoder.columns), encoder.counts, torch.tensor(encoder.idf).float()

    def feed(self, inputs: Texts) -> dict[str, np.ndarray]:
        return {"counts": self.count(inputs).astype(np.float32).toarray()}

    def forward(self, batch: Batch) -> Batch:
        counts = batch["counts"]
        weights = (counts > 0) * (1 + counts.clamp(min=1).log()) * self.idf
        return {"features": F.normalize(weights) if self.encoder.unit_length else weights}

    def metadata(self) -> dict[str, Any]:
        stated = ["token_pattern", *["character_lengths", "most_word_characters"] * self.encoder.characters]
        return {"terms": self.terms} | {name: self.encoder.constants[name] for name in stated}

    def probes(self) -> Texts:
        return self._texts(self.terms[:2000])


class TableAdapter(OnnxAdapter):
    """Does `Scaler.transform` inside the graph.

    It takes raw `numbers` with NaN for a gap, `categories` as places in their lists, and `lists` as 0/1 for each name.
    """

    def __init__(self, encoder: Any, schema: Schema) -> None:
        super().__init__(encoder, schema)
        scaler: Scaler = encoder.scaler
        self.scaler = scaler
        self.dense, self.sparse, self.gappy = (
            torch.from_numpy(part)
            for part in (np.flatnonzero(scaler.is_dense), np.flatnonzero(~scaler.is_dense), scaler.gappy)
        )
        self.fill, self.centre, self.scale = (torch.tensor(part) for part in (scaler.fill, scaler.centre, scaler.scale))
        # A column's quantile map is its lowest level plus one ramp between each two knots; padding rises by nothing.
        maps, length = scaler.quantile_maps, scaler.knots.shape[-1]
        self.knots, self.levels = (
            torch.tensor(np.array([np.pad(own[side], (0, length - len(own[side])), "edge") for own in maps]))
            for side in (0, 1)
        )

    def feed(self, inputs: Features) -> dict[str, np.ndarray]:
        arrays = {}
        if inputs.names:
            arrays["numbers"] = sparse.csr_array(self.scaler.used_numbers(inputs), dtype=np.float32).toarray()
        if names := list(self.scaler.categories):
            arrays["categories"] = np.column_stack(
                [self.scaler.places(name, inputs.categories[name]) for name in names]
            )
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
