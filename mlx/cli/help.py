"""`--help`, made from the comments in configs/. The manual's reference is made from the same."""

import re
import shutil
import textwrap
from collections.abc import Iterator
from typing import NamedTuple

from mlx.base.components import CONFIGS
from mlx.cli.idle_settings import IDLE_DATA_SETTINGS
from mlx.cli.overrides import COMPONENTS, choices_of, groups_of, read_config

EXAMPLES = {
    "train": "data.train=tickets.csv data.text=body data.labels=tags out=runs/tickets",
    "evaluate": "model=runs/tickets data.test=december.csv out=runs/december",
    "drift": "model=runs/tickets data.input=traffic.csv by=date out=runs/drift",
    "predict": "model=runs/tickets data.input=new.csv out=tags.csv",
    "explain": "model=runs/tickets data.input=new.csv out=why.html",
    "calibrate": "model=runs/tickets decision=precision decision.target=0.9 out=runs/precise",
    "compare": "data.train=tickets.csv data.text=body data.labels=tags 'heads=[linear,cocoa]' out=runs/compare",
    "complete": "model=runs/tickets data.input=partial.csv out=completed.csv",
    "inspect": "data.train=tickets.csv data.text=body data.labels=tags",
    "audit": "model=runs/tickets data.train=tickets.csv out=doubts.csv",
    "suggest": "model=runs/tickets data.input=new.csv count=50 out=questions.csv",
    "label": "data.input=new.csv data.text=body data.descriptions=tags.yaml llm.url=URL llm.model=NAME out=llm.jsonl",
    "distill": "model=runs/tickets data.pool=new.csv data.test=december.csv out=runs/small",
    "export": "model=runs/tickets out=bundle",
    "serve": "model=runs/tickets port=8000",
    "upgrade": "classifier.pickle out=upgraded.pickle",
}
_GROUPS = {
    "data": "a public benchmark instead of your own files",
    "encoder": "what turns an input into a vector",
    "head": "what turns that vector into a score for each label",
    "loss": "what training minimises",
    "decision": "the rule that turns probabilities into labels",
    "preset": "several members, chosen for the data and blended",
    "experiment": "a benchmark with its settings",
}
# A saved model has fixed these, unless a command trains one of its own.
_OF_NEW_MODELS = ["features", "categorical", "lists"]
_TRAINING_COMMANDS = ("train", "compare", "inspect", "audit")
_KEY_WIDTH = 32


class Setting(NamedTuple):
    key: str
    default: str
    meaning: str


def settings_in(config: str, prefix: str = "") -> Iterator[Setting]:
    """Yield the settings of a YAML file in configs/, each with its comment."""
    parent, text = "", (CONFIGS / f"{config}.yaml").read_text(encoding="utf-8")
    for indent, key, default, meaning in re.findall(r"(?m)^( *)([a-z]\w*):([^#\n]*)#? ?(.*)$", text):
        parent = parent if indent else ""
        if default.strip():
            yield Setting(prefix + parent + key, default.strip().replace(", ", ","), meaning)
        else:
            parent = f"{key}."


def data_settings(command: str) -> list[Setting]:
    """Return the `data.*` settings that a command has a use for."""
    idle = [
        "benchmark",
        *IDLE_DATA_SETTINGS.get(command, []),
        *([] if command in _TRAINING_COMMANDS else _OF_NEW_MODELS),
    ]
    return [setting for setting in settings_in("data/files", "data.") if setting.key.removeprefix("data.") not in idle]


def help_text(command: str, summary: str) -> str:
    sections = {
        "settings": list(settings_in(command)),
        "data settings": data_settings(command) if "data" in groups_of(command) else [],
    }
    if "trainer" in read_config(command)["defaults"]:
        sections["training settings, where null is what suits the encoder and the data"] = list(settings_in("trainer"))
    lines = [f"mlx {command}: {summary}", "", "example:", f"  mlx {command} {EXAMPLES[command]}", ""]
    lines.append(f"usage: mlx {command} [key=value ...] [--multirun] [--config-dir DIR]")
    if groups := [group for group in groups_of(command) if group != "data" or command in _TRAINING_COMMANDS]:
        lines += ["", "choices:"]
        for group in groups:
            names = ", ".join(name for name in choices_of(group, []) if name != "files")
            lines.append(_entry(f"{group}=", f"{_GROUPS[group]}: {names}"))
    if "encoder" in groups:
        lines.append(
            _entry("text_encoder= image_encoder=", "and feature_encoder=: the same for each of several inputs")
        )
    if set(groups) & set(COMPONENTS):
        lines.append(f"  To see a choice's options, add --cfg job, as in: mlx {command} decision=f1 --cfg job")
    for title, settings in sections.items():
        if settings:
            lines += ["", f"{title}:", *(_entry(f"{key}={default}", meaning) for key, default, meaning in settings)]
    return "\n".join(lines)


def _entry(key: str, meaning: str) -> str:
    width, indent = min(shutil.get_terminal_size((120, 0)).columns, 120), " " * _KEY_WIDTH
    text = textwrap.fill(
        meaning, max(width, 2 * _KEY_WIDTH), initial_indent=indent, subsequent_indent=indent, break_on_hyphens=False
    )
    start = f"  {key}  "
    return start + text[len(start) :] if len(start) <= _KEY_WIDTH else f"  {key}\n{text}"
