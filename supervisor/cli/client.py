"""How the commands choose a server."""

import os
from contextlib import suppress
from pathlib import Path

import click

from supervisor.ipc.control_client import Client, ControlError
from supervisor.settings import StartupError, variable
from supervisor.settings.files import default_config, read_config

__all__ = ["Client", "ControlError", "control_option"]


def _configured_control() -> str | None:
    # A broken file must not keep anyone from stopping the server.
    with suppress(StartupError):
        if config := os.environ.get(variable("config")) or default_config():
            path = read_config(Path(config)).get("control")
            return path if isinstance(path, str) else None
    return None


control_option = click.option(
    "--control",
    metavar="PATH",
    type=click.Path(readable=False),
    envvar=variable("control"),
    default=_configured_control,
    help="The server's control socket. Default: the config file's, or that of your one running server.",
)
