"""What an exported model takes for each kind of encoder, and the preprocessing that moves into its graph."""

from typing import Any

import numpy as np
import torch
from PIL import Image
from scipy import sparse
from torch import nn
from torch.nn import functional as F

from mlx.datasets import Features, Images, Inputs, Texts
from mlx.datasets.dataset import objects
from mlx.encoders import Batch
from mlx.encoders.pixels import ImageEncoder
from mlx.encoders.scaling import BESIDE_UNIT_ROWS, Scaler
from mlx.encoders.tabular import TableEncoder
from mlx.encoders.tfidf import TOKEN, Tfidf
from mlx.encoders.transformer import Transformer
from mlx.errors import MlxError
from mlx.model import Model

_PROBES = 48


class Entrance(nn.Module):
    """As it stands, the graph takes the encoder's own batch. `free_axes` are those of every input that may vary."""

    def __init__(self, model: Model) -> None:
        super().__init__()
        self.model, self.free_axes, self.random = model, {0: "batch"}, np.random.default_rng(0)

    def feed(self, inputs: Any) -> dict[str, np.ndarray]:
        batch = self.model.encoder.prepare(inputs).batch(np.arange(len(inputs)))
        return {name: tensor.numpy() for name, tensor in batch.items()}

    def forward(self, batch: Batch) -> Batch:
        return batch

    def metadata(self) -> dict[str, Any]:
        """What a caller needs to build the inputs, as JSON data."""
        return {}

    def probes(self) -> Inputs:
        """Generated inputs to check the graph on."""
        raise MlxError(f"encoder={self.model.architecture.encoder.name} needs rows to check the export on: data.input=")

    def _texts(self, words: list[str]) -> Texts:
        lengths = self.random.integers(1, 40, _PROBES)
        return Texts(
            objects([*(" ".join(words[i] for i in self.random.integers(len(words), size=n)) for n in lengths), ""])
        )


class PixelEntrance(Entrance):
    def metadata(self) -> dict[str, Any]:
        look: Any = self.model.encoder.look
        return {"image_size": look.size, "interpolation": look.interpolation}

    def probes(self) -> Images:
        return Images(objects(map(Image.fromarray, self.random.integers(256, size=(5, 8, 8, 3), dtype=np.uint8))))


class TokenEntrance(Entrance):
    def __init__(self, model: Model) -> None:
        super().__init__(model)
        self.free_axes = {0: "batch", 1: "length"}

    def metadata(self) -> dict[str, Any]:
        return {"max_length": self.model.encoder.length}

    def probes(self) -> Texts:
        encoder: Any = self.model.encoder
        return self._texts(sorted(encoder.tokenizer.get_vocab()))


class TermEntrance(Entrance):
    """Takes `counts`, [batch, terms]."""

    def __init__(self, model: Model) -> None:
        super().__init__(model)
        encoder: Any = model.encoder
        self.terms, self.count, self.idf = list(encoder.columns), encoder.counts, torch.tensor(encoder.idf).float()

    def feed(self, inputs: Texts) -> dict[str, np.ndarray]:
        return {"counts": self.count(inputs).astype(np.float32).toarray()}

    def forward(self, batch: Batch) -> Batch:
        counts = batch["counts"]
        return {"features": F.normalize((counts > 0) * (1 + counts.clamp(min=1).log()) * self.idf)}

    def metadata(self) -> dict[str, Any]:
        return {"terms": self.terms, "token_pattern": TOKEN.pattern}

    def probes(self) -> Texts:
        return self._texts(self.terms[:2000])


class TableEntrance(Entrance):
    """Takes raw `numbers` with NaN for a gap, and `categories` as places in their lists; does `Scaler.transform`."""

    def __init__(self, model: Model) -> None:
        super().__init__(model)
        scaler: Any = model.encoder.scaler
        self.scaler: Scaler = scaler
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
            arrays["numbers"] = sparse.csr_array(inputs.numbers, dtype=np.float32).toarray()
        if names := list(self.scaler.categories):
            arrays["categories"] = np.column_stack(
                [self.scaler.places(name, inputs.categories[name]) for name in names]
            )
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
        parts = [part.float() * (BESIDE_UNIT_ROWS if unit_rows else 1) for part in parts]
        if len(self.sparse):
            cells = batch["numbers"][:, self.sparse]
            cells = cells.where(~cells.isnan(), 0) / self.scale[self.sparse].float()
            parts.append(F.normalize(cells) if unit_rows else cells)
        return {"features": torch.cat(parts, dim=1)}

    def metadata(self) -> dict[str, Any]:
        return {"numbers": self.model.schema.numeric, "categories": self.scaler.categories}

    def probes(self) -> Features:
        scaler, shape = self.scaler, (_PROBES, len(self.scaler.scale))
        numbers = scaler.centre + scaler.scale * self.random.normal(size=shape)
        numbers *= scaler.is_dense | (self.random.random(shape) < 20 / max(shape[1], 1))
        numbers[-1, ::2] = np.nan
        categories = {
            name: self.random.choice(objects([*values, ""]), _PROBES) for name, values in scaler.categories.items()
        }
        return Features(numbers.astype(np.float32), self.model.schema.numeric, categories)


def entrance_for(model: Model) -> Entrance:
    known = {TableEncoder: TableEntrance, Tfidf: TermEntrance, Transformer: TokenEntrance, ImageEncoder: PixelEntrance}
    return next((entrance for kind, entrance in known.items() if isinstance(model.encoder, kind)), Entrance)(model)
