"""What a host program and the master that it started say to each other. Commands use the control socket."""

from typing import Any

from supervisor.ipc.framing import Message
from supervisor.server.events import AnyEvent


class Launch(Message):
    """The host's first message."""

    arguments: dict[str, Any]
    import_path: list[bytes]
    host: int
    speaks_for_host: bool
    """What systemd gave the host is meant for this master."""
    fork_server: int | None
    """The descriptor of a channel to the process that holds an app object."""


class Halt(Message):
    """From the host. Not a TERM: a service manager may have sent one already, and a second ends the drain."""

    at_once: bool


class Bound(Message):
    addresses: list[str]
    control: str | None


class Serving(Message):
    pass


class Happened(Message):
    event: AnyEvent


class Finished(Message):
    failure: str | None


class ForkTemplate(Message):
    """From the master to the fork server, with the template's channel. The answer is the template's Hello."""

    environment: dict[bytes, bytes]


ToHost = Bound | Serving | Happened | Finished
