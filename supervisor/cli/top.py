"""`supervisor top`."""

import importlib.util
import os
import select
import sys
import termios
import time
import tty
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import click

from supervisor.cli.client import Client, control_option


@click.command()
@click.option("--interval", type=click.FloatRange(0.1, 3600), default=1.0, help="Seconds between updates.")
@control_option
def top(interval: float, control: str | None) -> None:
    """Watch the workers live. Press q to leave."""
    if importlib.util.find_spec("rich") is None:
        raise click.ClickException("top needs the rich package: pip install rich")
    if not (sys.stdin.isatty() and sys.stdout.isatty()):
        raise click.ClickException("top needs a terminal: use `supervisor status --json` in a script")
    from rich.live import Live

    from supervisor.cli.top_history import History
    from supervisor.cli.top_screen import Screen

    history = History()
    with Client(control) as client, _single_keys(), suppress(KeyboardInterrupt):
        history.add(client.status())
        with Live(Screen(history), screen=True, refresh_per_second=4):
            while not _wait_for_quit(interval):
                history.add(client.status())


@contextmanager
def _single_keys() -> Iterator[None]:
    before = termios.tcgetattr(sys.stdin)
    tty.setcbreak(sys.stdin)
    try:
        yield
    finally:
        termios.tcsetattr(sys.stdin, termios.TCSAFLUSH, before)


def _wait_for_quit(seconds: float) -> bool:
    end = time.monotonic() + seconds
    while select.select([sys.stdin], [], [], max(end - time.monotonic(), 0))[0]:
        if not (keys := os.read(sys.stdin.fileno(), 64)) or b"q" in keys.lower():
            return True
    return False
