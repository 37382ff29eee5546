"""Telling what the user gave from the defaults that Hydra has filled in."""

from typing import Any

from mlx.base.components import builtin, builtin_config
from mlx.cli.overrides import components_in, key_of, read_config

Config = dict[str, Any]


def typed_keys(config: Config) -> set[str]:
    return set(map(key_of, config["overrides"]))


def given_trainer(config: Config) -> dict[str, Any]:
    """Return the `trainer.*` settings that were typed, or that a file of settings has changed."""
    given = _given(config, "trainer", builtin_config("trainer")["trainer"])
    return {name: value for name, value in given.items() if value is not None}


def given_components(config: Config, command: str) -> dict[str, dict[str, Any]]:
    """Return each component's choice as `mlx.train` would be given it: with a `_target_` only if that was chosen."""
    usual = {
        group: name
        for entry in read_config(command)["defaults"]
        if isinstance(entry, dict)
        for group, name in entry.items()
    }
    choices = {}
    for setting in components_in(config):
        group, target = setting.rpartition("_")[2], (config[setting] or {}).get("_target_")
        name = builtin_name(group, target)
        defaults = builtin_config(f"{group}/{name}") if name else {}
        choices[setting] = _given(config, setting, defaults | {"_target_": target})
        if target and (name != usual.get(setting) or not name or {setting, f"{setting}._target_"} & typed_keys(config)):
            choices[setting]["_target_"] = name or target
    return choices


def builtin_name(group: str, target: str | None) -> str | None:
    """Return the name of the built-in component with this class path, or with this name."""
    return next((name for name, path in builtin(group).items() if target in (name, path)), None)


def _given(config: Config, section: str, defaults: dict[str, Any]) -> dict[str, Any]:
    typed = typed_keys(config)
    return {
        name: value
        for name, value in (config[section] or {}).items()
        if f"{section}.{name}" in typed or name not in defaults or value != defaults[name]
    }
