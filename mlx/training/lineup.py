"""Which members a run fits, and what `members=` may say."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from torch import nn

from mlx.base.components import Choice, Component, builtin
from mlx.base.errors import listing, nearest, require
from mlx.members import Member
from mlx.members.architecture import Architecture
from mlx.members.blend import OWN, MemberRecipe
from mlx.members.kept import KEPT
from mlx.members.linear import NAME_WEIGHT

# The encodings beside the run's own encoder, each with the member that its bare name stands for.
NGRAMS, FROZEN, FINE_TUNED = "ngrams", "frozen", "fine_tuned"
ENCODINGS = {NGRAMS: "linear", FROZEN: "instance", FINE_TUNED: "instance"}
LABEL_TREE = "label_tree"
_RESERVED = nn.ModuleDict()  # It holds the members, and refuses the names of its own attributes.


@dataclass(frozen=True)
class Lineup:
    """The members of a run, in the order in which they are fitted.

    Attributes:
        encodings: For each encoding beside the run's own, the architectures to try until one can be loaded.
        most_epochs: The epochs that a fine-tuned encoding has time for.
        passed_over: Members that the preset would have liked, each with the reason that it is not tried.
        falls_back: If no member can be fitted, the run's own network is.
        needs_neural: A setting is for the neural member, so it is never given up.
        is_plain: Neither `preset=` nor `members=` was given.
    """

    recipes: dict[str, MemberRecipe]
    encodings: dict[str, list[Architecture]] = field(default_factory=dict)
    most_epochs: int | None = None
    passed_over: dict[str, str] = field(default_factory=dict)
    falls_back: bool = False
    needs_neural: bool = False
    is_plain: bool = False

    @classmethod
    def plain(cls, extra: Sequence[Choice]) -> "Lineup":
        return cls(named_recipes(["neural", "linear", LABEL_TREE, "names", *extra]), is_plain=True)

    def identity(self) -> dict[str, Any]:
        """Return what a resumed run must have in common with the one that was stopped."""
        parts = {name: filter(None, [own.member, own.head]) for name, own in self.recipes.items()}
        options = {f"the {name} member": ascii([(own.name, own.identity()) for own in parts[name]]) for name in parts}
        for encoding, (architecture, *_) in self.encodings.items():
            encoders = [own for own in architecture.components.values() if own.group == "encoder"]
            options[f"the {encoding} encoder"] = ascii([(own.name, own.identity()) for own in encoders])
        return {"members": listing(self.recipes, len(self.recipes)), **options}


def setting_for_neural(architecture: Architecture, is_warm_start: bool) -> str | None:
    """Return a setting that only the neural member can honour, if the run has one."""
    head, loss = architecture.head, architecture.loss
    is_usual_head = head.name in ("linear", "instance") and head.options == Component.of("head", head.name).options
    needs = {
        f"decision={architecture.decision.name}": architecture.decision.build().needs_sets,
        "init=": is_warm_start,
        f"head={head.title}": not is_usual_head,
        f"loss={loss and loss.title}": loss
        and (loss.name, loss.options) != ("bce", Component.of("loss", "bce").options),
    }
    return next((name for name, is_given in needs.items() if is_given), None)


def named_recipes(choices: Sequence[Choice]) -> dict[str, MemberRecipe]:
    """Return the recipe of each entry of `members=`, under the name that it will have in the model.

    An entry is a member's or a head's name, which may follow an encoding's, as in `frozen_kernel`; a `Member` class or
    its dotted path; or a mapping of options with one of these under `_target_`, and perhaps a `name`.
    """
    recipes: dict[str, MemberRecipe] = {}
    for choice in choices:
        options = dict(choice) if isinstance(choice, Mapping) else {"_target_": choice}
        target, name = options.pop("_target_", None), options.pop("name", None)
        require(target, f"members: {choice!r} needs a '_target_' that names the member")
        recipe = _recipe(target, options)
        name = str(name or (target if isinstance(target, str) else recipe.member.name).rpartition(".")[2])
        require(re.fullmatch(r"[^\W\d]\w*", name), f"members: the name {name!r} may hold only letters, digits and _")
        require(name not in recipes, f"two members are called {name!r}; give one a name, as in {{_target_:..,name:..}}")
        is_own_network = recipe.member.name == "neural"
        require(is_own_network == (name == "neural"), "members: the run's own network, and no other, is called neural")
        require(
            not hasattr(_RESERVED, name) and name not in ("encoder", KEPT),
            f"members: a member cannot be called {name!r}",
        )
        recipes[name] = recipe
    return recipes


def _recipe(target: Any, options: dict[str, Any]) -> MemberRecipe:
    encoding = OWN
    if isinstance(target, str) and "." not in target:
        encoding = next((own for own in ENCODINGS if f"{target}_".startswith(f"{own}_")), OWN)
        learners = [*(name for name in builtin("member") if name not in ("head", KEPT)), *builtin("head")]
        learner = target.removeprefix(encoding and f"{encoding}_") if target != encoding else ENCODINGS[encoding]
        known = [
            *learners,
            *ENCODINGS,
            *(f"{own}_{name}" for own in ENCODINGS for name in learners if name != "neural"),
        ]
        advice = nearest(target, known if encoding else [*dict.fromkeys(learners), *ENCODINGS])
        require(target in known, f"there is no member {target!r}; {advice}")
        if learner not in builtin("member") or (encoding, learner) == (FINE_TUNED, "linear"):
            head = Component.of("head", {"_target_": learner, **options}, f"members.{target}")
            return MemberRecipe(Component.of("member", "head"), encoding, head)
        if encoding == NGRAMS and "name_weight" in Component.of("member", learner).options:
            options = {"name_weight": NAME_WEIGHT} | options
        target = learner
    member = Component.of("member", {"_target_": target, **options}, "members")
    require(issubclass(member.cls, Member), f"members: {member.name} is not a subclass of mlx.members.Member")
    member.build()  # A bad option should not wait for its turn.
    return MemberRecipe(member, encoding)
