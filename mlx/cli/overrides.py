"""Checking what was typed, and quoting paths and names so that Hydra takes them as they are."""

import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from hydra.core.override_parser.types import Quote, QuotedString

from mlx.base.components import CONFIGS, builtin_config
from mlx.base.errors import MlxError, nearest, require

COMPONENTS = ("encoder", "head", "loss", "decision")
_INPUT_ENCODER = re.compile(r"[a-z]+_encoder")
# Values that Hydra must take as they are typed. Every `data.*` setting that is not listed otherwise is a text.
_LISTS = {"data.features", "data.categorical", "data.lists", "data.ignore", "data.answers", "data.pool"}
_LISTS |= {"data.pool_labels", "data.new_labels"}
_LISTS |= {"trust", "callbacks", "trackers", "encoders", "heads", "losses", "presets", "baselines", "members", "labels"}
_TEXTS_OR_LISTS = {"data.labels", "data.text", "data.input"}
_TEXTS_OR_LISTS |= {f"data.{split}{end}" for split in ("train", "val", "test") for end in ("", "_labels")}
_MARKS = {"data.separator", "data.label_separator", "data.decimal"}
_TEXTS = re.compile(
    r"out|file|model|init|baseline|by|host|llm\.(url|model|key_variable)|(\w+_)?encoder\.name|preset\.\w+|data\.(?!header$|channels_last$|quoting$|long$|day_first$|hide_labels$|rate$|benchmark)\w+"
)


def read_config(name: str) -> dict[str, Any]:
    config = builtin_config(name)
    return config | read_config("trainer") if "trainer" in config.get("defaults", []) else config


def groups_of(command: str) -> list[str]:
    return [group for entry in read_config(command)["defaults"] if isinstance(entry, dict) for group in entry]


def choices_of(group: str, folders: list[Path]) -> list[str]:
    return sorted({file.stem for folder in [CONFIGS, *folders] for file in (folder / group).glob("*.yaml")})


def key_of(override: str) -> str:
    return override.partition("=")[0].lstrip("+~").removeprefix("encoder@")


def components_in(config: dict[str, Any]) -> list[str]:
    """Return the keys of a composed config that choose a component."""
    return [key for key in config if key in COMPONENTS or _INPUT_ENCODER.fullmatch(key)]


def translate(command: str, override: str, sweeping: bool, config_folders: list[Path]) -> str:
    """Check one `key=value`, and return it as Hydra must be given it."""
    key, value, groups = key_of(override), override.partition("=")[2], groups_of(command)
    if key.startswith(("hydra.", "hydra/")):
        return override
    require("=" in override, f"{override!r} is not of the form key=value; quote a value that has spaces in it")
    for_one_input = "encoder" in groups and _INPUT_ENCODER.fullmatch(key.partition(".")[0])
    if key in groups or (for_one_input and "." not in key):
        choices = choices_of("encoder" if for_one_input else key, config_folders)
        for choice in [] if "(" in value else value.split(","):
            advice = "for a file, say data.train=" if key == "data" and "." in choice else nearest(choice, choices)
            require(choice in choices or (key, choice) == ("preset", "null"), f"there is no {key} {choice!r}; {advice}")
        return f"+encoder@{key}={value}" if for_one_input else f"{key}={value}"
    # Which options a component has is known only once it is chosen, so they are checked then.
    is_option = bool(for_one_input) or key.partition(".")[0] in {*COMPONENTS, "preset"} & set(groups)
    if not is_option and not key.startswith("data.benchmark."):
        _check_key(command, key, groups)
    if key == "members" and "{" in value:  # Members with options are written in Hydra's own grammar.
        return override
    is_text = key in _LISTS or _TEXTS.fullmatch(key)
    if value.startswith("{") and value.endswith("}") and (key == "data.label_map" or not is_text):
        value = _quoted(value)  # Hydra's keys cannot hold every label's name, so `parsed_pairs` reads these.
    elif is_text and value != "null":
        value = _quoted_value(key, value, sweeping)
    return f"++{key}={value}" if is_option else f"{key}={value}"


def parsed_mappings(options: dict[str, Any], group: str) -> dict[str, Any]:
    """A component's options, with each `{name: value, ...}` turned into a dict."""
    parsed = dict(options)
    for key, value in options.items():
        if isinstance(value, str) and value.startswith("{"):
            try:
                parsed[key] = {name: float(number) for name, number in parsed_pairs(value, f"{group}.{key}").items()}
            except ValueError:
                raise MlxError(f"{group}.{key}={value} is not of the form {{name: number, ...}}") from None
    return parsed


def parsed_pairs(text: str, key: str) -> dict[str, str]:
    """Read `{name: value, ...}`, where a name or a value that has a comma or a colon may be in quotes."""
    quoted, pairs = r"""\s*(?:'[^']*'|"[^"]*")""", dict[str, str]()
    for item in re.findall(rf"(?:(?<![^,:]){quoted}|[^,])+", text[1:-1]):
        found = re.fullmatch(rf"({quoted})\s*:(.*)", item) or re.fullmatch(rf"(.*):({quoted}\s*|[^:]*)", item)
        if item.strip() and not found:
            raise MlxError(f"{key}={text} is not of the form {{name: value, ...}}")
        if found:
            name, value = (_unquoted(part.strip()) for part in found.groups())
            require(pairs.setdefault(name, value) == value, f"{key} has {name!r} twice")
    return pairs


def _keys(config: dict[str, Any], prefix: str = "") -> Iterator[str]:
    for name, value in config.items():
        if isinstance(value, dict):
            yield from _keys(value, f"{prefix}{name}.")
        elif name != "defaults":
            yield prefix + name


def _check_key(command: str, key: str, groups: list[str]) -> None:
    known = [*_keys(read_config(command)), *(_keys(read_config("data/files"), "data.") if "data" in groups else [])]
    if key not in known:
        for group in (group for group in COMPONENTS if group in groups):
            known += [
                name
                for choice in choices_of(group, [])
                for name in _keys(read_config(f"{group}/{choice}"), f"{group}.")
            ]
        misplaced = [name for name in known if name.rpartition(".")[2] == key.rpartition(".")[2]]
        advice = f"did you mean {misplaced[0]!r}?" if misplaced else nearest(key, [*groups, *known])
        raise MlxError(f"mlx {command} has no setting {key!r}; {advice}")


def _quoted_value(key: str, value: str, sweeping: bool) -> str:
    if key in _LISTS | _TEXTS_OR_LISTS and value.startswith("[") and value.endswith("]") and not os.path.exists(value):  # noqa: PTH110 (Path.exists raises on a long name)
        return f"[{','.join(_quoted(_unquoted(item.strip())) for item in _items(value[1:-1]))}]"
    if key in _LISTS:
        return f"[{_quoted(_unquoted(value))}]"
    is_sweep = sweeping and key not in _MARKS and not Path(value).exists()
    values = _items(value) if is_sweep else [value]
    # Only `out` may refer to other settings, as in out=runs/${seed}.
    return ",".join(_quoted(_unquoted(item), interpolate=key == "out") for item in values)


def _items(text: str) -> list[str]:
    """Split at the commas that are not within an item's opening quotes."""
    return [item for item in re.findall(r"""\s*((?:'[^']*'|"[^"]*")?[^,]*)""", text) if item.strip()]


def _unquoted(text: str) -> str:
    return text[1:-1] if len(text) > 1 and text[0] == text[-1] and text[0] in "'\"" else text


def _quoted(text: str, interpolate: bool = False) -> str:
    literal = text if interpolate else re.sub(r"(\\*)\$\{", lambda match: 2 * match[1] + "\\${", text)
    return QuotedString(literal, Quote.single).with_quotes()
