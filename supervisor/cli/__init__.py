"""The `supervisor` command."""

import sys
from importlib import import_module

import click

from supervisor.cli.client import ControlError
from supervisor.observe.logs.lines import LoggedError, is_journal
from supervisor.settings import StartupError
from supervisor.system.terminal import printable

_MODULES = {
    **dict.fromkeys(("run", "check"), "run"),
    "status": "control",
    "top": "top",
    **dict.fromkeys(("reload", "scale", "stop", "stacks"), "control"),
    **dict.fromkeys(("state", "publish", "overload"), "state"),
    "completion": "completion",
}


class _LazyGroup(click.Group):
    """`run` becomes the master, which should not carry the other commands for the rest of its life."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_MODULES)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        # An unknown name loads every command, so that click can suggest one.
        for name in [cmd_name] if cmd_name in _MODULES else _MODULES:
            self.add_command(getattr(import_module(f"supervisor.cli.{_MODULES[name]}"), name), name)
        return super().get_command(ctx, cmd_name)


@click.group(
    cls=_LazyGroup, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110}
)
@click.version_option(package_name="asgi-supervisor", prog_name="asgi-supervisor")
def supervisor() -> None:
    """Serve an ASGI app on every core, and control the running server."""


def main() -> None:
    try:
        sys.exit(supervisor.main(prog_name="supervisor", standalone_mode=False))
    except click.exceptions.NoArgsIsHelpError as error:
        error.show()
        sys.exit(error.exit_code)
    except click.ClickException as error:
        _fail(error.format_message(), error.exit_code)
    except LoggedError:
        sys.exit(1)
    except (StartupError, ControlError) as error:
        _fail(str(error), 1)
    except click.Abort:
        sys.exit(130)


def _fail(message: str, code: int) -> None:
    priority = "<3>" if is_journal(2) else ""
    click.echo(f"{priority}Error: {printable(message)}".replace("\n", f"\n{priority}"), err=True)
    sys.exit(code)
