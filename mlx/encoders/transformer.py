"""Any Hugging Face text encoder."""

import logging
from pathlib import Path
from typing import Any, Literal, Self

import numpy as np
import torch
from torch import Tensor, nn

from mlx.compat import renamed_arguments
from mlx.datasets import Schema, Texts
from mlx.encoders.base import Batch, Encoder, Encoding, Prepared, Recipe, light_recipe
from mlx.encoders.matrices import dropout
from mlx.encoders.onnx_adapters import TokenAdapter
from mlx.errors import MlxError, first_line, require

log = logging.getLogger(__name__)

_DEFAULT_LENGTH = 256
_PAD_TO_MULTIPLE = 4  # Kernels are tuned for each shape that they meet, so shapes should be few.


class Tokens(Prepared):
    """A batch is `{"input_ids", "attention_mask"}`, padded only to its own longest row."""

    lengths: np.ndarray

    def __init__(self, rows: list[np.ndarray], pad_id: int, max_length: int) -> None:
        self.rows, self.pad_id, self.max_length = rows, pad_id, max_length
        self.lengths = np.array([len(row) for row in rows], int)

    def __len__(self) -> int:
        return len(self.rows)

    @renamed_arguments(noise="augmentation_seed")
    def batch(self, rows: np.ndarray, augmentation_seed: tuple[int, ...] | None = None) -> Batch:
        lengths = self.lengths[rows]
        padded = min(-(-lengths.max() // _PAD_TO_MULTIPLE) * _PAD_TO_MULTIPLE, self.max_length)
        mask = np.arange(padded) < lengths[:, None]
        ids = np.full(mask.shape, self.pad_id, np.int64)
        ids[mask] = np.concatenate([self.rows[row] for row in rows])
        return {"input_ids": torch.from_numpy(ids), "attention_mask": torch.from_numpy(mask).long()}


class _QuickDropout(nn.Dropout):
    """On a CPU, torch's own dropout takes an eighth of a small transformer's step."""

    def forward(self, values: Tensor) -> Tensor:
        return dropout(values, self.p * self.training) if values.is_cpu else super().forward(values)


class Transformer(Encoder):
    """A pretrained transformer with its own tokenizer. Of an encoder-decoder model, only the encoder is used.

    Args:
        name: A name on huggingface.co, or a folder written by `save_pretrained`.
        max_length: Tokens kept of a text; by default 256, or the model's limit if that is less.
        train_embeddings: Also fine-tune the token embeddings, which are half of a small model's weights.
    """

    kind = "text"
    constants = {"characters_per_token": 100}  # Only so much of a text is tokenised; a tokenizer would take all of it.
    told_of_cuts = False

    def __init__(
        self,
        name: str = "sentence-transformers/all-MiniLM-L6-v2",
        frozen: bool = False,
        max_length: int | None = None,
        pooling: Literal["mean", "first"] = "mean",
        train_embeddings: bool = False,
    ) -> None:
        super().__init__()
        require(max_length is None or max_length > 2, "encoder.max_length must be at least 3")
        self.name, self.frozen, self.max_length = name, frozen, max_length
        self.pooling, self.train_embeddings = pooling, train_embeddings

    def fit(self, inputs: Texts) -> Self:
        name = str(Path(self.name).expanduser()) if self.name.startswith("~") else self.name
        try:
            self._load(name, pretrained=True)
        except (OSError, ValueError) as error:
            raise MlxError(f"encoder.name={self.name}: cannot be loaded: {first_line(error)}") from error
        # A folder without tokenizer files yields a tokenizer of special tokens alone.
        has_words = len(self.tokenizer) > len(self.tokenizer.all_special_ids)
        require(has_words, f"encoder.name={self.name}: has no tokenizer files; save the tokenizer into that folder")
        positions = getattr(self.backbone.config, "max_position_embeddings", None) or 10**9
        limit = min(self.tokenizer.model_max_length, positions)
        require(
            (self.max_length or 0) <= limit, f"encoder.max_length is past the {limit} tokens that {self.name} takes"
        )
        self.length = self.max_length or min(limit, _DEFAULT_LENGTH)
        return self

    def _load(self, source: str, pretrained: bool) -> None:
        import transformers

        transformers.logging.set_verbosity_error()
        transformers.logging.disable_progress_bar()
        safely = {"trust_remote_code": False}
        config = transformers.AutoConfig.from_pretrained(source, **safely)
        has_encoder_class = type(config) in transformers.MODEL_FOR_TEXT_ENCODING_MAPPING
        auto = transformers.AutoModelForTextEncoding if has_encoder_class else transformers.AutoModel
        self.config = config.to_json_string()
        if pretrained:
            model = auto.from_pretrained(source, dtype=torch.float32, **safely)
        else:
            model = auto.from_config(config, dtype=torch.float32, **safely)
        self.backbone = model.get_encoder() if hasattr(model, "decoder") else model
        if getattr(self.backbone, "pooler", None) is not None:
            self.backbone.pooler.requires_grad_(False)  # Its output is unused.
        for name, module in list(self.backbone.named_modules()):
            if type(module) is nn.Dropout:
                self.backbone.set_submodule(name, _QuickDropout(module.p).train(module.training))
        self.backbone.get_input_embeddings().requires_grad_(self.train_embeddings)
        self.tokenizer = transformers.AutoTokenizer.from_pretrained(source, **safely)
        self.width = config.hidden_size

    def prepare(self, inputs: Texts) -> Tokens:
        rows, pad_id = [], self.tokenizer.pad_token_id or 0
        characters = self.length * self.constants["characters_per_token"]
        kept = slice(-characters, None) if self.tokenizer.truncation_side == "left" else slice(characters)
        for start in range(0, len(inputs), 4096):
            # JSON can carry half of a surrogate pair, which the tokenizer rejects.
            texts = [text[kept].encode(errors="replace").decode() for text in inputs.items[start : start + 4096]]
            ids = self.tokenizer(texts, truncation=True, max_length=self.length, return_attention_mask=False)
            rows += [np.array(row or [pad_id], np.int32) for row in ids["input_ids"]]
        tokens = Tokens(rows, pad_id, self.length)
        if not self.told_of_cuts and (cut := int((tokens.lengths == self.length).sum())):
            self.told_of_cuts = True
            log.info(f"{cut:,} of {len(rows):,} texts reach encoder.max_length={self.length} tokens and are cut there")
        return tokens

    def forward(self, batch: Batch) -> Encoding:
        tokens, mask = self.backbone(**batch).last_hidden_state, batch["attention_mask"].bool()
        if self.pooling == "first":
            return Encoding(tokens[:, 0], tokens, mask)
        return Encoding((tokens.float() * mask[..., None]).sum(1) / mask.sum(1, keepdim=True), tokens, mask)

    @property
    def trains_quickly(self) -> bool:
        return self.frozen

    def recipe(self, rows: int) -> Recipe:
        if self.frozen:
            return light_recipe(rows, lr=5e-3)
        # Wider models need smaller steps: 1.5e-4 at width 384, 5e-5 at 768, 3e-5 at 1024.
        ratio = 0.075 * min(1, 384 / self.width) ** 1.6
        epochs = int(np.clip(30_000 / rows, 3, 20))
        return Recipe(epochs, batch_size=32, lr=2e-3, weight_decay=0.01, patience=4, pretrained_lr_ratio=ratio)

    def idle_options(self) -> dict[str, str]:
        return {"train_embeddings": "the encoder is frozen"} if self.frozen else {}

    def onnx_adapter(self, schema: Schema) -> TokenAdapter:
        return TokenAdapter(self, schema)

    def save(self, folder: Path) -> dict[str, Any]:
        self.tokenizer.save_pretrained(folder)
        (folder / "config.json").write_text(self.config, encoding="utf-8")
        return {"length": self.length}

    def restore(self, state: dict[str, Any], folder: Path) -> Self:
        self._load(str(folder.resolve()), pretrained=False)
        self.length = state["length"]
        return self
