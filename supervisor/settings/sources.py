"""Puts the settings together from all the places that can give them, and remembers which gave what."""

import os
import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from supervisor.settings import (
    OPTIONS,
    VARIABLE_PREFIX,
    Settings,
    StartupError,
    files,
    option_suggestion,
    parse_options,
    variable,
)

_CUSTOMARY_VARIABLES = {"workers": "WEB_CONCURRENCY", "forwarded_allow_ips": "FORWARDED_ALLOW_IPS"}


class Configuration(NamedTuple):
    settings: Settings
    origins: dict[str, str]
    """For each option that is not at its default."""
    variables: dict[str, str]
    """What the env file adds to the app's environment."""


class _Layer(NamedTuple):
    values: dict[str, Any]
    origin: Callable[[str], str]


class Sources:
    """Strongest first: arguments, variables, the env file, the config file, customary variables."""

    def __init__(self, arguments: Mapping[str, object]) -> None:
        self.folder = _logical_working_directory()
        self._arguments = _Layer(parse_options(arguments), lambda _: "argument")

    def read(self) -> Configuration:
        """Read the files afresh. Raises StartupError."""
        above = [self._arguments, _from_variables(os.environ, "")]
        below = []
        if config := _merge(above)[0].get("config"):
            below.append(_from_file(self.folder / config))
        chosen = _merge(above + below)[0]
        variables: dict[str, str] = {}
        if env_file := chosen.get("env_file"):
            path = self.folder / chosen.get("chdir", ".") / env_file
            variables = files.read_env_file(path, _environment())
            above.append(layer := _from_variables(variables, f" in {path}"))
            for name in sorted(layer.values.keys() & {"config", "env_file", "chdir"}):
                raise StartupError(f"{layer.origin(name)} comes too late: it is needed to find that file")
        chosen, origins = _merge(above + below)
        for name, customary in _CUSTOMARY_VARIABLES.items():
            if name not in chosen and (value := os.environ.get(customary) or variables.get(customary)):
                chosen |= parse_options({name: value}, _CUSTOMARY_VARIABLES.__getitem__)
                origins[name] = customary
        if "app" not in chosen:
            raise StartupError("name the app as MODULE:APP, such as main:app, or set app in a config file")
        return Configuration(Settings(**chosen), origins, variables)


def _environment() -> dict[str, str]:
    """An empty setting counts as not set, so it must not hide the env file's."""
    ours = tuple(map(files.normal, (VARIABLE_PREFIX, *_CUSTOMARY_VARIABLES.values())))
    return {
        name: value for name, value in os.environ.items() if value or not files.normal(name).startswith(ours)
    }


def _merge(layers: list[_Layer]) -> tuple[dict[str, Any], dict[str, str]]:
    chosen: dict[str, Any] = {}
    origins = {}
    for layer in layers:
        # An address wins over a weaker one, whichever way each is spelt.
        beaten = {"bind"} if chosen.keys() & {"host", "port"} else set()
        beaten |= {"host", "port"} if "bind" in chosen else set()
        for name in layer.values.keys() - chosen.keys() - beaten:
            chosen[name] = layer.values[name]
            origins[name] = layer.origin(name)
    return chosen, origins


def _from_file(path: Path) -> _Layer:
    values = parse_options(files.read_config(path), lambda name: f"{name.replace('_', '-')} in {path}")
    return _Layer(values, lambda _: str(path))


def _from_variables(variables: Mapping[str, str], place: str) -> _Layer:
    prefix = files.normal(VARIABLE_PREFIX)
    given: dict[str, object] = {}
    for key, value in variables.items():
        if not files.normal(key).startswith(prefix) or not value:
            continue
        if (name := files.normal(key).removeprefix(prefix)) not in OPTIONS:
            raise StartupError(
                f"the variable {key}{place} is not a setting{option_suggestion(name, variable)}"
            )
        if name in given:
            raise StartupError(
                f"the variable {variable(name)}{place} is set twice, in two spellings: keep one"
            )
        if separator := OPTIONS[name].separator:
            given[name] = [each.strip() for each in re.split(separator, value) if each.strip()]
        else:
            given[name] = value

    def origin(name: str) -> str:
        return variable(name) + place

    return _Layer(parse_options(given, origin), origin)


def _logical_working_directory() -> Path:
    """The working folder as the shell named it, symlinks and all."""
    with suppress(OSError, KeyError):
        if os.path.isabs(os.environ["PWD"]) and os.path.samefile(os.environ["PWD"], "."):
            return Path(os.environ["PWD"])
    try:
        return Path.cwd()
    except FileNotFoundError:
        raise StartupError("the working folder has been deleted: change to one that exists") from None
