"""Features: a named encoder that members share, and a member's recipe, which says which it works on."""

from dataclasses import dataclass
from typing import NamedTuple

from mlx.base.components import Component
from mlx.encoders import Encoder
from mlx.members.architecture import Architecture

MAIN = ""  # The features of the run's `encoder=`. Having no name, they have no prefix in a batch or an ONNX file.
NEW_TERMS = "new_terms"  # The TF-IDF of the texts from which labels were added to a finished model.


class FeatureSet(NamedTuple):
    """A fitted encoder, and what it was built from. Its preprocessing and its frozen parts run once for all members."""

    architecture: Architecture
    encoder: Encoder


@dataclass(frozen=True)
class MemberRecipe:
    """What a member is built from.

    Attributes:
        features: The name of those that it works on.
        head: Its head, if it is a network other than the main one.
    """

    member: Component
    features: str = MAIN
    head: Component | None = None

    @property
    def is_main_network(self) -> bool:
        """Whether it is the network that `head=`, `loss=` and `encoder=` describe."""
        return getattr(self.member.cls, "leads", False)

    @property
    def is_network(self) -> bool:
        return bool(self.head) or self.is_main_network

    def architecture(self, of_features: Architecture) -> Architecture:
        return of_features.with_head(self.head) if self.head else of_features
