"""The models that `mlx compare` trains, and their names on the leaderboard."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from mlx.base.components import as_list, plain
from mlx.base.errors import listing, require
from mlx.datasets import Images
from mlx.datasets.modalities import modality
from mlx.members.architecture import Architecture, encoder_options
from mlx.training.options import Options

Candidates = Sequence[Any] | Mapping[str, Any]  # What `encoder=`, `head=` or `loss=` takes; in a dict, under a name.


def named_entries(kinds: list[str], shared: Options, lists: Mapping[str, Candidates]) -> dict[str, Options]:
    """Return every encoder with every head, each loss with the first of those that takes one, and then each preset.

    Args:
        shared: What holds for all entries.
        lists: Under "encoders", "heads", "losses" and "presets".
    """
    encoders, heads, losses, presets = (_named(lists[key], key) for key in ("encoders", "heads", "losses", "presets"))
    usual = "default" if kinds == [Images.kind] else modality(kinds[0]).default_head  # It depends on the backbone.
    chosen = {}
    heads = heads or ({} if presets and not (encoders or losses) else {usual: None})
    for title, encoder in _encoders(kinds, encoders, dict(shared.components)).items():
        for name, head in heads.items():
            entry = title if title and len(heads) < 2 else "+".join(filter(None, [title, name]))
            chosen[entry] = {**shared.components, "encoder": encoder, "head": head}
    host = next((name for name, choices in chosen.items() if Architecture.choose(kinds, **choices).loss), usual)
    for name, loss in losses.items():
        if loss != "bce" or host not in chosen:
            chosen[f"{host}+{name}"] = {**chosen.get(host, shared.components), "loss": loss}
    entries = {name: replace(shared, components=choices) for name, choices in chosen.items()}
    entries |= {
        name: replace(shared, preset=None if preset == "default" else preset) for name, preset in presets.items()
    }
    require(entries, "encoders=, heads=, losses= and presets= name nothing to compare")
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
        given = encoder_options(choice)
        parts = Architecture.choose(kinds, **shared | {"encoder": given}).components.values()
        taken = common.keys() & {option for part in parts if part.group == "encoder" for option in part.options}
        choices[name], unused = {option: common[option] for option in taken} | given, unused - taken
    require(not unused, f"none of the encoders has the option {listing(f'encoder.{name}' for name in sorted(unused))}")
    return choices
