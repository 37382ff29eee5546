"""Any encoder, applied to each instance of a bag."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any, Self

import numpy as np
from scipy import sparse

from mlx.base.errors import require
from mlx.datasets import Bags, Schema, Texts
from mlx.datasets.modalities.base import Part
from mlx.encoders.base import Batch, Encoder, Encoding, Prepared, Recipe
from mlx.encoders.frozen import EncodingCache
from mlx.encoders.instances import PLACES, Instances, encode_instances, places
from mlx.encoders.onnx_adapters import OnnxAdapter

_BATCHES_HELD_IN_TRAINING = 8


class BagEncoder(Encoder):
    """The instances' vectors are a bag's tokens, and their mean is its pooled vector. `data.bag` puts it in place."""

    kind = "bag"
    has_instances = True

    def __init__(self, each: Encoder) -> None:
        super().__init__()
        require(getattr(each, "windows", 1) == 1, "encoder.windows cannot be used with bags, whose texts are instances")
        vars(each)["finds_windows"] = False
        self.each, self.frozen, self.mean_size = each, each.frozen, 1.0

    def _built(self) -> Self:
        """Take over the attributes that `each` has once it is fitted or restored."""
        for name in ("width", "skip_path_cost", "output_scale", "scoring_rows"):
            setattr(self, name, getattr(self.each, name))
        return self

    def fit(self, inputs: Bags) -> Self:
        with self.each.with_origins(self.origins.of_instances(inputs.sizes)):
            self.each.fit(inputs.instances)
        self.mean_size = float(inputs.sizes.mean())
        return self._built()

    def prepare(self, inputs: Bags) -> Instances:
        return Instances(self.each.prepare(inputs.instances), inputs.sizes)

    def prepare_for_training(self, inputs: Bags, cache: EncodingCache) -> Prepared:
        if self.frozen:
            return cache.encodings(self, inputs)
        return Instances(self.each.prepare_for_training(inputs.instances, cache), inputs.sizes)

    def forward(self, batch: Batch) -> Encoding:
        # Batch normalisation and augmentation work best on all of a training batch, as far as memory allows.
        at_once = self.scoring_rows * (_BATCHES_HELD_IN_TRAINING if self.training else 1)
        is_whole = "offsets" in batch or (self.training and self.trains_quickly)
        return encode_instances(lambda instances: self.each(instances).pooled, batch, None if is_whole else at_once)

    def save(self, folder: Path) -> dict[str, Any]:
        return {"mean_size": self.mean_size, "each": self.each.save(folder)}

    def restore(self, state: dict[str, Any], folder: Path) -> Self:
        self.each.restore(state["each"], folder)
        self.mean_size = state["mean_size"]
        return self._built()

    @property
    def unwrapped(self) -> Encoder:
        return self.each

    @property
    def trains_quickly(self) -> bool:
        return self.each.trains_quickly

    def sparse_columns(self, inputs: Bags) -> int:
        return self.each.sparse_columns(inputs.instances)

    @property
    def can_be_shared(self) -> bool:
        return self.each.can_be_shared

    @property
    def has_front(self) -> bool:
        return self.each.has_front

    def recipe(self, rows: int) -> Recipe:
        """Return the instances' recipe, with fewer rows in a batch, so that it holds the usual number of instances."""
        if self.trains_quickly:
            return self.each.recipe(rows)
        recipe = self.each.recipe(round(rows * self.mean_size))
        return replace(recipe, batch_size=max(4, round(recipe.batch_size / self.mean_size)), most_batch_size=None)

    def for_another_fold(self) -> Self:
        other = type(self)(self.each.for_another_fold())
        other.mean_size = self.mean_size
        return other._built()

    def unseen_values(self, inputs: Bags) -> Iterator[tuple[int, str]]:
        row_of_instance = np.repeat(np.arange(len(inputs)), inputs.sizes)
        return ((int(row_of_instance[index]), message) for index, message in self.each.unseen_values(inputs.instances))

    def idle_options(self) -> dict[str, str]:
        return self.each.idle_options()

    def fixed_features(self, inputs: Bags, cache: EncodingCache) -> Any:
        matrices = self.prepare(inputs).matrices()
        return sparse.csr_array(matrices[""]) if matrices else super().fixed_features(inputs, cache)

    def text_vectors(self, texts: Texts, cache: EncodingCache) -> dict[str, Any]:
        return self.each.text_vectors(texts, cache)

    def description_vectors(self, texts: Texts, cache: EncodingCache) -> np.ndarray | None:
        return self.each.description_vectors(texts, cache)

    def grow(self, inputs: Bags) -> None:
        with self.each.with_origins(self.origins.of_instances(inputs.sizes)):
            self.each.grow(inputs.instances)

    def linear_inputs(self) -> list[str]:
        return self.each.linear_inputs()

    def token_parts(self, inputs: Bags, count: int) -> list[Part | None]:
        return [*inputs.parts(0)]

    def onnx_adapter(self, schema: Schema) -> "BagAdapter":
        return BagAdapter(self, schema)


class BagAdapter(OnnxAdapter):
    """Takes the arrays of all the instances, and `places`."""

    encoder: BagEncoder

    def __init__(self, encoder: BagEncoder, schema: Schema) -> None:
        super().__init__(encoder, schema)
        assert schema.instances
        self.each = encoder.each.onnx_adapter(schema.instances)

    def feed(self, inputs: Bags) -> dict[str, np.ndarray]:
        return self.each.feed(inputs.instances) | {PLACES: places(inputs.sizes)}

    def free_axes(self, name: str) -> dict[int, str]:
        return {0: "batch", 1: "most_instances"} if name == PLACES else self.each.free_axes(name) | {0: "instances"}

    def forward(self, batch: Batch) -> Batch:
        return self.each({name: tensor for name, tensor in batch.items() if name != PLACES}) | {PLACES: batch[PLACES]}

    def metadata(self) -> dict[str, Any]:
        return self.each.metadata() | {"instances": self.encoder.each.kind}

    def probes(self) -> Bags:
        instances, sizes = self.each.probes(), np.array([2, 3, 1, 7, 4, 1, 2])
        return Bags(instances[np.arange(sizes.sum()) % len(instances)], sizes)
