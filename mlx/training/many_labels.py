"""What differs in a run with very many labels: the members that it trains, and what shortlists rule out."""

from collections.abc import Collection, Sequence
from dataclasses import replace

from mlx.architecture import Architecture
from mlx.components import Choice, resolved_function
from mlx.datasets import Dataset, Labels
from mlx.errors import require
from mlx.heads.base import has_many_labels
from mlx.members.blend import OWN
from mlx.members.settings import Settings
from mlx.model import Support
from mlx.training.idle_settings import OF_NETWORKS
from mlx.training.lineup import LABEL_TREE, named_recipes


def check_shortlists(labels: Labels, architecture: Architecture, settings: Settings, keeps_labels: bool) -> None:
    """Refuse what needs every score of a row, if the run keeps only the highest."""
    if not (size := settings.shortlist_for(len(labels.names))):
        return
    architecture.decision.build().check_listing(True)
    needs = {
        "a hierarchy": labels.space.parents,
        "keep_labels": keeps_labels,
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
    elif {own.member.name for own in named_recipes(members).values() if own.encoding == OWN} - {
        LABEL_TREE,
        "name_terms",
    }:
        return None
    return replace(architecture, encoder=Architecture.choose(train.inputs.kinds, encoder).encoder)
