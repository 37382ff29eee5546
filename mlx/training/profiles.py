"""Making a model's profile from a sample of its rows."""

from collections.abc import Collection
from contextlib import suppress
from dataclasses import replace

import numpy as np
from scipy import sparse

from mlx.base.errors import UnreadableInput
from mlx.datasets import Dataset, Inputs
from mlx.datasets.checks.copies import first_rows
from mlx.encoders.known_vectors import KnownVectors
from mlx.encoders.shallow import ShallowEncoder
from mlx.encoders.tabular import TableEncoder
from mlx.members import Blend
from mlx.model import Model
from mlx.model.profile import Blocks, Profile
from mlx.model.profile.traits import Traits
from mlx.training.fitted import Fitted
from mlx.training.row_vectors import RowVectors

FEWEST_ROWS = 30
_WITHOUT_EMBEDDINGS = (ShallowEncoder, TableEncoder)
_MOST_ROWS, _VECTORS, _COSTLY_VECTORS, _FEWEST_VECTORS, _ROWS_AT_ONCE = 5000, 2000, 400, 40, 16


def with_profile(fitted: Fitted, known: KnownVectors) -> Fitted:
    """A model that only gained labels or corrections keeps its profile, since its members are as they were."""
    model, rows = fitted.model, fitted.rows
    if fitted.plan.kept_labels:
        return fitted
    if fitted.plan.is_self_taught:  # Its few labelled rows were picked, and are no sample.
        sample = _sample(rows.pool if rows.pool and len(rows.pool) > len(rows.train) else rows.train)
        prediction, vectors = model.scored_with(known, sample)
        blocks = {} if vectors is None else {"": sparse.csr_array(vectors)}
        if len(sample) < FEWEST_ROWS:
            return fitted
        of_pool = Profile.of(Traits.of(sample), len(sample), blocks, blocks if len(sample) >= _FEWEST_VECTORS else ())
        return replace(fitted, model=replace(model, profile=of_pool.with_decisions(model.labels, prediction)))
    unseen = rows.train[np.flatnonzero(fitted.fold_of_row == 0)] if (fitted.fold_of_row == 0).any() else rows.val
    profile = profile_of(model, rows.train, unseen or rows.train)
    decided = model.decider(fitted.held_out.scored)
    profile = profile and profile.with_decisions(model.labels, decided, fitted.held_out.labels)
    return replace(fitted, model=replace(model, profile=profile))


def profile_of(model: Model, rows: Dataset, unseen: Dataset) -> Profile | None:
    """Return the profile of the inputs, or None for so few that it would show single rows.

    Args:
        unseen: Rows that the first fold model has not trained on. A network places its own rows differently.
    """
    blend = profiled_blend(model)
    parts = [part for own in blend.encoders().values() for part in own.input_encoders().values() or [own]]
    has_network = not all(part.frozen or isinstance(part, _WITHOUT_EMBEDDINGS) for part in parts) and bool(
        blend.networks
    )
    if len(sample := _sample(rows)) < FEWEST_ROWS:
        return None
    is_cheap = all(isinstance(part, _WITHOUT_EMBEDDINGS) for part in parts)
    first = _sample(unseen)[:_COSTLY_VECTORS] if has_network else sample[: _VECTORS if is_cheap else _COSTLY_VECTORS]
    first, blocks = _readable_with_vectors(blend, first)
    blocks = {key: block for key, block in blocks.items() if has_network or not key.endswith(":")}
    is_watched = not is_cheap and len(first) >= _FEWEST_VECTORS
    embeddings = [key for key, block in blocks.items() if is_watched and _is_embedding(key, block)]
    return Profile.of(Traits.of(sample), len(sample), blocks, embeddings)


def profiled_blend(model: Model) -> Blend:
    return model.blend.alone(next(iter(model.blend.members)))


def vectors_of(model: Model, inputs: Inputs, keys: Collection[str]) -> Blocks:
    return RowVectors.of(profiled_blend(model), inputs).blocks if keys else {}


def _is_embedding(key: str, block: sparse.csr_array) -> bool:
    return key.endswith(":") or block.nnz > 0.9 * np.prod(block.shape)


def _sample(rows: Dataset) -> Inputs:
    """In random order, without copies."""
    firsts = np.unique(first_rows(rows.copies))
    return rows.inputs[np.random.default_rng(0).permutation(firsts)[:_MOST_ROWS]]


def _readable_with_vectors(blend: Blend, inputs: Inputs) -> tuple[Inputs, Blocks]:
    """Training may have skipped an image that cannot be read."""
    found, size = {}, _ROWS_AT_ONCE if inputs.is_read_lazily else len(inputs)
    for start in range(0, len(inputs), size):
        with suppress(UnreadableInput):
            found[start] = RowVectors.of(blend, inputs[start : start + size]).blocks
    rows = np.flatnonzero(np.isin(np.arange(len(inputs)) // size * size, list(found)))
    keys = next(iter(found.values()), {})
    return inputs[rows], {key: sparse.vstack([blocks[key] for blocks in found.values()], "csr") for key in keys}
