"""Making a model's profile from a sample of its rows."""

from collections.abc import Collection
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy import sparse

from mlx.base.errors import UnreadableInput
from mlx.datasets import Dataset, Inputs
from mlx.datasets.checks.copies import first_rows
from mlx.encoders import Prepared
from mlx.encoders.base import Bundle
from mlx.encoders.known_vectors import KnownVectors
from mlx.encoders.shallow import ShallowEncoder
from mlx.encoders.tabular import TableEncoder
from mlx.members import Blend
from mlx.model import Model
from mlx.model.profile import Blocks, Profile
from mlx.training.fitted import Fitted
from mlx.training.row_vectors import RowVectors

FEWEST_ROWS, FEWEST_VECTORS = 30, 40
_WITHOUT_EMBEDDINGS = (ShallowEncoder, TableEncoder)
_MOST_ROWS, _VECTORS, _COSTLY_VECTORS, _ROWS_AT_ONCE = 5000, 2000, 400, 16


class Source(NamedTuple):
    """Some `rows` of a data set. `cached` spares them another pass through a backbone."""

    dataset: Dataset
    rows: np.ndarray
    cached: Prepared | None = None

    def sample(self) -> np.ndarray:
        """Return rows in random order, without copies."""
        firsts = self.rows[np.unique(first_rows(self.dataset.copies[self.rows]))]
        return np.random.default_rng(0).permutation(firsts)[:_MOST_ROWS]


def with_profile(fitted: Fitted, known: KnownVectors) -> Fitted:
    """A model that only gained labels or corrections keeps its profile, since its members are as they were."""
    model, rows = fitted.model, fitted.rows
    if fitted.plan.kept_labels:
        return fitted
    if fitted.plan.is_self_taught:  # Its few labelled rows were picked, and are no sample.
        larger = rows.pool if rows.pool and len(rows.pool) > len(rows.train) else rows.train
        sample = larger.inputs[Source(larger, np.arange(len(larger))).sample()]
        prediction, vectors = model.scored_with(known, sample)
        blocks = {} if vectors is None else {"": sparse.csr_array(vectors)}
        if len(sample) < FEWEST_ROWS:
            return fitted
        of_pool = Profile.of(sample.traits(), len(sample), blocks, blocks if len(sample) >= FEWEST_VECTORS else ())
        return replace(fitted, model=replace(model, profile=of_pool.with_decisions(model.labels, prediction)))
    cached, in_fold = fitted.cached, np.flatnonzero(fitted.fold_of_row == 0)
    trained = Source(rows.train, np.arange(len(rows.train)), cached.inputs if cached else None)
    unseen = trained._replace(rows=in_fold) if len(in_fold) else trained
    if rows.val and not len(in_fold):
        unseen = Source(rows.val, np.arange(len(rows.val)), cached.val_inputs if cached else None)
    profile = _profile(model, trained, unseen)
    decided = model.decider(fitted.held_out.scored)
    profile = profile and profile.with_decisions(model.labels, decided, fitted.held_out.labels)
    return replace(fitted, model=replace(model, profile=profile), cached=None)


def profile_of(model: Model, rows: Dataset, unseen: Dataset) -> Profile | None:
    """Return the profile of the inputs, or None for so few that it would show single rows.

    Args:
        unseen: Rows that the first fold model has not trained on. A network places its own rows differently.
    """
    return _profile(model, *(Source(dataset, np.arange(len(dataset))) for dataset in (rows, unseen)))


def _profile(model: Model, trained: Source, unseen: Source) -> Profile | None:
    blend = profiled_blend(model)
    parts = [part for own in blend.encoders().values() for part in own.input_encoders().values() or [own]]
    has_network = not all(part.frozen or isinstance(part, _WITHOUT_EMBEDDINGS) for part in parts) and bool(
        blend.networks
    )
    if len(sample := trained.dataset.inputs[trained.sample()]) < FEWEST_ROWS:
        return None
    is_cheap = all(isinstance(part, _WITHOUT_EMBEDDINGS) for part in parts)
    source = unseen if has_network else trained
    count, blocks = _vectors(blend, source, source.sample()[: _VECTORS if is_cheap else _COSTLY_VECTORS])
    blocks = {key: block for key, block in blocks.items() if has_network or not key.endswith(":")}
    is_watched = not is_cheap and count >= FEWEST_VECTORS
    embeddings = [key for key, block in blocks.items() if is_watched and _is_embedding(key, block)]
    return Profile.of(sample.traits(), len(sample), blocks, embeddings)


def profiled_blend(model: Model) -> Blend:
    return model.blend.alone(next(iter(model.blend.members)))


def vectors_of(model: Model, inputs: Inputs, keys: Collection[str]) -> Blocks:
    return RowVectors.of(profiled_blend(model), inputs).blocks if keys else {}


def _is_embedding(key: str, block: sparse.csr_array) -> bool:
    return key.endswith(":") or block.nnz > 0.9 * np.prod(block.shape)


def _vectors(blend: Blend, source: Source, rows: np.ndarray) -> tuple[int, Blocks]:
    """The number of these rows that can be read, and their vectors. Training may have skipped an image."""
    if source.cached and source.cached.skipped is None:
        (prefix,) = blend.encoders()
        return len(rows), RowVectors.of_prepared(blend, Bundle({prefix: source.cached}), rows).blocks
    inputs, found = source.dataset.inputs[rows], []
    size = _ROWS_AT_ONCE if inputs.is_read_lazily else len(inputs)
    for start in range(0, len(inputs), size):
        with suppress(UnreadableInput):
            found.append(RowVectors.of(blend, inputs[start : start + size]))
    keys = found[0].blocks if found else {}
    blocks = {key: sparse.vstack([part.blocks[key] for part in found], "csr") for key in keys}
    return sum(len(part.of_members.scores) for part in found), blocks
