"""Accepts the flags and variables of uvicorn and gunicorn."""

import os
import re

import click

from supervisor.cli.compat.conversions import MOVE_CONFIG
from supervisor.cli.compat.reading import (
    Reading,
    read_arguments,
    read_gunicorn_variable,
    read_uvicorn_variables,
)
from supervisor.cli.compat.rules import Assignment
from supervisor.settings import OPTIONS, flag, variable
from supervisor.settings.files import default_config
from supervisor.settings.formats import switch
from supervisor.system.terminal import printable


def translate(arguments: list[str]) -> tuple[list[str], dict[str, str]]:
    """Respell the arguments of `run` or `check` in our own flags. Raises click.UsageError.

    With them come the variables that `--env` names. It prints a line for each flag that is ignored.
    """
    typed = read_arguments(arguments)
    if {"-h", "--help"} & set(typed.rest):
        return ["--help"], {}

    settings, notes = list(typed.settings), list(typed.notes)
    variables: dict[str, str] = {}
    given = {each.name for each in settings if not each.implied}
    given |= {name for name in OPTIONS if os.environ.get(variable(name))}
    for source, reading in (
        ("GUNICORN_CMD_ARGS", read_gunicorn_variable(os.environ)),
        ("UVICORN_ variables", read_uvicorn_variables(os.environ)),
    ):
        reading.drop(_with_rival_addresses(given))
        if names := dict.fromkeys(flag(each.name) for each in reading.settings):
            notes.append(f"taking {', '.join(names)} from {source}")
        notes += reading.notes
        given |= {each.name for each in reading.settings if not each.implied}
        settings = reading.settings + settings
        variables |= reading.variables
    variables |= typed.variables
    environment = os.environ | variables

    if "config" not in given and not default_config():
        _refuse_unread_config(settings)
        if environment.get("PORT") and not given & {"bind", "host", "port"}:
            notes.append(
                "the variable PORT is ignored: to listen as gunicorn would, give `--bind 0.0.0.0:$PORT`"
            )
    for note in dict.fromkeys(notes):
        click.echo(f"Note: {printable(note)}", err=True)
    flags = [_spell(each) for each in settings if not (each.implied and each.name in given)]
    return flags + _with_app(typed, None if "app" in given else environment.get("UVICORN_APP")), variables


def _with_rival_addresses(names: set[str]) -> set[str]:
    if "bind" in names:
        return names | {"host", "port"}
    return names | {"bind"} if names & {"host", "port"} else names


def _refuse_unread_config(settings: list[Assignment]) -> None:
    """gunicorn reads this file unasked, and it may be what drops privileges or turns TLS on."""
    for folder in ("", *(each.value for each in settings if each.name == "chdir")):
        if os.path.exists(path := os.path.join(folder, "gunicorn.conf.py")):
            raise click.UsageError(
                f"{path} would not be read: {MOVE_CONFIG}; or give `--config /dev/null` to go on without it"
            )


def _spell(setting: Assignment) -> str:
    spelling = flag(setting.name)
    if OPTIONS[setting.name].parse is not switch:
        return f"{spelling}={setting.value}"
    return spelling if switch(setting.value) else f"--no-{spelling[2:]}"


def _with_app(typed: Reading, app: str | None) -> list[str]:
    match [word for word in typed.rest if not word.startswith("-")]:
        case [] if app:
            return [*typed.rest, app]
        case [module] if re.fullmatch(r"\w[\w.]*", module) and not module.endswith(".py"):
            # gunicorn takes a bare module, as in `gunicorn site.wsgi`, to mean its `application`.
            return [f"{word}:application" if word == module else word for word in typed.rest]
    return typed.rest
