"""Writing a page from a template of this folder. All that goes into it is escaped."""

import math
from functools import cache
from pathlib import Path

import jinja2

from mlx.base.storage import replacing


def write_page(path: Path, template: str, **values: object) -> None:
    content = _environment().get_template(template).render(**values)
    with replacing(path) as draft:
        draft.write_text(content, encoding="utf-8", errors="replace")


@cache
def _environment() -> jinja2.Environment:
    loader = jinja2.FileSystemLoader(Path(__file__).parent)
    environment = jinja2.Environment(loader=loader, autoescape=True, trim_blocks=True, lstrip_blocks=True)
    environment.filters["figure"] = lambda value, form=".3f": "–" if math.isnan(value) else format(value, form)
    return environment
