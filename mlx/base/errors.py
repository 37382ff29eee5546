"""The error for anything that a user can put right, and the wording that its messages share."""

import difflib
import re
import shlex
from collections.abc import Collection, Iterable
from importlib.util import find_spec
from itertools import islice


class MlxError(ValueError):
    """A `ValueError` for bad input or settings. The command line prints its message alone, without a traceback."""


class UnreadableInput(MlxError):
    """The file of one row cannot be decoded. In a large set, that may show only in the middle of training."""


class RequirementFailed(MlxError):
    """A model falls short of `require=`. The command line exits with 3."""


class NoFeatures(MlxError):
    """None of the columns that could be features describes a row."""


def require(condition: object, message: str) -> None:
    if not condition:
        raise MlxError(message)


def listing(items: Iterable[object], most: int = 8) -> str:
    """Join the first few items, and count the rest."""
    items = items if isinstance(items, Collection) else list(items)
    rest = f" and {len(items) - most:,} more" if len(items) > most else ""
    return ", ".join(map(str, islice(items, most))) + rest


def nearest(word: str, choices: Iterable[str]) -> str:
    """End a message with the choice closest to a mistyped word, or with the choices if none is close."""
    by_lower = {choice.lower(): choice for choice in choices}
    if close := difflib.get_close_matches(word.lower(), by_lower, n=1):
        return f"did you mean {by_lower[close[0]]!r}?"
    return f"choose from {listing(by_lower.values(), most=20)}" if by_lower else "there is nothing to choose from"


def override(key: str, value: object) -> str:
    """Return `key=value` as it must be typed into a shell, for a message that suggests it."""
    if isinstance(value, list):
        items = (f'"{item}"' if re.search(r"^[\s']|,|\s$", str(item)) else str(item) for item in value)
        value = f"[{','.join(items)}]"
    return shlex.quote(f"{key}={value}".replace("\n", r"\n").replace("\t", r"\t"))


def first_line(error: BaseException) -> str:
    """The gist of a library's error."""
    return next(iter(str(error).strip().splitlines()), type(error).__name__)


def require_extra(extra: str, *modules: str, user: str = "") -> None:
    """Refuse to go on without the libraries of an extra. `user` is what needs them; by default its command."""
    missing = [module for module in modules if find_spec(module) is None]
    advice = f"in the checkout, run: pip install '.[{extra}]'"
    require(not missing, f"{user or f'mlx {extra}'} needs {listing(missing)}; {advice}")
