"""`supervisor run` and `supervisor check`, whose flags come from the settings."""

import os
import signal
from typing import TYPE_CHECKING, Any

import click

from supervisor import server
from supervisor.cli.compat import translate
from supervisor.settings import DEFAULTS, OPTIONS, by_topic, flag, variable
from supervisor.settings.files import default_config
from supervisor.settings.formats import OneOf, path_prefix, show, switch, url_path
from supervisor.system.terminal import printable

if TYPE_CHECKING:
    from click.shell_completion import CompletionItem

_EPILOG = (
    "Each option can also be set as a variable, such as ASGI_SUPERVISOR_MAX_REQUESTS, or in a config file. "
    "A TIME is like 30s or 10m, and a SIZE like 512M."
)


class _Flag(click.Option):
    def __init__(self, name: str) -> None:
        self._option = option = OPTIONS[name]
        shown = show(option.parse, DEFAULTS[name])
        described = f"{option.help}  [default: {shown}]" if shown else option.help
        if option.parse is switch:
            super().__init__([f"{flag(name)}/--no-{flag(name)[2:]}"], default=None, help=described)
        else:
            names = [flag(name), *filter(None, [option.short])]
            super().__init__(
                names, metavar=option.placeholder, multiple=bool(option.separator), help=described
            )

    def shell_complete(self, ctx: click.Context, incomplete: str) -> list[CompletionItem]:
        from click.shell_completion import CompletionItem

        option = self._option
        if isinstance(option.parse, OneOf):
            return [CompletionItem(each) for each in option.parse.choices if each.startswith(incomplete)]
        if option.placeholder == "DIR":
            return [CompletionItem(incomplete, "dir")]
        is_file = option.placeholder == "PATH" and option.parse not in (url_path, path_prefix)
        return [CompletionItem(incomplete, "file")] if is_file else []


class _TakesSettings(click.Command):
    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self.epilog = _EPILOG
        self._own = [each for each in self.params if isinstance(each, click.Option)]
        self._flags = {name: _Flag(name) for name in OPTIONS if name != "app"}
        self.params += [
            *self._flags.values(),
            click.Argument(["app"], required=False, metavar="[MODULE:APP]"),
        ]

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        # Completion sees half-typed lines, which are no cause for an error.
        args, ctx.meta["variables"] = (args, {}) if ctx.resilient_parsing else translate(args)
        return super().parse_args(ctx, args)

    def invoke(self, ctx: click.Context) -> Any:
        os.environ.update(ctx.meta["variables"])  # The app inherits those of --env from this process.
        return super().invoke(ctx)

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        sections: dict[str, list[Any]] = {"Options": [*self._own, self.get_help_option(ctx)]}
        for title, names in by_topic().items():
            sections[title] = [self._flags[name] for name in names if name != "app"]
        for title, flags in sections.items():
            with formatter.section(title):
                formatter.write_dl([each.get_help_record(ctx) for each in flags])


def _with_config(options: dict[str, Any]) -> dict[str, Any]:
    if options["config"] is None and not os.environ.get(variable("config")):
        options["config"] = default_config()
    return options


@click.command(cls=_TakesSettings)
def run(**options: Any) -> None:
    """Serve an ASGI app."""
    # PID 1 loses a signal for which it has no handler yet, unless it is blocked. The master unblocks it.
    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])
    server.become_master(**_with_config(options))


@click.command(cls=_TakesSettings)
@click.option("--changed", is_flag=True, help="Leave out the settings that are at their defaults.")
def check(changed: bool, **options: Any) -> None:
    """Check the settings and import the app, without serving it.

    Prints each setting with its origin. Passwords are hidden.
    """
    is_named = options["config"] is not None or os.environ.get(variable("config"))
    found = {each.name: each for each in server.check(**_with_config(options))}
    if not is_named and options["config"]:
        found["config"] = found["config"]._replace(origin="found in the working folder")
    width = max(map(len, found))
    for title, names in by_topic().items():
        if rows := [found[name] for name in names if not changed or found[name].origin != "default"]:
            click.secho(title, bold=True)
            for name, value, origin in rows:
                line = f"  {name.replace('_', '-'):{width}}  {value or '-':24}  {origin}"
                click.secho(printable(line).replace("\n", r"\n"), dim=origin == "default" or None)
    click.echo(f"\nThe settings are valid, and {printable(found['app'].value)} imports.")
