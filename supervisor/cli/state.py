"""The `state`, `publish` and `overload` commands."""

import json
import sys
from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, Any

import click

from supervisor.cli.client import Client, control_option
from supervisor.cluster.messages import MAX_BATCH_SIZE
from supervisor.settings import formats
from supervisor.throttle.admission.messages import SWITCH_POSITIONS, SetSwitch, Switch

if TYPE_CHECKING:
    from supervisor.cluster.in_worker.link import Link
    from supervisor.cluster.in_worker.state import SharedState


_text_option = click.option(
    "--text", is_flag=True, help="Take the value as text, even if it looks like JSON."
)


@click.group()
def state() -> None:
    """Read and change the state that the workers share."""


@state.command()
@click.argument("key")
@control_option
def get(key: str, control: str | None) -> None:
    """Print the value of KEY as JSON, with bytes in base64."""
    import msgspec

    absent = object()
    if (value := _with_state(control, lambda shared: shared.get(key, absent))) is absent:
        raise click.ClickException(f"there is no key {key!r}")
    try:
        text = json.dumps(msgspec.to_builtins(value), ensure_ascii=False)
    except TypeError as error:
        raise click.ClickException(f"the value of {key!r} has no JSON form: {error}") from None
    click.echo(_escaped(text))


@state.command("set")
@click.argument("key")
@click.argument("value")
@click.option("--ttl", type=formats.timeout, metavar="TIME", help="Remove the key after this time.")
@click.option("--cache", is_flag=True, help="Let a full store evict the key.")
@_text_option
@control_option
def set_(key: str, value: str, ttl: float | None, cache: bool, text: bool, control: str | None) -> None:
    """Set KEY to VALUE, which is JSON or else text. A VALUE of - is read from standard input."""
    parsed = _parse_value(value, text)
    _with_state(control, lambda shared: shared.set(key, parsed, ttl=ttl, cache=cache))


@state.command()
@click.argument("key")
@control_option
def delete(key: str, control: str | None) -> None:
    """Remove KEY."""
    if not _with_state(control, lambda shared: shared.delete(key)):
        raise click.ClickException(f"there is no key {key!r}")


@state.command("list")
@click.argument("prefix", default="")
@control_option
def list_(prefix: str, control: str | None) -> None:
    """Print the keys that start with PREFIX, one a line."""

    async def print_keys(shared: SharedState) -> None:
        async for key in shared.scan(prefix):
            sys.stdout.write(_escaped(key) + "\n")

    _with_state(control, print_keys)


@click.command()
@click.argument("topic")
@click.argument("message")
@_text_option
@control_option
def publish(topic: str, message: str, text: bool, control: str | None) -> None:
    """Send MESSAGE, which is JSON or else text, to the subscribers of TOPIC."""
    from supervisor.cluster.in_worker.topics import publish_on

    parsed = _parse_value(message, text)
    if not _with_link(control, lambda link: publish_on(link, topic, parsed)):
        click.echo(f"Nobody subscribes to {topic!r}.", err=True)


@click.command()
@click.argument("position", type=click.Choice(SWITCH_POSITIONS), required=False, metavar="[on|off|auto]")
@control_option
def overload(position: Switch | None, control: str | None) -> None:
    """Set the switch of throttle.Admission, or print it.

    With on, every worker refuses newcomers. With off, none does. With auto, each goes by its load.
    """
    from supervisor.cluster.messages import next_id

    click.echo(_with_link(control, lambda link: link.call_master(SetSwitch(next_id(), position))))


def _parse_value(given: str, as_text: bool) -> Any:
    import msgspec

    if given == "-":
        data = sys.stdin.buffer.read(MAX_BATCH_SIZE + 1)
        if len(data) > MAX_BATCH_SIZE:
            raise click.ClickException(f"standard input holds more than {MAX_BATCH_SIZE} bytes")
        given = data.decode(errors="surrogateescape").removesuffix("\n")
    try:
        encoded = given.encode()
        return given if as_text else msgspec.json.decode(encoded)
    except UnicodeError:
        raise click.ClickException("the value is not valid UTF-8") from None
    except (msgspec.DecodeError, RecursionError) as error:
        # Broken JSON is more likely a slip in quoting than text.
        if given.lstrip().startswith(("{", "[")):
            raise click.ClickException(f"{error}: correct it, or pass --text") from None
        return given


def _escaped(text: str) -> str:
    """Escapes, as JSON does, whatever a terminal would act on."""
    if text.isprintable():
        return text
    return "".join(each if each.isprintable() else json.dumps(each)[1:-1] for each in text)


def _with_state[T](control: str | None, action: Callable[[SharedState], Awaitable[T]]) -> T:
    from supervisor.cluster.in_worker.state import SharedState

    return _with_link(control, lambda link: action(SharedState(lambda: link)))


def _with_link[T](control: str | None, action: Callable[[Link], Awaitable[T]]) -> T:
    import asyncio
    import logging

    from supervisor.cluster.errors import ClusterError
    from supervisor.cluster.in_worker.remote import connect

    async def run() -> T:
        with Client(control) as client:
            async with connect(client.channel.socket.dup()) as link:
                return await action(link)

    # The error says all that the back end would log.
    logging.getLogger("supervisor.cluster").addHandler(logging.NullHandler())
    try:
        return asyncio.run(run())
    except (ClusterError, ValueError) as error:
        raise click.ClickException(_escaped(str(error))) from None
    except ModuleNotFoundError as error:
        raise click.ClickException(f"{error}: use the command from the server's own environment") from None
