"""What the user asked of a training run. The command, `mlx.train` and the estimator all arrive at this."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from numbers import Integral
from typing import Any

from mlx.base.components import Choice, Component, as_list
from mlx.base.errors import require
from mlx.base.settings import Settings
from mlx.members.optimisers import optimiser_factory
from mlx.training.member_choices import named_recipes


@dataclass(frozen=True)
class Options:
    """Only what the user gave. Every default is left to the plan, which sees the data.

    Attributes:
        components: The choices of `encoder`, `head`, `loss`, `decision`, `text_encoder` and so on.
        trainer: The `trainer.*` settings.
        extra_members: The user's own members, to fit after the others.
    """

    components: Mapping[str, Choice | None] = field(default_factory=dict)
    trainer: Mapping[str, Any] = field(default_factory=dict)
    preset: Choice | None = None
    members: Any = None
    extra_members: Sequence[Choice] = ()
    seed: int = 0
    has_callbacks: bool = False

    def __post_init__(self) -> None:
        """A mistake should not have to wait for the data to be read."""
        require(isinstance(self.seed, Integral), f"seed must be a whole number, not {self.seed!r}")
        require(0 <= self.seed < 2**32, f"seed must lie between 0 and {2**32 - 1}")
        vars(self)["seed"] = int(self.seed)  # NumPy's numbers, as a grid search passes them, are not JSON.
        optimiser_factory(self.settings.optimizer)
        require(self.named_members or self.members is None, "members is empty; name at least one, or leave it out")
        named_recipes(self.named_members or [])
        self.preset_options()

    @cached_property
    def settings(self) -> Settings:
        return Settings.of(self.trainer)

    @property
    def named_members(self) -> list[Choice] | None:
        return ([self.members] if isinstance(self.members, Mapping) else as_list(self.members)) or None

    def preset_options(self) -> Component | None:
        """Return the preset, if one is given. Named members take their features from `best`."""
        if not self.preset and not self.named_members:
            return None
        given = _as_mapping(self.preset)
        require(
            "_target_" in given or self.named_members, f"preset.{next(iter(given), '')} needs preset=best, or members="
        )
        return Component.of("preset", {"_target_": "best"} | given)

    @property
    def explicit_keys(self) -> set[str]:
        """The settings that were given, as the command line spells them."""
        keys = {f"trainer.{name}" for name in self.trainer} | ({"callbacks"} if self.has_callbacks else set())
        for setting, choice in {**self.components, "preset": self.preset}.items():
            keys |= {setting if name == "_target_" else f"{setting}.{name}" for name in _as_mapping(choice)}
        return keys


def _as_mapping(choice: Choice | None) -> dict[str, Any]:
    given = dict(choice) if isinstance(choice, Mapping) else {"_target_": choice}
    return {name: value for name, value in given.items() if name != "_target_" or value is not None}
