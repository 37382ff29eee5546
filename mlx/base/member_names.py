"""The names that `members=` takes: a member's or a head's, which may follow that of some features."""

from mlx.base.components import builtin
from mlx.base.errors import nearest, require

# The features beside the main ones, each with the member that its bare name stands for.
NGRAMS, FROZEN, DESCRIBED, FINE_TUNED = "ngrams", "frozen", "described", "fine_tuned"
MAIN_NETWORK, LABEL_TREE, SELF_TAUGHT = "neural", "label_tree", "self_taught"
FEATURES = {NGRAMS: "linear", FROZEN: "instance", DESCRIBED: SELF_TAUGHT, FINE_TUNED: "instance"}
_NEVER_NAMED = ("head", "kept")


def parsed_member(name: str) -> tuple[str, str]:
    """Return the features that a name such as `frozen_kernel` asks for, or "" for the main ones, and the learner."""
    features = next((known for known in FEATURES if f"{name}_".startswith(f"{known}_")), "")
    learners = [*(member for member in builtin("member") if member not in _NEVER_NAMED), *builtin("head")]
    pairs = [f"{known}_{learner}" for known in FEATURES for learner in learners if learner != MAIN_NETWORK]
    known = [*dict.fromkeys(learners), *FEATURES, *(pairs if features else [])]
    require(name in known, f"there is no member {name!r}; {nearest(name, known)}")
    return features, FEATURES[features] if name == features else name.removeprefix(features and f"{features}_")
