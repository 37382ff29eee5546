"""What `members=` may say, and the recipes that it stands for."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

from torch import nn

from mlx.base.components import Choice, Component, builtin
from mlx.base.errors import require
from mlx.base.member_names import FINE_TUNED, MAIN_NETWORK, NGRAMS, parsed_member
from mlx.members import Member
from mlx.members.features import MAIN, MemberRecipe
from mlx.members.linear import NAME_WEIGHT

# A `ModuleDict` holds the members, and refuses the names of its own attributes. The others are taken in a saved model.
_RESERVED_NAMES = {*dir(nn.ModuleDict()), "encoder", "kept", "added_labels"}


def named_recipes(choices: Sequence[Choice]) -> dict[str, MemberRecipe]:
    """Return the recipe of each entry of `members=`, under the name that it will have in the model.

    An entry is a name such as `kernel`, `cocoa` or `frozen_kernel`; a `Member` class or its dotted path; or a mapping
    of options with one of these under `_target_`, and perhaps a `name`.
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
        is_named_rightly = recipe.is_main_network == (name == MAIN_NETWORK)
        require(is_named_rightly, f"members: the run's own network, and no other, is called {MAIN_NETWORK}")
        require(name not in _RESERVED_NAMES, f"members: a member cannot be called {name!r}")
        recipes[name] = recipe
    return recipes


def _recipe(target: Any, options: dict[str, Any]) -> MemberRecipe:
    features = MAIN
    if isinstance(target, str) and "." not in target:
        features, learner = parsed_member(target)
        if learner not in builtin("member") or (features, learner) == (FINE_TUNED, "linear"):
            head = Component.of("head", {"_target_": learner, **options}, f"members.{target}")
            return MemberRecipe(Component.of("member", "head"), features, head)
        if features == NGRAMS and "name_weight" in Component.of("member", learner).options:
            options = {"name_weight": NAME_WEIGHT} | options
        target = learner
    member = Component.of("member", {"_target_": target, **options}, "members")
    require(issubclass(member.cls, Member), f"members: {member.name} is not a subclass of mlx.members.Member")
    member.build()  # A bad option should not wait for its turn.
    return MemberRecipe(member, features)
