"""A text as both its meaning and its terms."""

from pathlib import Path
from typing import Any, Self

import numpy as np

from mlx.datasets import Schema, Texts
from mlx.encoders.base import Batch, Bundle, Encoder, Encoding, Prepared, Recipe, under_prefix, with_prefix
from mlx.encoders.frozen import EncodingCache
from mlx.encoders.onnx_adapters import OnnxAdapter, prefixed_feeds
from mlx.encoders.text.transformer import Transformer
from mlx.encoders.tfidf import Tfidf

TERMS = "terms."  # The prefix of the TF-IDF vector, in a batch and among a member's blocks.
_USUAL_LENGTH = 128  # A text's opening gives its topic, in half of the time.


class Paired(Encoder):
    """A frozen sentence encoder beside the TF-IDF of words and runs of characters. A head gets only the former.

    Args:
        name, max_length: Those of `transformer`.
        max_features: That of `tfidf`.
    """

    kind, frozen = "text", True

    def __init__(
        self,
        name: str = "sentence-transformers/all-MiniLM-L6-v2",
        max_length: int | None = None,
        max_features: int = 30000,
    ) -> None:
        super().__init__()
        self.meaning = Transformer(name, frozen=True, max_length=max_length, windows=1)
        self.meaning.told_of_cuts = True  # The terms are those of the whole text.
        self.terms = Tfidf(max_features=max_features, hidden=1, linear=0, characters=True)

    def _built(self) -> Self:
        self.width, self.output_scale = self.meaning.width, self.meaning.output_scale
        return self.requires_grad_(False)

    def fit(self, inputs: Texts) -> Self:
        self.meaning.fit(inputs)
        self.meaning.length = self.meaning.max_length or min(self.meaning.length, _USUAL_LENGTH)
        with self.terms.with_origins(self.origins):
            self.terms.fit(inputs)
        return self._built()

    def grow(self, inputs: Texts) -> None:
        with self.terms.with_origins(self.origins):
            self.terms.grow(inputs)

    def prepare(self, inputs: Texts) -> Prepared:
        return Bundle({"": self.meaning.prepare(inputs), TERMS: self.terms.prepare(inputs)})

    def prepare_for_training(self, inputs: Texts, cache: EncodingCache) -> Prepared:
        return Bundle({"": cache.encodings(self.meaning, inputs), TERMS: self.terms.prepare(inputs)})

    def fixed_features(self, inputs: Texts, cache: EncodingCache) -> Any:
        return self.meaning.fixed_features(inputs, cache)

    def description_vectors(self, texts: Texts, cache: EncodingCache) -> np.ndarray:
        return self.meaning.description_vectors(texts, cache)

    def forward(self, batch: Batch) -> Encoding:
        return self.meaning(_of_meaning(batch))

    def encoded(self, batch: Batch) -> Batch:
        return self(batch).as_batch() | with_prefix(under_prefix(batch, TERMS), TERMS)

    def linear_inputs(self) -> list[str]:
        return [TERMS]

    def recipe(self, rows: int) -> Recipe:
        return self.meaning.recipe(rows)

    def save(self, folder: Path) -> dict[str, Any]:
        return {"meaning": self.meaning.save(folder), "terms": self.terms.save(folder), "constants": self._constants()}

    def _constants(self) -> list[dict[str, Any]]:
        return [dict(part.constants) for part in (self.meaning, self.terms)]

    def restore(self, state: dict[str, Any], folder: Path) -> Self:
        self.meaning.constants, self.terms.constants = state["constants"]
        self.meaning.restore(state["meaning"], folder)
        self.terms.restore(state["terms"], folder)
        return self._built()

    def onnx_adapter(self, schema: Schema) -> "PairedAdapter":
        return PairedAdapter(self, schema)


def _of_meaning(batch: Batch) -> Batch:
    return {name: tensor for name, tensor in batch.items() if not name.startswith(TERMS)}


class PairedAdapter(OnnxAdapter):
    """Takes the transformer's arrays, and `terms.counts`."""

    def __init__(self, encoder: Paired, schema: Schema) -> None:
        super().__init__(encoder, schema)
        self.meaning, self.terms = encoder.meaning.onnx_adapter(schema), encoder.terms.onnx_adapter(schema)

    def feed(self, inputs: Texts) -> dict[str, np.ndarray]:
        return self.meaning.feed(inputs) | with_prefix(self.terms.feed(inputs), TERMS)

    def free_axes(self, name: str) -> dict[int, str]:
        return (self.terms if name.startswith(TERMS) else self.meaning).free_axes(name)

    def forward(self, batch: Batch) -> Batch:
        return _of_meaning(batch) | with_prefix(self.terms(under_prefix(batch, TERMS)), TERMS)

    def metadata(self) -> dict[str, Any]:
        return self.meaning.metadata() | with_prefix(self.terms.metadata(), TERMS)

    def feeds(self) -> list[dict[str, Any]]:
        return self.meaning.feeds() + prefixed_feeds(self.terms, TERMS)

    def probes(self) -> Texts:
        return self.terms.probes()
