"""Write the reference pages from the docstrings and from configs/. Run it after changing either."""

import inspect
import re
import textwrap
from collections.abc import Iterable, Iterator
from pathlib import Path
from pkgutil import resolve_name
from typing import Any, get_type_hints

from docstring_parser import DocstringStyle, parse

from mlx.base.components import CONFIGS, allowed_values, builtin, import_class
from mlx.base.settings import RANGES, Settings
from mlx.cli import COMMANDS
from mlx.cli.help import EXAMPLES, Setting, settings_in
from mlx.datasets import ReadOptions

# The public API, each class with the methods and properties to show.
API = {
    **{f"mlx.{command}": "" for command in COMMANDS if command not in ("inspect", "serve")},
    "mlx.load": "",
    "mlx.Run": "metrics summary history",
    "mlx.Model": "predict predict_proba predict_frame explain lines embed save labels members trust",
    "mlx.evaluation.Evaluation": "by_label",
    "mlx.training.compare.Comparison": "leaderboard",
    "mlx.Callback": "on_train_begin on_step_end on_epoch_end on_train_end",
    "mlx.TrainingState": "log stop",
    "mlx.MultiLabelClassifier": "fit predict predict_proba score set_params",
    **dict.fromkeys(["mlx.metrics.evaluate", "mlx.metrics.per_label", "mlx.MlxError"], ""),
}
GROUPS = {"encoder": "Encoders", "head": "Heads", "loss": "Losses", "decision": "Decision rules"}
GROUPS |= {"preset": "Presets", "member": "Members"}
# What neither an annotation nor the default tells.
ALLOWED = {"top": "a whole number", "unit": "rows or cells", "trainer.optimizer": "a name or an optimiser's class"}
ALLOWED |= {"trainer.device": "a device's name", "trainer.precision": "auto or fp32 or bf16 or fp16"}
ALLOWED |= {"members": "a list of names", "labels": "a list of names", "rows": "a whole number"}
ALLOWED |= {"metric": "a metric's name", "host": "an address", "trainer.eval_batch_size": "a whole number"}
NOTE = "<!-- Written by docs/reference/generate.py. Change the docstring or the file in configs/, and run that. -->"


def table(header: list[str], rows: Iterable[Iterable[str]]) -> str:
    def cell(text: str) -> str:
        escaped = re.sub(r"`.*?`|(\*|(?<!\w)_)", lambda found: "\\" * bool(found[1]) + found[0], " ".join(text.split()))
        return escaped.replace("|", "\\|")

    lines = [f"| {' | '.join(map(cell, row))} |" for row in rows]
    return "\n".join([f"| {' | '.join(header)} |", "|" + "---|" * len(header), *lines]) if lines else ""


def call(name: str, function: Any) -> str:
    parameters = [own.replace(annotation=own.empty) for own in inspect.signature(function).parameters.values()]
    text = f"{name}{inspect.Signature([own for own in parameters if own.name != 'self'])}"
    return f"```py\n{textwrap.fill(text, 100, subsequent_indent='    ')}\n```"


def documented(name: str, thing: Any, level: str) -> Iterator[str]:
    text, _, example = (inspect.getdoc(thing) or "").partition("Example:\n")
    example, _, rest = re.split(r"(\n\n(?=\w)|\Z)", example, maxsplit=1)
    found = parse(text + rest, DocstringStyle.GOOGLE)
    yield f"{level} {name}"
    arguments, attributes = ([own for own in found.params if own.args[0] == kind] for kind in ("param", "attribute"))
    if inspect.isfunction(thing) or arguments:
        yield call(name, thing)
    yield from filter(None, [found.short_description, found.long_description])
    for title, entries in (("parameter", arguments), ("attribute", attributes)):
        names = (", ".join(f"`{name}`" for name in own.arg_name.split(", ")) for own in entries)
        yield table([title, "meaning"], zip(names, (own.description or "" for own in entries), strict=True))
    yield f"**Returns:** {found.returns.description}" if found.returns else ""
    yield from (f"**Raises** `{own.type_name}`: {own.description}" for own in found.raises)
    yield f"```py\n{textwrap.dedent(example)}\n```" if example else ""


def api() -> Iterator[str]:
    yield "# Python API"
    yield "[From Python](../python.md) introduces these functions, and the [settings](settings.md) are listed apart."
    for path, members in API.items():
        thing = resolve_name(path)
        yield from documented(path, thing.export if inspect.ismodule(thing) else thing, "##")
        for member in members.split():
            yield from documented(f"{thing.__name__}.{member}", getattr(thing, member), "###")


def settings_table(settings: Iterable[Setting], owner: type | None = None) -> str:
    hints = get_type_hints(owner.__init__) if owner else {}
    ranges = {name: f"; it must {wording}" for names, wording, _ in RANGES for name in names if owner is Settings}

    def allowed(key: str, default: str) -> str:
        name = key.rpartition(".")[2]
        by_default = {r"true|false": bool, r"\d+": int, r"\d+\.\d+": float, r"\[.*": list[str]}
        hint = hints.get(name) or next((own for form, own in by_default.items() if re.fullmatch(form, default)), None)
        path = "a path" + ", or a list of them" * key.startswith("data.")
        words = allowed_values(hint).removesuffix(" or null").replace("[list], each item", "list, each item")
        return ALLOWED.get(key, words if hint else path) + ranges.get(name, "")

    rows = ([f"`{key}`", f"`{default}`", allowed(key, default), meaning] for key, default, meaning in settings)
    return table(["setting", "default", "allowed values", "meaning"], rows)


def settings() -> Iterator[str]:
    yield "# Settings"
    yield (
        "A command takes a setting as `key=value`. The [Python functions](api.md) take it by its last name, as in "
        "`epochs=5`.\nThe options of encoders, heads, losses and decision rules are under [components](components.md)."
    )
    yield "## Data"
    yield "Every command that reads data takes these. Its `--help` lists the ones that apply to it."
    yield settings_table((own for own in settings_in("data/files", "data.") if "benchmark" not in own.key), ReadOptions)
    yield "## Trainer"
    yield (
        "`mlx train` and `mlx compare` take these. Where the default is `null`, mlx picks "
        "[a value that suits](../training.md#default-settings)\nthe encoder and the size of the data."
    )
    yield settings_table(settings_in("trainer"), Settings)
    for command, summary in COMMANDS.items():
        yield f"## mlx {command}"
        yield f"Use it to {summary}."
        yield f"```sh\nmlx {command} {EXAMPLES[command]}\n```"
        yield settings_table(settings_in(command))


def components() -> Iterator[str]:
    yield "# Components"
    yield (
        "Choose a component by its name, and set an option after a dot: `head=cocoa head.partners=5`.\n"
        'In Python, that is `head={"_target_": "cocoa", "partners": 5}`.'
    )
    for group, title in GROUPS.items():
        yield f"## {title}"
        yield "[Naming the members](../best.md#naming-the-members) shows how to set these options." * (
            group == "member"
        )
        for name, path in builtin(group).items():
            text = (CONFIGS / group / f"{name}.yaml").read_text(encoding="utf-8")
            yield f"### {group}={name}" if group != "member" else f"### the {name} member"
            yield "\n".join(re.findall(r"(?m)^# (.*)", text))
            yield settings_table(settings_in(f"{group}/{name}", f"{group}." * (group != "member")), import_class(path))


def pages() -> dict[Path, str]:
    return {
        Path(__file__).with_name(f"{page.__name__}.md"): "\n\n".join([*filter(None, page()), NOTE]) + "\n"
        for page in (api, settings, components)
    }


if __name__ == "__main__":
    for file, content in pages().items():
        file.write_text(content, encoding="utf-8")
