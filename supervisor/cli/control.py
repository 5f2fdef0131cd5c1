"""The commands that act on a running server."""

import click
import msgspec

from supervisor.cli.client import Client, control_option
from supervisor.cli.status_table import render_status
from supervisor.ipc.control import AskStacks, Reload, Scale, Stop
from supervisor.settings import MAX_WORKERS
from supervisor.system.terminal import printable


def _show(text: str) -> None:
    click.echo(printable(text))


@click.command()
@click.option("--json", "as_json", is_flag=True, help="Print JSON.")
@control_option
def status(as_json: bool, control: str | None) -> None:
    """Show the server and each of its workers.

    If no worker is serving, the exit code is 1.
    """
    with Client(control) as client:
        found = client.status()
    if as_json:
        click.echo(msgspec.json.format(msgspec.json.encode(found)))
    else:
        _show(render_status(found))
    if not any(worker.state == "serving" for worker in found.workers):
        raise click.ClickException(f"no worker is serving: the server is {found.state}")


@click.command()
@control_option
def reload(control: str | None) -> None:
    """Start a new release and wait until it serves.

    If it fails, the old one keeps serving and the exit code is 1.
    """
    with Client(control) as client:
        _show(client.carry_out(Reload(), _show))


@click.command()
@click.argument("workers", type=click.IntRange(1, MAX_WORKERS))
@control_option
def scale(workers: int, control: str | None) -> None:
    """Change the number of workers and wait until that many serve."""
    with Client(control) as client:
        _show(client.carry_out(Scale(workers), _show))


@click.command()
@control_option
def stop(control: str | None) -> None:
    """Drain the workers and wait until the server has exited."""
    with Client(control) as client:
        outcome = client.carry_out(Stop(), _show)
        client.wait_for_exit()
    _show(outcome)


@click.command()
@control_option
def stacks(control: str | None) -> None:
    """Show what each worker is running, even one that is stuck."""
    with Client(control) as client:
        _show(client.carry_out(AskStacks(), _show))
