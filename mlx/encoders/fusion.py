"""Several inputs in one encoding."""

import copy
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from scipy import sparse
from torch import Tensor, nn
from torch.nn import functional as F

from mlx.base.components import Component
from mlx.base.errors import MlxError, require
from mlx.datasets import Combined, Inputs, Labels, Schema, Texts
from mlx.datasets.modalities import modality
from mlx.encoders import Batch, Encoder, Encoding, Prepared, Recipe
from mlx.encoders.base import KEPT_SHARE, Bundle, PassThrough, is_encoded, merge_prefixed, under_prefix, with_prefix
from mlx.encoders.frozen import EncodingCache
from mlx.encoders.onnx_adapters import PROBES, OnnxAdapter, prefixed_feeds
from mlx.encoders.tfidf import Tfidf, share_length

_PRESENT, _COMPUTED = "present", "computed_rows"


class _Input(Prepared):
    """One input of several. Its batch gains `present`, [batch] bool.

    Args:
        skips_missing: In training, leave the rows that lack the input out of the batch, and list the others in
            `computed_rows`. That saves their time, and keeps blank images out of batch normalisation.
        source_rows: The row to serve in each row's place, for shuffling this input against the others.
    """

    def __init__(
        self, prepared: Prepared, present: np.ndarray, skips_missing: bool, source_rows: np.ndarray | None = None
    ) -> None:
        self.prepared, self.present, self.skips_missing = prepared, present, skips_missing
        self.source_rows, self.lengths, self.reads_files = source_rows, prepared.lengths, prepared.reads_files
        self.instances = prepared.instances

    def __len__(self) -> int:
        return len(self.prepared)

    def matrices(self) -> dict[str, Any]:
        return self.prepared.matrices()

    def vectors(self) -> dict[str, Any]:
        return self.matrices() or {key: rows * self.present[:, None] for key, rows in self.prepared.vectors().items()}

    def skipped_rows(self) -> np.ndarray:
        return self.prepared.skipped_rows()

    def batch(self, rows: np.ndarray, augmentation_seed: tuple[int, ...] | None = None) -> Batch:
        rows = rows if self.source_rows is None else self.source_rows[rows]
        present, served, extra = self.present[rows], rows, {}
        if self.skips_missing and augmentation_seed is not None and not present.all():
            # Batch normalisation needs two rows, which may have to be blank ones.
            computed = np.argsort(~present, kind="stable")[: max(present.sum(), 2)]
            served, extra[_COMPUTED] = rows[computed], torch.from_numpy(computed)
        batch = self.prepared.batch(served, augmentation_seed)
        require(
            KEPT_SHARE not in batch, "mixup and cutmix blend whole rows, so they cannot be used with several inputs"
        )
        if self.prepared.skipped is not None:
            present &= ~self.prepared.skipped[rows]
        return batch | extra | {_PRESENT: torch.from_numpy(present)}


class FusedInputs(Bundle):
    """The prepared inputs of a `Fusion`, under the prefixes "0.", "1." and so on."""

    def shuffled(self, prefix: str, source_rows: np.ndarray) -> "FusedInputs":
        """Return these inputs with one of them taken, for each row, from the row that `source_rows` names."""
        part = copy.copy(self.parts[prefix])
        vars(part)["source_rows"] = source_rows
        return FusedInputs(self.parts | {prefix: part})


class Fusion(Encoder):
    """Encodes each input with an encoder of its own, and concatenates the results and a hidden layer over them all.

    A row that lacks an input gets zeros in its place. Tokens keep to their input's share of the width, so a head that
    attends over them can tell the inputs apart.

    Args:
        drop_inputs: How often training hides an input of a row, as in ModDrop (Neverova et al., TPAMI 2016). The
            head then learns from every input, and copes with a missing one even if training never lacked it.
        joint_units: The units of that layer. Without it a linear head can only add up what each input says alone.
        joint_dropout: On those units.

    Attributes:
        choices: The encoder for each kind of input. A kind without one gets its default.
        learning_rates: The rate that the user gave for the encoders of a kind.
    """

    kind = "combined"
    parts: Any

    def __init__(self, drop_inputs: float = 0.1, joint_units: int = 256, joint_dropout: float = 0.3) -> None:
        super().__init__()
        require(0 <= drop_inputs < 1, "encoder.drop_inputs must lie in [0, 1)")
        require(
            joint_units >= 0 and 0 <= joint_dropout < 1,
            "encoder.joint_units must be 0 or more, and encoder.joint_dropout in [0, 1)",
        )
        self.drop_inputs, self.joint_units, self.joint_dropout = drop_inputs, joint_units, joint_dropout
        self.choices: dict[str, Component] = {}
        self.learning_rates: dict[str, float] = {}

    def _new_part(self, kind: str) -> Encoder:
        return (self.choices.get(kind) or Component.of("encoder", modality(kind).default_encoder(()))).build()

    def _new_joint_layer(self) -> nn.Module:
        if not self.joint_units:
            return nn.Identity()
        return nn.Sequential(nn.Linear(sum(self.widths), self.joint_units), nn.ReLU(), nn.Dropout(self.joint_dropout))

    def _assemble(self, parts: dict[str, Encoder]) -> Self:
        self.names, self.parts = list(parts), nn.ModuleList(parts.values())
        self.widths = [part.width for part in self.parts]
        self.joint, self.width = self._new_joint_layer(), sum(self.widths) + self.joint_units
        self.scoring_rows = min(part.scoring_rows for part in self.parts)  # type: ignore[misc]
        self.skip_path_cost = max((part.skip_path_cost for part in self.parts if part.skip_path_cost), default=None)
        return self

    def fit(self, inputs: Combined) -> Self:
        parts = {}
        for name, column in inputs.parts.items():
            require(column.present.any(), f"no training row has the input {name!r}; leave it out")
            try:
                with self._new_part(column.kind).with_origins(
                    self.origins[rows := np.flatnonzero(column.present)]
                ) as part:
                    parts[name] = part.fit(column[rows])
            except MlxError as error:
                raise MlxError(f"{name}: {str(error).replace('encoder.', f'{column.encoder_setting}.')}") from error
        if columns := [part for part in parts.values() if isinstance(part, Tfidf) and part.unit_length]:
            share_length(columns)
        return self._assemble(parts)

    def _paired(self, inputs: Combined) -> list[tuple[Encoder, Inputs]]:
        """Return each part with its input. Inputs that it was not fitted on are left out."""
        return [(part, inputs.parts[name]) for name, part in self.input_encoders().items()]

    def _fused(self, inputs: Combined, prepare: Callable[[Encoder, Inputs], Prepared]) -> FusedInputs:
        parts: dict[str, Prepared] = {}
        for index, (part, column) in enumerate(self._paired(inputs)):
            parts[f"{index}."] = _Input(prepare(part, column), column.present, skips_missing=not part.trains_quickly)
        return FusedInputs(parts)

    def prepare(self, inputs: Combined) -> FusedInputs:
        return self._fused(inputs, lambda part, column: part.prepare(column))

    def prepare_for_training(self, inputs: Combined, cache: EncodingCache) -> FusedInputs:
        return self._fused(inputs, lambda part, column: part.prepare_for_training(column, cache))

    def forward(self, batch: Batch) -> Encoding:
        encodings = [self._encode(part, under_prefix(batch, f"{index}.")) for index, part in enumerate(self.parts)]
        pooled = torch.cat([encoding.pooled for encoding in encodings], dim=1)
        if self.joint_units:
            pooled = torch.cat([pooled, self.joint(pooled).float()], dim=1)
        if all(encoding.tokens is None for encoding in encodings):
            return Encoding(pooled)
        # The whole row is the first token, which gives attention something to read when every input is missing.
        tokens, masks = [pooled[:, None]], [torch.ones_like(pooled[:, :1], dtype=torch.bool)]
        for index, encoding in enumerate(encodings):
            if encoding.tokens is not None and encoding.mask is not None:
                before = sum(self.widths[:index])
                tokens.append(F.pad(encoding.tokens, (before, self.width - before - self.widths[index])))
                masks.append(encoding.mask)
        return Encoding(pooled, torch.cat(tokens, dim=1), torch.cat(masks, dim=1))

    def _encode(self, part: nn.Module, batch: Batch) -> Encoding:
        """Return one input's encoding for every row of the batch, with zeros where it is missing or dropped."""
        present, computed = batch.pop(_PRESENT), batch.pop(_COMPUTED, None)
        encoding = (Encoding(**batch) if is_encoded(batch) else part(batch)).float()

        def spread(values: Tensor) -> Tensor:
            return values.new_zeros(len(present), *values.shape[1:]).index_put((computed,), values)

        if computed is not None:
            encoding = Encoding._make(None if field is None else spread(field) for field in encoding)
        pooled, tokens, mask = encoding
        if self.training and self.drop_inputs:
            present = present & (torch.rand(len(present), device=present.device) >= self.drop_inputs)
        return Encoding(pooled * present[:, None], tokens, None if mask is None else mask & present[:, None])

    def run_frozen(self, batch: Batch) -> Batch:
        batch = dict(batch)
        for index, part in enumerate(self.parts):
            inputs = under_prefix(batch, prefix := f"{index}.")
            if getattr(part, "frozen", False) and not is_encoded(inputs):
                del inputs[_PRESENT]
                for name in inputs:
                    del batch[prefix + name]
                batch |= with_prefix(part(inputs).as_batch(), prefix)
            elif getattr(part, "has_front", False) and not self.training:  # In training each fold has its own rows.
                batch |= with_prefix(part.run_frozen(inputs), prefix)
        return batch

    def _with_parts(self, parts: list[nn.Module], joint: nn.Module) -> Self:
        other = copy.copy(self)
        other._modules = {"parts": nn.ModuleList(parts), "joint": joint}
        return other

    def trainable(self) -> Self:
        parts = [part.trainable() if isinstance(part, Encoder) else part for part in self.parts]
        return self._with_parts(parts, self.joint)

    def for_another_fold(self) -> Self:
        """Return a copy without the frozen parts. It takes their output from the first fold's `run_frozen`."""
        parts = [PassThrough() if part.frozen else part.for_another_fold() for part in self.parts]
        return self._with_parts(parts, self._new_joint_layer())

    def with_own_top(self) -> Self:
        parts = [part if part.frozen else part.for_another_fold() for part in self.parts]
        return self._with_parts(parts, self._new_joint_layer())

    def joint_layers(self) -> list[nn.Module]:
        return [self.joint]

    def idle_options(self) -> dict[str, str]:
        return {} if self.joint_units else {"joint_dropout": "encoder.joint_units is 0"}

    def fixed_features(self, inputs: Combined, cache: EncodingCache) -> Any:
        blocks = [
            sparse.csr_array(part.fixed_features(column, cache)) * column.present[:, None]
            for part, column in self._paired(inputs)
        ]
        return sparse.hstack(blocks, "csr")

    def unseen_values(self, inputs: Combined) -> Iterator[tuple[int, str]]:
        for part, column in self._paired(inputs):
            yield from part.unseen_values(column)

    def text_vectors(self, texts: Texts, cache: EncodingCache) -> dict[str, Any]:
        return merge_prefixed({f"{index}.": part.text_vectors(texts, cache) for index, part in enumerate(self.parts)})

    def description_vectors(self, texts: Texts, cache: EncodingCache) -> np.ndarray | None:
        found = [part.description_vectors(texts, cache) for part in self.parts]
        blocks = [
            np.zeros((len(texts), width)) if vectors is None else vectors
            for vectors, width in zip([*found, None], [*self.widths, self.joint_units], strict=True)
        ]
        return None if all(vectors is None for vectors in found) else np.hstack(blocks, dtype=np.float32)

    def grow(self, inputs: Combined) -> None:
        for part, column in self._paired(inputs):
            with part.with_origins(self.origins):
                part.grow(column)

    def choose_augmentation(self, inputs: Combined, labels: Labels, device: torch.device) -> None:
        for part, column in self._paired(inputs):
            if part.augments_by_default and len(rows := np.flatnonzero(column.present)):
                part.choose_augmentation(column[rows], labels[rows], device)

    def input_prefixes(self) -> dict[str, str]:
        return {name: f"{index}." for index, name in enumerate(self.names)}

    @property
    def can_be_shared(self) -> bool:
        return all(part.can_be_shared for part in self._fitted_or_new_parts())

    @property
    def has_front(self) -> bool:
        return any(getattr(part, "has_front", False) for part in self.parts)

    def sparse_columns(self, inputs: Combined) -> int:
        return sum(self._new_part(part.kind).sparse_columns(part) for part in inputs.parts.values())

    def _fitted_or_new_parts(self) -> list[Encoder]:
        return getattr(self, "parts", None) or [choice.build() for choice in self.choices.values()]

    def linear_inputs(self) -> list[str]:
        return [f"{index}.{key}" for index, part in enumerate(self.parts) for key in part.linear_inputs()]

    def input_encoders(self) -> dict[str, Encoder]:
        return dict(zip(self.names, self.parts, strict=True))

    @property
    def trains_quickly(self) -> bool:
        return all(part.trains_quickly for part in self._fitted_or_new_parts())

    def recipe(self, rows: int) -> Recipe:
        """Return the schedule of the fine-tuned input that needs the most epochs, with each input's own rate."""
        parts = self.input_encoders()
        recipes = {name: part.recipe(rows) for name, part in parts.items()}
        slow = [recipes[name] for name, part in parts.items() if not part.trains_quickly]
        leader = max(slow or recipes.values(), key=lambda recipe: (recipe.epochs, recipe.patience))
        trained = {name: part.kind for name, part in parts.items() if not part.frozen}
        ratios = {name: recipes[name].lr * recipes[name].pretrained_lr_ratio / leader.lr for name in trained}
        rates = {name: self.learning_rates[kind] for name, kind in trained.items() if kind in self.learning_rates}
        return replace(leader, pretrained_lr_ratio=1.0, input_lr_ratios=ratios, input_lrs=rates)

    def save(self, folder: Path) -> dict[str, Any]:
        saved = []
        for index, (name, part) in enumerate(self.input_encoders().items()):
            (subfolder := folder / str(index)).mkdir()
            saved.append({"name": name, "kind": part.kind, "state": part.save(subfolder)})
        return {"inputs": saved}

    def restore(self, state: dict[str, Any], folder: Path) -> Self:
        parts = {}
        for index, saved in enumerate(state["inputs"]):
            parts[saved["name"]] = self._new_part(saved["kind"]).restore(saved["state"], folder / str(index))
        return self._assemble(parts)

    def onnx_adapter(self, schema: Schema) -> "FusionAdapter":
        return FusionAdapter(self, schema)


class FusionAdapter(OnnxAdapter):
    """Takes each input's own arrays as `NAME.ARRAY`, and `NAME.present`, [batch] bool."""

    encoder: Fusion

    def __init__(self, encoder: Fusion, schema: Schema) -> None:
        super().__init__(encoder, schema)
        pairs = encoder.input_encoders().items()
        self.parts: Any = nn.ModuleList(part.onnx_adapter(schema.parts[name]) for name, part in pairs)
        self.names = encoder.names

    def feed(self, inputs: Combined) -> dict[str, np.ndarray]:
        arrays: dict[str, np.ndarray] = {}
        for name, part in zip(self.names, self.parts, strict=True):
            column = inputs.parts[name]
            arrays |= with_prefix(part.feed(column) | {_PRESENT: column.present}, f"{name}.")
        return arrays

    def free_axes(self, name: str) -> dict[int, str]:
        owner, _, array = name.rpartition(".")
        index = self.names.index(owner)
        axes = {0: "batch"} if array == _PRESENT else self.parts[index].free_axes(array)
        return {axis: f"{size}_{index}" if size != "batch" else size for axis, size in axes.items()}

    def forward(self, batch: Batch) -> Batch:
        fused: Batch = {}
        for index, (name, part) in enumerate(zip(self.names, self.parts, strict=True)):
            arrays = {key.rpartition(".")[2]: value for key, value in batch.items() if key.rpartition(".")[0] == name}
            present = arrays.pop(_PRESENT)
            fused |= with_prefix(part(arrays) | {_PRESENT: present}, f"{index}.")
        return fused

    def metadata(self) -> dict[str, Any]:
        triples = zip(self.names, self.encoder.parts, self.parts, strict=True)
        return {"inputs": {name: {"kind": encoder.kind, **part.metadata()} for name, encoder, part in triples}}

    def feeds(self) -> list[dict[str, Any]]:
        pairs = zip(self.names, self.parts, strict=True)
        return [feed for name, part in pairs for feed in prefixed_feeds(part, f"{name}.", column=name)]

    def probes(self) -> Combined:
        probes = {name: part.probes() for name, part in zip(self.names, self.parts, strict=True)}
        return Combined({name: rows[np.arange(PROBES + 1) % len(rows)] for name, rows in probes.items()})
