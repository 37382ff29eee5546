"""The plan of a run: all that is decided before anything is trained."""

from dataclasses import dataclass, field
from typing import Any

from mlx.base.components import Component
from mlx.base.errors import listing
from mlx.base.member_names import SELF_TAUGHT
from mlx.base.settings import Settings
from mlx.calibration.decider import Blending
from mlx.members.architecture import Architecture
from mlx.members.features import MAIN, MemberRecipe


@dataclass(frozen=True)
class Sizes:
    """What a preset decides by the hardware and the time. A checkpoint stores these, and a resumed run keeps them.

    Attributes:
        frozen, fine_tuned: The size of each one's backbones, or None if there is no time for it.
        folds: The number of folds for all members, or None for the usual one.
        epochs: The most epochs of fine-tuning the whole network.
        own_network: The main encoder is slow to train, and is trained nevertheless.
        windows: The most windows of a text that the pretrained models read.
        tokens: The most tokens of a text that they read, if there is no time for the usual number.
        label_tree: A label tree takes the place of the main network.
        image_size: The side of DINOv2's images.
        climbs: Fine-tuning goes in stages, from the top blocks on. It did not before format 3.
        described: There is time for a model of images that knows the labels' names.
    """

    frozen: str | None = None
    fine_tuned: str | None = None
    folds: int | None = None
    epochs: int | None = None
    own_network: bool = False
    windows: int = 1
    tokens: int | None = None
    label_tree: bool = False
    image_size: int | None = None
    climbs: bool = False
    described: bool = False


@dataclass(frozen=True)
class Plan:
    """What a run will train. `described` gives it as JSON data, which the run saves as plan.json.

    Attributes:
        architecture: The main features, the main network's head and loss, and the decision rule.
        settings: The `trainer.*` settings. Each network's features fill in those that are open.
        members: In the order in which they are fitted.
        features: For each name beside the main features, the architectures to try until one can be loaded.
        required: The members whose failure ends the run. Any other is left out with the reason.
        fallback: What to fit if none of the members can be.
        passed_over: Members that the preset would have liked, each with the reason that it is not tried.
        sizes: Of a run that has a preset or named members. It also times each member, and ranks them in a leaderboard.
        start: The id of the init model.
        kept_labels: The init model's labels that must stay as they are. The run then only adds labels to that model.
        updates: The rows are few beside the init model's, and correct it as if they had been among those.
    """

    architecture: Architecture
    settings: Settings
    seed: int
    folds: int
    members: dict[str, MemberRecipe] = field(default_factory=dict)
    features: dict[str, list[Architecture]] = field(default_factory=dict)
    required: frozenset[str] = frozenset()
    fallback: dict[str, MemberRecipe] = field(default_factory=dict)
    passed_over: dict[str, str] = field(default_factory=dict)
    sizes: Sizes | None = None
    start: str | None = None
    kept_labels: tuple[str, ...] = ()
    updates: bool = False

    @property
    def blending(self) -> Blending:
        """Two or three members are mixed by a search. More of them, or their shortlists, need a regression."""
        return "calibrated" if self.sizes else "greedy"

    @property
    def is_self_taught(self) -> bool:
        """Whether its only member is the self-taught one, whose scores need no calibration."""
        return list(self.members) == [SELF_TAUGHT] and not self.sizes

    @property
    def main_network(self) -> str | None:
        """The name of the member that `head=` and `loss=` describe, if it is among the members."""
        return next((name for name, recipe in self.members.items() if recipe.is_main_network), None)

    def described(self) -> dict[str, Any]:
        architectures = {MAIN: self.architecture} | {name: first for name, (first, *_) in self.features.items()}
        given = {name: value for name, value in self.settings.plain().items() if value != getattr(Settings, name)}
        return {
            "features": {name or "main": _each(_encoders(parts)) for name, parts in architectures.items()},
            "members": {name: self._described_member(recipe) for name, recipe in self.members.items()},
            "folds": self.folds,
            "rule": _described(self.architecture.decision),
            "start": self.start
            and {"model": self.start, "kept_labels": list(self.kept_labels), "updates": self.updates},
            "minutes": self.settings.minutes,
            "trainer": given,
            "seed": self.seed,
        }

    def _described_member(self, recipe: MemberRecipe) -> dict[str, Any]:
        architecture, parts = recipe.architecture(self.architecture), {"member": recipe.member}
        if recipe.is_network:
            parts |= {"head": architecture.head} | ({"loss": architecture.loss} if architecture.loss else {})
        return {"features": recipe.features or "main", **_each(parts)}

    def identity(self) -> dict[str, Any]:
        """Return what a resumed run must have in common with the one that was stopped."""
        parts = {f"the {name} member": [recipe.member, recipe.head] for name, recipe in self.members.items()}
        parts |= {f"the {name} encoder": [*_encoders(first).values()] for name, (first, *_) in self.features.items()}
        found = {key: ascii([(part.name, part.identity()) for part in group if part]) for key, group in parts.items()}
        return {"members": listing(self.members, len(self.members)), **found}


def _encoders(architecture: Architecture) -> dict[str, Component]:
    return {setting: part for setting, part in architecture.components.items() if part.group == "encoder"}


def _described(component: Component) -> dict[str, Any]:
    return {"_target_": component.name, **component.plain_options()}


def _each(components: dict[str, Component]) -> dict[str, Any]:
    return {setting: _described(component) for setting, component in components.items()}
