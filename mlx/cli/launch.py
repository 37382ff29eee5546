"""Handing a command to Hydra."""

import argparse
import os
import re
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NoReturn

import hydra
from hydra.core.hydra_config import HydraConfig
from hydra.errors import HydraException
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from mlx.base.components import CONFIGS
from mlx.base.errors import MlxError, first_line, require
from mlx.base.ownership import resumed_folder, stored_config
from mlx.cli.checks import check
from mlx.cli.given import Config
from mlx.cli.idle_settings import warn_of_idle_settings
from mlx.cli.overrides import (
    components_in,
    key_of,
    parsed_mappings,
    parsed_pairs,
    read_config,
    translate,
)
from mlx.cli.sweeps import Sweep


class _JobFailed(BaseException):
    """Carries an error past Hydra, which would print a preamble to it and, in a sweep, run on."""


class _Flags(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise MlxError(f"{message}; settings are given as key=value, and --help lists them")


def launch(command: str, arguments: list[str], run: Callable[[Config], Any]) -> None:
    """Call `run` with the composed settings as plain data: once, or for each job of a `--multirun`."""
    parser = _Flags(add_help=False, allow_abbrev=False)
    parser.add_argument("overrides", nargs="*")
    parser.add_argument("--multirun", "-m", action="store_true")
    parser.add_argument("--config-dir", "-cd", type=Path)
    parser.add_argument("--cfg", "-c", choices=["job", "hydra", "all"])
    flags = parser.parse_intermixed_args(arguments)
    if command == "upgrade":  # Its file may come without a key.
        flags.overrides = [word if re.match(r"\w+=", word) else f"file={word}" for word in flags.overrides]
    folders = [flags.config_dir] if flags.config_dir else []
    overrides = [translate(command, override, flags.multirun, folders) for override in flags.overrides]
    typed = {key_of(override): override.partition("=")[2] for override in flags.overrides}
    if flags.multirun and not re.search(r"\$\{|,", typed.get("out", "")):  # The jobs go into numbered folders.
        overrides = [re.sub("^out=", "hydra.sweep.dir=", override) for override in overrides]
    elif typed.get("resume", "").lower() == "true" and "out" in typed:
        overrides = _stored_overrides(Path(typed["out"]), set(typed)) + overrides
    sweep = Sweep()

    @hydra.main(config_path=str(CONFIGS), config_name=command, version_base="1.3")
    def job(composed: DictConfig) -> Any:
        try:
            config = settings(composed)
            if flags.multirun:
                sweep.start_job(config["overrides"], config.get("out"))
            check(command, config)
            warn_of_idle_settings(command, config)
            return run(config | {"sweep": sweep} if flags.multirun else config)
        except Exception as error:
            raise _JobFailed(error) from None

    def settings(composed: DictConfig) -> Config:
        config: Any = OmegaConf.to_container(composed, resolve=True)
        given = list(HydraConfig.get().overrides.task)
        keys = set(map(key_of, given))
        for group in components_in(config):
            if f"{group}._target_" in keys and group not in keys:  # The default's options are not this class's.
                config[group] = {name: value for name, value in config[group].items() if f"{group}.{name}" in keys}
        config |= {group: parsed_mappings(config[group], group) for group in components_in(config) if config[group]}
        for owner, key in [(config, "require"), (config.get("data") or {}, "label_map")]:
            if isinstance(owner.get(key), str) and owner[key].startswith("{"):
                owner[key] = parsed_pairs(owner[key], key)
        _check_types(config, read_config(command))
        if flags.multirun and "out" in config:
            config["out"] = config["out"] or HydraConfig.get().runtime.output_dir
        return config | {"overrides": given}

    passed = {
        "--multirun": flags.multirun,
        f"--config-dir={flags.config_dir}": folders,
        f"--cfg={flags.cfg}": flags.cfg,
    }
    with _hydra_arguments([*(flag for flag, is_given in passed.items() if is_given), *overrides]):
        try:
            try:
                job()
            except _JobFailed as failure:
                raise failure.args[0] from failure.args[0].__cause__
        except (HydraException, OmegaConfBaseException) as error:
            place = f"{error.override}: " if hasattr(error, "override") else ""
            raise MlxError(place + first_line(error)) from error
    sweep.show()


@contextmanager
def _hydra_arguments(arguments: list[str]) -> Iterator[None]:
    """Hydra reads its arguments from `sys.argv`, and prints tracebacks of its own unless a variable says to raise."""
    argv, path, full_error = sys.argv, sys.path, os.environ.get("HYDRA_FULL_ERROR", "0")
    sys.argv, os.environ["HYDRA_FULL_ERROR"] = ["mlx", *arguments], "1"
    sys.path = [*path, str(Path.cwd())]  # For components of the user's own.
    try:
        yield
    finally:
        sys.argv, sys.path, os.environ["HYDRA_FULL_ERROR"] = argv, path, full_error


def _stored_overrides(out: Path, typed: set[str]) -> list[str]:
    """What the stopped run was started with, so that `resume=true out=DIR` is enough."""
    folder = out.expanduser()
    overrides = (stored_config(resumed_folder(folder)) or stored_config(folder)).get("overrides", [])
    advice = "to go on with it, call mlx.train as before, with resume=True"
    require(overrides is not None or "data.train" in typed, f"{folder}: was started from Python; {advice}")
    return [override for override in overrides or [] if key_of(override) not in typed | {"overwrite"}]


def _check_types(config: Config, defaults: Config) -> None:
    """Hold each top-level flag or number to the type of its default."""
    for key, default in defaults.items():
        if isinstance(default, int | float):
            expected = {bool: "true or false", int: "a whole number", float: "a number"}[type(default)]
            fits = type(config[key]) is type(default) or (type(default), type(config[key])) == (float, int)
            require(fits, f"{key} must be {expected}, not {config[key]!r}")
