"""Any Hugging Face text encoder."""

import logging
from collections.abc import Mapping
from contextlib import nullcontext, suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any, Literal, Self

import numpy as np
import pyarrow as pa
import torch
from tokenizers import Tokenizer
from torch import nn

from mlx.base.distributed import distributed_map
from mlx.base.errors import require
from mlx.base.hub import model_source
from mlx.datasets import Schema, Texts
from mlx.datasets.modalities.base import Part
from mlx.datasets.modalities.text_parts import passage, words_at
from mlx.datasets.parsing.spill import Spill
from mlx.datasets.parsing.table import objects
from mlx.encoders import hugging_face
from mlx.encoders.base import Batch, Encoding, Prepared, Recipe, fine_tuning_batch, light_recipe
from mlx.encoders.frozen import EncodingCache
from mlx.encoders.instances import PLACES, Instances, encode_instances
from mlx.encoders.onnx_adapters import OnnxAdapter
from mlx.encoders.quick_cpu import QuickAttention, QuickDropout
from mlx.encoders.text.sentences import Embedding, SentenceConfig
from mlx.encoders.top_blocks import TopBlocksEncoder, TrainBlocks

log = logging.getLogger(__name__)

_DEFAULT_LENGTH, _WINDOW_LENGTH = 256, 128
LEAST_SHARE_OF_LONG_TEXTS, _MOST_FOUND_WINDOWS = 0.05, 32
_TEXTS_MEASURED = 200
_PAD_TO_MULTIPLE = 4  # Kernels are tuned for each shape that they meet, so shapes should be few.
_TEXTS_AT_ONCE = 4096


class Tokens(Prepared):
    """A batch is `{"input_ids", "attention_mask"}`, padded only to its own longest row.

    Args:
        rows: Each row's token ids, as an Arrow array of lists, which may be memory-mapped.
    """

    lengths: np.ndarray

    def __init__(self, rows: pa.ChunkedArray, pad_id: int, max_length: int) -> None:
        self.rows, self.pad_id, self.max_length = rows, pad_id, max_length
        self.lengths = np.concatenate([np.empty(0, int), *(np.diff(chunk.offsets) for chunk in rows.chunks)])

    def __len__(self) -> int:
        return len(self.rows)

    def batch(self, rows: np.ndarray, augmentation_seed: tuple[int, ...] | None = None) -> Batch:
        lengths = self.lengths[rows]
        padded = min(-(-lengths.max() // _PAD_TO_MULTIPLE) * _PAD_TO_MULTIPLE, self.max_length)
        mask = np.arange(padded) < lengths[:, None]
        ids = np.full(mask.shape, self.pad_id, np.int64)
        ids[mask] = pa.concat_arrays([self.rows[row].values for row in rows.tolist()]).to_numpy()
        return {"input_ids": torch.from_numpy(ids), "attention_mask": torch.from_numpy(mask).long()}


def _valid_unicode(text: str) -> str:
    """Replace any half of a surrogate pair, which JSON can hold and a tokenizer refuses."""
    return text.encode(errors="replace").decode()


def _square(mask: torch.Tensor) -> torch.Tensor:
    return mask.bool()[:, None, None].expand(-1, 1, mask.shape[1], -1)


class Transformer(TopBlocksEncoder):
    """A pretrained transformer with its own tokenizer. Of an encoder-decoder model, only the encoder is used.

    Args:
        name: A name on huggingface.co, or a folder written by `save_pretrained`.
        max_length: Tokens kept of a text; by default 256, or what the model states if that is less.
        pooling: "auto" follows a sentence-transformers model's own pooling and normalisation. Of other models it
            takes the "last" token of a decoder, and otherwise the "mean".
        train_embeddings: Also fine-tune the token embeddings, which are half of a small model's weights.
        prompt: Goes before every text; by default a sentence-transformers model's own for classification.
        lora, checkpointing: See `BackboneEncoder`.
        train_blocks: See `TopBlocksEncoder`.
        windows: Encode up to this many overlapping windows of a text, of 128 tokens unless `max_length` is given. Each
            window's vector is then one token of the encoding. Without either option it is 32 if a twentieth of the
            training texts would be cut, and otherwise 1.
    """

    kind = "text"
    constants: Mapping[str, Any] = {
        "characters_per_token": 100,  # Only so much of a text is tokenised; a tokenizer would take all of it.
        "normalised_length": 8.0,  # On vectors of length 1, a head would need many times the steps.
        "window_overlap": 0.125,
        "quick_cpu_steps": True,  # They draw other random numbers for dropout.
    }
    told_of_cuts = False
    stated_length: int | None = None  # The most tokens that a sentence-transformers model says it reads well.
    takes_square_mask = False
    windows = 1
    finds_windows = False
    usual_windows: float | None = None  # The mean number in a training text, if `fit` switched windows on.

    def __init__(
        self,
        name: str = "sentence-transformers/all-MiniLM-L6-v2",
        frozen: bool = False,
        max_length: int | None = None,
        pooling: Literal["auto", "mean", "first", "last", "max"] = "auto",
        train_embeddings: bool = False,
        prompt: str | None = None,
        lora: int = 0,
        checkpointing: bool = False,
        windows: int | None = None,
        train_blocks: TrainBlocks = None,
    ) -> None:
        super().__init__()
        require(max_length is None or max_length > 2, "encoder.max_length must be at least 3")
        require(windows is None or windows > 0, "encoder.windows must be at least 1")
        self.name, self.max_length, self.prompt, self.windows = name, max_length, prompt, windows or 1
        self.finds_windows = windows is None and max_length is None
        self.pooling, self.train_embeddings = pooling, train_embeddings
        self.set_training_options(frozen, lora, checkpointing)
        self.set_train_blocks(train_blocks, train_embeddings=train_embeddings)

    def fit(self, inputs: Texts) -> Self:
        with hugging_face.loading(self.name):
            self._load(model_source(self.name), pretrained=True)
            # A folder without tokenizer files yields a tokenizer of special tokens alone.
            has_words = len(self.tokenizer) > len(self.tokenizer.all_special_ids)
            require(has_words, "it has no tokenizer files; save the tokenizer into that folder")
            stated = SentenceConfig.of(self.name)
            self.embedding, self.stated_length = self._embedding(stated), stated.length
        self.length = self.usable_length()
        if self.finds_windows and self.tokenizer.is_fast and len(inputs):
            self._find_windows(inputs[np.unique(np.linspace(0, len(inputs) - 1, 2 * _TEXTS_MEASURED).astype(int))])
        self.takes_square_mask = self._takes_square_mask()
        self.split()
        return self

    @torch.no_grad()
    def _takes_square_mask(self) -> bool:
        """Whether it gives the same for a mask [batch, 1, length, length], which transformers takes without a look.

        To look at the usual mask, the host would wait for a GPU in every step.
        """
        ids, mask = (probe := self.probe_batch())["input_ids"], probe["attention_mask"]
        usual = self.backbone.eval()(input_ids=ids, attention_mask=mask).last_hidden_state
        with suppress(Exception):  # A model that does not expect it may fail in any way.
            found = self.backbone(input_ids=ids, attention_mask=_square(mask)).last_hidden_state
            has_window = bool(getattr(self.backbone.config, "sliding_window", None))  # A short probe would not show it.
            return not has_window and torch.allclose(found[mask > 0], usual[mask > 0], atol=1e-5)
        return False

    def _apply(self, *arguments: Any, **options: Any) -> Self:
        super()._apply(*arguments, **options)
        if any(weight.is_cuda for weight in self.parameters()):
            torch.backends.cuda.enable_cudnn_sdp(False)  # It takes a second to plan for each length of a batch.
        return self

    def _find_windows(self, sample: Texts) -> None:
        if (share := np.mean(self._tokens(sample).lengths == self.length)) < LEAST_SHARE_OF_LONG_TEXTS:
            return
        found = f"{share:.0%} of the texts are longer than {self.length} tokens"
        self.windows = _MOST_FOUND_WINDOWS
        self.length = self.usable_length()
        self.usual_windows = float(np.mean([len(self.spans(text)) for text in sample.items]))
        log.info(f"{found}, so each is read in up to {self.windows} windows of {self.length}; see encoder.windows")

    def usable_length(self) -> int:
        """Return the number of tokens to keep of a text."""
        limit = min(self.tokenizer.model_max_length, self._positions())
        fits = (self.max_length or 0) <= limit
        require(fits, f"encoder.max_length is past the {limit} tokens that {self.name} takes")
        return self.max_length or min(
            limit, self.stated_length or limit, _DEFAULT_LENGTH if self.windows == 1 else _WINDOW_LENGTH
        )

    def _load(self, source: str, pretrained: bool) -> None:
        import transformers

        config = transformers.AutoConfig.from_pretrained(source, trust_remote_code=False)
        require(hasattr(config, "vocab_size"), f"a {config.model_type} model does not take text alone")
        has_encoder_class = type(config) in transformers.MODEL_FOR_TEXT_ENCODING_MAPPING
        auto = transformers.AutoModelForTextEncoding if has_encoder_class else transformers.AutoModel
        self.config = config.to_json_string()
        self.backbone = hugging_face.encoder_of(auto, source if pretrained else None, config, ("pooler.", "mask_emb"))
        if getattr(self.backbone.config, "use_cache", False):
            self.backbone.config.use_cache = False  # It serves only to generate text.
        if getattr(self.backbone, "pooler", None) is not None:
            self.backbone.pooler.requires_grad_(False)  # Its output is unused.
        for name, module in list(self.backbone.named_modules()):
            if type(module) is nn.Dropout:
                self.backbone.set_submodule(name, QuickDropout(module.p).train(module.training))
        self.backbone.get_input_embeddings().requires_grad_(self.train_embeddings)
        self.tokenizer = transformers.AutoTokenizer.from_pretrained(source, trust_remote_code=False)
        self.width = config.hidden_size

    def _positions(self) -> int:
        """Return the model's token limit. XLNet states -1 for none, and RoBERTa counts from past the padding id."""
        positions = getattr(getattr(self.backbone, "config", None), "max_position_embeddings", None) or -1
        table = getattr(getattr(self.backbone, "embeddings", None), "position_embeddings", None)
        padding = getattr(table, "padding_idx", None)
        return 10**9 if positions < 0 else positions - (0 if padding is None else padding + 1)

    def _embedding(self, stated: SentenceConfig) -> Embedding:
        is_decoder = self._is_decoder()
        advice = "its first token sees nothing of the text; say encoder.pooling=last"
        require(not (is_decoder and self.pooling == "first"), f"it is a decoder, so {advice}")
        prompt = stated.prompt if self.prompt is None else self.prompt
        if prompt and self.prompt is None:
            log.info(f"{self.name}: every text gets its prompt {prompt!r}; encoder.prompt= sets another")
        ids = self.tokenizer(prompt)["input_ids"] if prompt and not stated.pools_prompt else []
        unpooled = len(ids) - (ids[-1:] != [] and ids[-1] in self.tokenizer.all_special_ids)
        if self.pooling != "auto":
            return Embedding(self.pooling, None, prompt, unpooled, stated.lowers_case)
        length = self.constants["normalised_length"] if stated.normalises else None
        return Embedding(
            stated.usable_pooling() or ("last" if is_decoder else "mean"), length, prompt, unpooled, stated.lowers_case
        )

    @torch.no_grad()
    def _is_decoder(self) -> bool:
        """Whether it is a causal decoder. No config says so reliably, so test if later tokens affect the first."""
        words = [token for token in range(len(self.tokenizer))[:2000] if token not in self.tokenizer.all_special_ids]
        ids = torch.tensor([[words[0]] * 8, [words[0]] + [words[-1]] * 7])
        first = self.backbone.eval()(input_ids=ids, attention_mask=torch.ones_like(ids)).last_hidden_state[:, 0]
        return torch.allclose(first[0], first[1], rtol=1e-6, atol=1e-6)

    @property
    def output_scale(self) -> float:  # type: ignore[override]
        return self.embedding.length or 1.0

    def start_training(self) -> None:
        super().start_training()
        self.backbone.get_input_embeddings().requires_grad_(self.train_embeddings)

    def spans(self, text: str) -> list[tuple[int, int]]:
        """Return the start and end, in characters, of each window of a text that is encoded."""
        require(self.tokenizer.is_fast, f"encoder.windows needs a fast tokenizer, which {self.name} lacks")
        room = max(1, self.length - len(self.tokenizer(self.embedding.prompt)["input_ids"]))
        start = text[: self.windows * self.length * self.constants["characters_per_token"]]
        found = self.tokenizer(
            _valid_unicode(start), add_special_tokens=False, return_offsets_mapping=True, verbose=False
        )
        offsets, stride = found["offset_mapping"], max(1, round(room * (1 - self.constants["window_overlap"])))
        firsts = range(0, max(len(offsets) - room + stride, 1), stride)[: self.windows]
        return [(offsets[first][0], offsets[first : first + room][-1][1]) for first in firsts] if offsets else [(0, 0)]

    def prepare(self, inputs: Texts) -> Prepared:
        if self.windows == 1:
            tokens = self._tokens(inputs)
            self._log_truncation(inputs, np.flatnonzero(tokens.lengths == self.length))
            return tokens
        spans = list(distributed_map(lambda row: self.spans(inputs.items[row]), range(len(inputs))))
        passages = (text[start:end] for text, found in zip(inputs.items, spans, strict=True) for start, end in found)
        sizes = np.array(list(map(len, spans)), int)
        self._log_truncation(inputs, np.flatnonzero(sizes == self.windows))
        return Instances(self._tokens(Texts(objects(passages))), sizes)

    def _log_truncation(self, inputs: Texts, full: np.ndarray) -> None:
        """Log once how much text is cut off, judging by a sample of the `full` rows, which reach the limit."""
        if self.told_of_cuts or not len(full) or not self.tokenizer.is_fast:
            return
        sample = [inputs.items[row].rstrip() for row in full[:: -(-len(full) // _TEXTS_MEASURED)]]
        lost = np.array([len(text) - self.spans(text)[-1][1] for text in sample])
        if lost.any():
            self.told_of_cuts = True
            share = lost.mean() * len(full) / sum(map(len, inputs.items))
            limit, advice = f"encoder.max_length={self.length} tokens", "encoder.windows=N reads on"
            if self.windows > 1:
                limit, advice = f"encoder.windows={self.windows}", "more windows read on"
            cut = f"{len(full):,} of {len(inputs):,} texts reach {limit} and are cut there"
            log.info(f"{cut}, which loses {share:.0%} of all the text; {advice}")

    def _tokens(self, inputs: Texts) -> Tokens:
        pad_id, spill = self.tokenizer.pad_token_id or 0, Spill()
        characters = self.length * self.constants["characters_per_token"]
        kept = slice(-characters, None) if self.tokenizer.truncation_side == "left" else slice(characters)

        def tokenised(start: int) -> pa.Array:
            texts = (self.embedding.prompt + text[kept] for text in inputs.items[start : start + _TEXTS_AT_ONCE])
            valid = [_valid_unicode(text.lower() if self.embedding.lowers_case else text) for text in texts]
            ids = self.tokenizer(valid, truncation=True, max_length=self.length, return_attention_mask=False)
            return pa.array([row or [pad_id] for row in ids["input_ids"]], pa.list_(pa.int32()))

        chunks = map(spill.kept, distributed_map(tokenised, range(0, len(inputs), _TEXTS_AT_ONCE)))
        return Tokens(pa.chunked_array(list(chunks), pa.list_(pa.int32())), pad_id, self.length)

    def prepare_for_training(self, inputs: Texts, cache: EncodingCache) -> Prepared:
        if not self.cut:
            return super().prepare_for_training(inputs, cache)
        if isinstance(prepared := self.prepare(inputs), Instances):
            return Instances(self.with_fronts(prepared.each, inputs, cache), prepared.lengths)
        return self.with_fronts(prepared, inputs, cache)

    def unfreeze(self) -> None:
        if self.cut:
            super().unfreeze()
            self.backbone.get_input_embeddings().requires_grad_(self.train_embeddings)

    def usual_blocks(self, count: int) -> int:
        return max(1, count // 2)

    def probe_batch(self) -> Batch:
        words = [token for token in range(len(self.tokenizer))[:2000] if token not in self.tokenizer.all_special_ids]
        ids = torch.from_numpy(np.random.default_rng(0).choice(words, (2, min(self.length, 8))))
        mask = torch.arange(ids.shape[1]) < torch.tensor([[ids.shape[1]], [2]])
        return {"input_ids": ids.where(mask, self.tokenizer.pad_token_id or 0), "attention_mask": mask.long()}

    def run_frozen(self, batch: Batch) -> Batch:
        return batch if PLACES in batch else super().run_frozen(batch)  # Windows go through a few at a time.

    def forward(self, batch: Batch) -> Encoding:
        if PLACES in batch:
            return encode_instances(lambda windows: self.forward(windows).pooled, batch, self.scoring_rows)
        if self._takes_quick_steps(batch):  # On a CPU, padding costs more than a new shape does.
            longest = int(batch["attention_mask"].sum(dim=1).max())
            batch = {name: tensor[:, :longest] for name, tensor in batch.items()}
        return super().forward(batch)

    def _takes_quick_steps(self, batch: Batch) -> bool:
        return self.training and batch["input_ids"].is_cpu and self.constants["quick_cpu_steps"]

    @property
    def has_instances(self) -> bool:
        return self.windows > 1

    def description_vectors(self, texts: Texts, cache: EncodingCache) -> np.ndarray:
        return np.array(cache.encodings(self, texts).pooled)

    def token_parts(self, inputs: Texts, count: int) -> list[Part | None] | None:
        text, prompt = inputs.items[0], self.embedding.prompt
        if not self.tokenizer.is_fast:
            return None
        if self.windows > 1:
            return [passage(text, *span) for span in self.spans(text)]
        start = _valid_unicode(prompt + text[: self.length * self.constants["characters_per_token"]])
        found = self.tokenizer(start, truncation=True, max_length=self.length, return_offsets_mapping=True)
        return words_at(text, [end - len(prompt) - 1 for _, end in found["offset_mapping"]])

    def encode(self, batch: Batch) -> Encoding:
        ids, mask = batch["input_ids"], batch["attention_mask"]
        # With checkpointing, the layers would run again outside `QuickAttention`.
        with QuickAttention() if self._takes_quick_steps(batch) and not self.checkpointing else nullcontext():
            given = _square(mask) if self.takes_square_mask and self.training and not ids.is_cpu else mask
            tokens, mask = self.backbone(input_ids=ids, attention_mask=given).last_hidden_state, mask.bool()
        return Encoding(self.embedding.pooled(tokens, mask), tokens, mask)

    def recipe(self, rows: int) -> Recipe:
        if self.frozen:
            return light_recipe(rows, lr=5e-3)
        # Wider models need smaller steps: 1.5e-4 at width 384, 5e-5 at 768, 3e-5 at 1024.
        ratio = 0.25 if self.lora else 0.075 * min(1, 384 / self.width) ** 1.6
        windows = self.usual_windows or self.windows
        epochs = int(np.clip(30_000 / rows / windows, 3, 20))
        if self.cut:
            epochs, ratio = int(np.clip(round(30_000 / rows / windows), 1, 8)), 8 / 3 * ratio
        batch: dict[str, Any] = fine_tuning_batch(rows) if windows < 2 else {"batch_size": 8}
        return Recipe(epochs, **batch, lr=2e-3, weight_decay=0.01, patience=4, pretrained_lr_ratio=ratio)

    def idle_options(self) -> dict[str, str]:
        return super().idle_options() | ({"train_embeddings": "the encoder is frozen"} if self.frozen else {})

    def onnx_adapter(self, schema: Schema) -> "TokenAdapter":
        return TokenAdapter(self, schema)

    def save(self, folder: Path) -> dict[str, Any]:
        self.tokenizer.save_pretrained(folder)
        (folder / "config.json").write_text(self.config, encoding="utf-8")
        windows = {"windows": self.windows, "usual_windows": self.usual_windows}
        return {"length": self.length, "embedding": asdict(self.embedding), **windows, **self.saved_cut()}

    def restore(self, state: dict[str, Any], folder: Path) -> Self:
        with hugging_face.loading(self.name):
            self._load(str(folder.resolve()), pretrained=False)
        self.length, self.embedding = state["length"], Embedding(**state.get("embedding", {"pooling": self.pooling}))
        self.windows, self.usual_windows = state.get("windows", self.windows), state.get("usual_windows")
        return self.restore_cut(state)


class TokenAdapter(OnnxAdapter):
    encoder: Transformer

    def free_axes(self, name: str) -> dict[int, str]:
        if name == PLACES:
            return {0: "batch", 1: "most_windows"}
        return {0: "batch" if self.encoder.windows == 1 else "windows", 1: "length"}

    def metadata(self) -> dict[str, Any]:
        windows = {"windows": self.encoder.windows, "window_overlap": self.encoder.constants["window_overlap"]}
        stated = {"max_length": self.encoder.length, "prompt": self.encoder.embedding.prompt}
        stated |= {"lower_case": True} if self.encoder.embedding.lowers_case else {}
        return stated | (windows if self.encoder.windows > 1 else {})

    def feeds(self) -> list[dict[str, Any]]:
        encoder = self.encoder
        require(encoder.windows == 1, "it reads long texts in windows")
        require(encoder.tokenizer.is_fast and encoder.tokenizer.truncation_side == "right", "its tokenizer is unusual")
        tokenizer = Tokenizer.from_str(encoder.tokenizer.backend_tokenizer.to_str())
        tokenizer.no_padding()
        tokenizer.enable_truncation(encoder.length)
        characters = encoder.length * encoder.constants["characters_per_token"]
        return [{"kind": "tokens", "tokenizer": tokenizer.to_str(), "characters": characters, **self.metadata()}]

    def probes(self) -> Texts:
        return self.random_texts(sorted(self.encoder.tokenizer.get_vocab()))
