"""How the commands choose a server."""

import os
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import click

from supervisor.server.client import Client, ControlError
from supervisor.settings import StartupError, parse_options, variable
from supervisor.settings.files import default_config, read_config

__all__ = ["Client", "ControlError", "control_option"]


def _note_config(context: click.Context, _: object, path: str | None) -> None:
    context.meta["config"] = path


def _configured_control() -> str | None:
    if named := click.get_current_context().meta.get("config"):
        return _control_in(named)
    # A broken file that nobody asked for here must not keep anyone from stopping the server.
    with suppress(StartupError):
        if config := os.environ.get(variable("config")) or default_config():
            return _control_in(config)
    return None


def _control_in(config: str) -> str | None:
    given = {"control": read_config(Path(config)).get("control")}
    return parse_options(given, lambda name: f"{name} in {config}").get("control")


def control_option[Command: Callable[..., object]](command: Command) -> Command:
    config = click.option(
        "--config",
        metavar="PATH",
        type=click.Path(readable=False),
        is_eager=True,
        expose_value=False,
        callback=_note_config,
        help="Take the control socket from this config file.",
    )
    control = click.option(
        "--control",
        metavar="PATH",
        type=click.Path(readable=False),
        envvar=variable("control"),
        default=_configured_control,
        help="The server's control socket. Default: the config file's, or that of your one running server.",
    )
    return control(config(command))
