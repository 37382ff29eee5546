"""The models that `mlx compare` trains, and their names on the leaderboard."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from mlx.base.components import as_list, plain
from mlx.base.errors import listing, require
from mlx.datasets.modalities import modality
from mlx.members.architecture import Architecture, encoder_options

Candidates = Sequence[Any] | Mapping[str, Any]  # What `encoder=`, `head=` or `loss=` takes; in a dict, under a name.


def named_entries(
    kinds: list[str], encoders: Candidates, heads: Candidates, losses: Candidates, shared: dict[str, Any]
) -> dict[str, Architecture]:
    """Return every encoder with every head, and then each loss with the first of those that takes a loss."""
    heads_by_name, entries, chosen = _named(heads, "heads"), {}, {}
    usual = modality(kinds[0]).default_head
    for title, encoder in _encoders(kinds, _named(encoders, "encoders"), shared).items():
        for name, head in (heads_by_name or ({usual: usual} if title else {})).items():
            entry = title if title and len(heads_by_name) < 2 else "+".join(filter(None, [title, name]))
            chosen[entry] = shared | {"encoder": encoder, "head": head}
            entries[entry] = Architecture.choose(kinds, **chosen[entry])
    host = next((name for name, architecture in entries.items() if architecture.loss), usual)
    for name, loss in _named(losses, "losses").items():
        if loss != "bce" or host not in entries:
            entries[f"{host}+{name}"] = Architecture.choose(kinds, **chosen.get(host, shared), loss=loss)
    require(entries, "encoders=, heads= and losses= name nothing to compare")
    require(len(set(map(folder_name, entries))) == len(entries), f"the names {listing(entries)} are too much alike")
    return entries


def folder_name(entry: str) -> str:
    return re.sub(r"[^\w+.-]+|^\.+", "_", entry)


def _named(candidates: Candidates, setting: str) -> dict[str, Any]:
    if isinstance(candidates, Mapping):
        return {str(name): choice for name, choice in candidates.items()}
    named: dict[str, Any] = {}
    for choice in as_list(candidates):
        target = choice.get("_target_", choice.get("name")) if isinstance(choice, Mapping) else choice
        name = str(target) if isinstance(target, str | Path) else str(plain(target)).rpartition(".")[2]
        is_new = named.setdefault(name, choice) is choice or named[name] == choice
        require(is_new, f"two of {setting}= would be called {name!r}; pass a dict that gives each a name")
    return named


def _encoders(kinds: list[str], named: dict[str, Any], shared: dict[str, Any]) -> dict[str, Any]:
    """Each encoder with those of the shared `encoder.*` options that it has."""
    if not named:
        return {"": shared.get("encoder")}
    common, choices = encoder_options(shared.get("encoder")), {}
    require(not common.keys() & {"_target_", "name"}, "encoder and encoders are both set; keep one")
    unused = set(common)
    for name, choice in named.items():
        own = encoder_options(choice)
        parts = Architecture.choose(kinds, **shared | {"encoder": own}).components.values()
        taken = common.keys() & {option for part in parts if part.group == "encoder" for option in part.options}
        choices[name], unused = {option: common[option] for option in taken} | own, unused - taken
    require(not unused, f"none of the encoders has the option {listing(f'encoder.{name}' for name in sorted(unused))}")
    return choices
