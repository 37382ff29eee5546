"""What differs in a run with very many labels: the members that it trains, and what shortlists rule out."""

from collections.abc import Collection, Sequence
from dataclasses import replace

from mlx.architecture import Architecture
from mlx.components import Choice, resolved_function
from mlx.datasets import Dataset, Labels, Texts
from mlx.errors import require
from mlx.heads.base import has_many_labels
from mlx.members.settings import Settings
from mlx.model import Support
from mlx.training.idle_settings import OF_NETWORKS
from mlx.training.lineup import NGRAMS, named_recipes

LABEL_TREE = "label_tree"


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


def with_label_trees(
    train: Dataset,
    architecture: Architecture,
    settings: Settings,
    typed: Collection[str],
    has_preset: bool,
    members: Sequence[Choice] | None,
) -> tuple[Architecture, Sequence[Choice] | None]:
    """Return the architecture and the members, changed only if the input is sparse and nothing asks for a network."""
    encoder = has_many_labels(len(train.truth.names)) and train.inputs.sparse_encoder()
    if not encoder or architecture.encoder.saved() != Architecture.choose(train.inputs.kinds).encoder.saved():
        return architecture, members
    if members is None:
        is_changed = any(getattr(settings, name) != getattr(Settings, name) for name in OF_NETWORKS)
        if is_changed or {own.partition(".")[0] for own in typed} & {"head", "loss", "callbacks"}:
            return architecture, None
        members = [{"_target_": LABEL_TREE, "trees": 3} if has_preset else LABEL_TREE]
        members += [f"{NGRAMS}_{LABEL_TREE}"] * (has_preset and train.inputs.kind == Texts.kind)
    if any(own.member.name != LABEL_TREE for own in named_recipes(members).values()):
        return architecture, members
    return replace(architecture, encoder=Architecture.choose(train.inputs.kinds, encoder).encoder), members
