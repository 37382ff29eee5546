"""Commands whose libraries are installed only on request."""

from importlib.util import find_spec

from mlx.errors import listing, require


def require_extra(extra: str, *modules: str) -> None:
    missing = [module for module in modules if find_spec(module) is None]
    require(not missing, f"mlx {extra} needs {listing(missing)}; in the checkout, run: pip install '.[{extra}]'")
