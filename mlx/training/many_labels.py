"""What differs in a run with very many labels: the members that it trains, and what shortlists rule out."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from mlx.base.components import Choice, resolved_function
from mlx.base.errors import require
from mlx.datasets import Dataset, Labels
from mlx.encoders import Encoder, Recipe
from mlx.heads.base import has_many_labels
from mlx.members.architecture import Architecture
from mlx.members.blend import OWN
from mlx.members.settings import Settings
from mlx.model import Model, Support
from mlx.training.idle_settings import OF_NETWORKS
from mlx.training.lineup import LABEL_TREE, named_recipes

_FEWEST_LABELS, _FEWEST_CELLS, _FEWEST_POSITIVES = 500, 10_000_000, 50
_WITHOUT_NETWORK = {LABEL_TREE, "name_terms"}  # The members that need only the sparse matrix.
_SHORT_RECIPE: dict[str, Any] = {
    "epochs": 12,
    "patience": 12,
    "schedule": "linear",
    "averaging": 0.0,
    "weight_decay": 0.1,
}


def recipe_for(encoder: Encoder, architecture: Architecture, labels: Labels) -> Recipe:
    """Return the encoder's recipe, or a short one for a quick network with hundreds of labels that are all common.

    Each epoch then costs much, and a falling rate gets in twelve of them where early stopping needs forty. Rare labels
    do need the long way.
    """
    recipe, count = encoder.recipe(len(labels)), len(labels.names)
    is_costly = count >= _FEWEST_LABELS and len(labels) * count >= _FEWEST_CELLS
    is_usual = encoder.trains_quickly and architecture.head.name == "linear"
    if not (is_costly and is_usual and np.median(labels.positive_counts) >= _FEWEST_POSITIVES):
        return recipe
    return replace(recipe, batch_size=recipe.batch_size // 2, lr=max(recipe.lr, 6e-3), **_SHORT_RECIPE)


def check_shortlists(labels: Labels, architecture: Architecture, settings: Settings) -> None:
    """Refuse what needs every score of a row, if the run keeps only the highest."""
    if not (size := settings.shortlist_for(len(labels.names))):
        return
    architecture.decision.build().check_listing(True)
    needs = {
        "a hierarchy": labels.space.parents,
        "a label that has only a description": Support.of(labels).unseen,
        "a function as trainer.monitor": resolved_function(settings.monitor),
        "a loss on distributions": settings.shortlist
        and architecture.loss
        and architecture.loss.build().is_distribution,
    }
    for what, is_there in needs.items():
        require(not is_there, f"{what} needs every score of a row, but only {size} are kept; see trainer.shortlist")


def for_label_tree(
    train: Dataset,
    architecture: Architecture,
    settings: Settings,
    typed: Collection[str],
    members: Sequence[Choice] | None,
) -> Architecture | None:
    """Return the architecture of a run without a network, if the input is sparse and nothing asks for one."""
    encoder = has_many_labels(len(train.truth.names)) and train.inputs.sparse_encoder()
    if not encoder or architecture.encoder.saved() != Architecture.choose(train.inputs.kinds).encoder.saved():
        return None
    if members is None:
        is_changed = any(getattr(settings, name) != getattr(Settings, name) for name in OF_NETWORKS)
        if is_changed or {own.partition(".")[0] for own in typed} & {"head", "loss", "callbacks"}:
            return None
    elif {own.member.name for own in named_recipes(members).values() if own.encoding == OWN} - _WITHOUT_NETWORK:
        return None
    return replace(architecture, encoder=Architecture.choose(train.inputs.kinds, encoder).encoder)


def saved_label_tree(model: Model, for_neural: str | None, members: Sequence[Choice] | None) -> dict[str, Any]:
    """Return the member that goes on from an init model without a network. What needs a network is refused."""
    networks = [name for name, own in named_recipes(members or []).items() if own.encoding == OWN and own.is_network]
    asking = for_neural or (networks and f"the {networks[0]} member")
    require(not asking, f"{asking} needs a network, and the init model has none; leave out init= to train one")
    return {"_target_": LABEL_TREE, **model.blend.recipes[LABEL_TREE].member.options}
