"""When a run with very many labels trains label trees in place of a network."""

from collections.abc import Collection, Sequence
from dataclasses import replace

from mlx.architecture import Architecture
from mlx.components import Choice
from mlx.datasets import Dataset, Texts
from mlx.heads.base import has_many_labels
from mlx.members.settings import Settings
from mlx.training.idle_settings import OF_NETWORKS
from mlx.training.lineup import NGRAMS, named_recipes

LABEL_TREE = "label_tree"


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
