"""What differs in a run with many labels: a shorter recipe for the network, or no network at all."""

from dataclasses import replace
from typing import Any

import numpy as np

from mlx.base.member_names import LABEL_TREE
from mlx.datasets import Labels
from mlx.encoders import Encoder, Recipe
from mlx.heads.base import has_many_labels
from mlx.members.architecture import Architecture
from mlx.members.features import MAIN
from mlx.training.idle_settings import is_for_networks
from mlx.training.member_choices import named_recipes
from mlx.training.options import Options
from mlx.training.problem import Problem

_FEWEST_LABELS, _FEWEST_CELLS, _FEWEST_POSITIVES = 500, 10_000_000, 50
_SPARSE = {LABEL_TREE, "name_terms"}  # The members that need only the sparse matrix.
_SHORT_RECIPE: dict[str, Any] = {
    "epochs": 12,
    "patience": 12,
    "schedule": "linear",
    "averaging": 0.0,
    "weight_decay": 0.1,
}


def recipe_for(encoder: Encoder, architecture: Architecture, labels: Labels) -> Recipe:
    """Return the encoder's recipe, or a short one for a quick network with hundreds of labels that are all common.

    Each epoch then costs much, and linear decay converges in 12 epochs instead of 40. Rare labels do need the 40.
    """
    recipe, count = encoder.recipe(len(labels)), len(labels.names)
    is_costly = count >= _FEWEST_LABELS and len(labels) * count >= _FEWEST_CELLS
    is_usual = encoder.trains_quickly and architecture.head.name == "linear"
    if not (is_costly and is_usual and np.median(labels.positive_counts) >= _FEWEST_POSITIVES):
        return recipe
    return replace(recipe, batch_size=recipe.batch_size // 2, lr=max(recipe.lr, 6e-3), **_SHORT_RECIPE)


def without_network(problem: Problem, options: Options) -> Architecture | None:
    """Return the architecture for a label tree alone, if the input is sparse and nothing asks for a network."""
    inputs, architecture = problem.train.inputs, problem.architecture
    encoder = has_many_labels(len(problem.labels.names)) and inputs.sparse_encoder()
    if not encoder or architecture.encoder.saved() != Architecture.choose(inputs.kinds).encoder.saved():
        return None
    if options.named_members:
        recipes = named_recipes(options.named_members).values()
        asks_for_network = any(recipe.features == MAIN and recipe.member.name not in _SPARSE for recipe in recipes)
    else:
        asks_for_network = any(map(is_for_networks, options.explicit_keys))
    return (
        None if asks_for_network else replace(architecture, encoder=Architecture.choose(inputs.kinds, encoder).encoder)
    )
