"""Token embeddings and learned trigrams, without a transformer. It is the default student for texts."""

from collections import Counter
from pathlib import Path
from typing import Any, Self

import numpy as np
import pyarrow as pa
import torch
from tokenizers import Tokenizer, models, normalizers, pre_tokenizers
from torch import Tensor, nn
from torch.nn import functional as F

from mlx.base.errors import require
from mlx.datasets import Schema, Texts
from mlx.encoders.base import Batch, Encoder, Encoding, Recipe
from mlx.encoders.onnx_adapters import OnnxAdapter
from mlx.encoders.text.transformer import Tokens, Transformer

_UNKNOWN, _ROWS_AT_ONCE = "[UNK]", 4096


class Static(Encoder):
    """A text's pooled token embeddings and its best match of each trigram filter, through one hidden layer.

    Args:
        name: The model whose tokenizer is used. The embeddings start as the principal components of what it makes of
            each token by itself. With None, a WordPiece vocabulary is made of the training texts' words.
        trigrams: The filters that look at three tokens in a row (Kim, EMNLP 2014).
        max_words: Without `name`, the most words and pieces in the vocabulary.
    """

    kind, scoring_rows, can_be_shared = "text", 256, False
    constants = {"characters_per_token": 100}

    def __init__(
        self,
        name: str | None = "sentence-transformers/all-MiniLM-L6-v2",
        dimensions: int = 104,
        hidden: int = 256,
        trigrams: int = 256,
        max_length: int = 256,
        max_words: int = 30000,
        dropout: float = 0.1,
    ) -> None:
        super().__init__()
        require(
            min(dimensions, hidden, trigrams, max_length, max_words) > 0, "the static encoder's sizes must be positive"
        )
        require(0 <= dropout < 1, "encoder.dropout must lie in [0, 1)")
        self.name, self.dimensions, self.hidden, self.trigrams = name, dimensions, hidden, trigrams
        self.max_length, self.max_words, self.dropout = max_length, max_words, dropout

    def fit(self, inputs: Texts) -> Self:
        if not self.name:
            return self._built(self._own_tokenizer(inputs))
        source = Transformer(self.name, frozen=True, windows=1).fit(inputs[:0])
        require(source.tokenizer.is_fast, f"encoder.name={self.name}: has no tokenizer.json")
        self._built(Tokenizer.from_str(source.tokenizer.backend_tokenizer.to_str()))
        vectors = _token_vectors(source, len(self.tokens.weight))
        components = torch.pca_lowrank(vectors, min(self.dimensions, *vectors.shape), niter=4)[2]
        start = (vectors - vectors.mean(dim=0)) @ components
        self.tokens.weight.data[:, : start.shape[1]] = start / start.std()
        return self

    def _own_tokenizer(self, inputs: Texts) -> Tokenizer:
        """Its words and endings are those that several rows have, in alphabetical order, which reveals no text."""
        normalizer, splitter = normalizers.BertNormalizer(strip_accents=False), pre_tokenizers.BertPreTokenizer()
        in_rows: Counter[str] = Counter()
        for row in self.origins.one_of_each(np.arange(len(inputs))):
            words = {
                word for word, _ in splitter.pre_tokenize_str(normalizer.normalize_str(self._start(inputs.items[row])))
            }
            ends = {f"##{word[-size:]}" for word in words for size in (2, 3) if len(word) > size + 2}
            letters = {form for word in words for letter in word for form in (letter, f"##{letter}")}
            in_rows.update(words | ends | letters)
        kept = sorted(sorted(piece for piece, rows in in_rows.items() if rows > 1), key=lambda piece: -in_rows[piece])
        vocabulary = {piece: index for index, piece in enumerate([_UNKNOWN, *sorted(kept[: self.max_words])])}
        tokenizer = Tokenizer(models.WordPiece(vocabulary, unk_token=_UNKNOWN))
        tokenizer.normalizer, tokenizer.pre_tokenizer = normalizer, splitter
        return tokenizer

    def _built(self, tokenizer: Tokenizer) -> Self:
        tokenizer.no_padding()
        tokenizer.enable_truncation(self.max_length)
        self.tokenizer = tokenizer
        self.tokens = nn.Embedding(max(tokenizer.get_vocab().values()) + 1, self.dimensions)
        nn.init.normal_(self.tokens.weight, std=0.1)
        self.filters = nn.Linear(3 * self.dimensions, self.trigrams)
        self.layer = nn.Linear(3 * self.dimensions + self.trigrams, self.hidden)
        self.width = self.hidden + self.dimensions + self.trigrams
        return self

    def _start(self, text: str) -> str:
        return text[: self.max_length * self.constants["characters_per_token"]].encode(errors="replace").decode()

    def prepare(self, inputs: Texts) -> Tokens:
        def chunk(start: int) -> pa.Array:
            found = self.tokenizer.encode_batch_fast(
                list(map(self._start, inputs.items[start : start + _ROWS_AT_ONCE]))
            )
            return pa.array([encoding.ids or [0] for encoding in found], pa.list_(pa.int32()))

        chunks = list(map(chunk, range(0, len(inputs), _ROWS_AT_ONCE)))
        return Tokens(pa.chunked_array(chunks, pa.list_(pa.int32())), 0, self.max_length)

    def forward(self, batch: Batch) -> Encoding:
        mask = batch["attention_mask"][..., None].float()
        tokens = self.tokens(batch["input_ids"]) * mask
        length, total, padded = mask.sum(dim=1), tokens.sum(dim=1), F.pad(tokens, (0, 0, 1, 1))
        highest = (tokens + 1e4 * (mask - 1)).amax(dim=1)
        matches = self.filters(torch.cat([padded[:, :-2], tokens, padded[:, 2:]], dim=2))
        linear = torch.cat([total * length.rsqrt(), (matches * mask).amax(dim=1).relu()], dim=1)
        hidden = self.layer(torch.cat([linear, total / length, highest], dim=1)).relu()
        return Encoding(F.dropout(torch.cat([hidden, linear], dim=1), self.dropout, self.training))

    def recipe(self, rows: int) -> Recipe:
        epochs = int(np.clip(400_000 / rows, 4, 40))
        batch_size = int(np.clip(2 ** round(np.log2(rows / 150)), 16, 256))
        return Recipe(epochs, batch_size, 5e-3, 0.01, patience=epochs, clip=0.0, half_precision=False)

    def save(self, folder: Path) -> dict[str, Any]:
        (folder / "tokenizer.json").write_text(self.tokenizer.to_str(), encoding="utf-8")
        return {}

    def restore(self, state: dict[str, Any], folder: Path) -> Self:
        return self._built(Tokenizer.from_file(str(folder / "tokenizer.json")))

    def onnx_adapter(self, schema: Schema) -> "StaticAdapter":
        return StaticAdapter(self, schema)


@torch.no_grad()
def _token_vectors(source: Transformer, count: int) -> Tensor:
    """[tokens, width] the sentence vector of each token, between the model's own special tokens."""
    empty, found = source.tokenizer("")["input_ids"], []
    for tokens in torch.arange(count).split(_ROWS_AT_ONCE // 4):
        ids = torch.tensor([*empty[:-1], 0, *empty[-1:]]).repeat(len(tokens), 1)
        ids[:, len(empty[:-1])] = tokens
        found.append(source.eval()({"input_ids": ids, "attention_mask": torch.ones_like(ids)}).pooled)
    return torch.cat(found)


class StaticAdapter(OnnxAdapter):
    encoder: Static

    def free_axes(self, name: str) -> dict[int, str]:
        return {0: "batch", 1: "length"}

    def metadata(self) -> dict[str, Any]:
        return {"max_length": self.encoder.max_length}

    def feeds(self) -> list[dict[str, Any]]:
        characters = self.encoder.max_length * self.encoder.constants["characters_per_token"]
        return [{"kind": "tokens", "tokenizer": self.encoder.tokenizer.to_str(), "characters": characters}]

    def probes(self) -> Texts:
        return self.random_texts(sorted(self.encoder.tokenizer.get_vocab()))
