"""A master in a process of its own, which is what leaves the host's signals, children and title alone."""

import fcntl
import inspect
import os
import signal
import socket
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress

from supervisor.ipc.blocking import BlockingChannel
from supervisor.ipc.framing import encode_frame
from supervisor.master.child import describe_exit
from supervisor.master.listeners import inherited_descriptors
from supervisor.server import messages as hosting
from supervisor.server.events import Event
from supervisor.settings import Settings, StartupError, parse_options
from supervisor.settings.sources import Sources
from supervisor.system.log import logger
from supervisor.system.signals import MASTER_SIGNALS
from supervisor.system.spawning import python_command, spawn

OnEvent = Callable[[Event], object]

_NO_SIGPIPE = getattr(socket, "MSG_NOSIGNAL", 0)


def host_import_path() -> list[bytes]:
    """What the host could import, the workers can."""
    return [os.fsencode(os.path.abspath(each)) for each in sys.path if isinstance(each, str)]


def check_listener(on_event: object) -> None:
    if on_event is not None and (not callable(on_event) or inspect.iscoroutinefunction(on_event)):
        raise TypeError(
            "on_event must be a plain function; in an event loop, await Supervisor.aio.next_event()"
        )


def deliver(on_event: OnEvent | None, event: Event) -> None:
    try:
        if on_event:
            on_event(event)
    except Exception:
        logger.exception("on_event failed on %r", event)


class MasterProcess:
    def __init__(self, app: object, options: Mapping[str, object], speaks_for_host: bool) -> None:
        """Starts it. `app` is an import string, None for the one in the config file, or an object."""
        self.failure: str | None = None
        """Once `messages` has ended: why the server did, unless it was told to."""
        self._has_exited = False
        is_object = not isinstance(app, str | None)
        if is_object:
            from supervisor.server import fork_server

            fork_server.check_forkable()
        arguments = parse_options({"app": fork_server.name_for(app) if is_object else app, **options})
        settings = Sources(arguments).read().settings
        if is_object and settings.reload:
            raise StartupError("an app object cannot be imported again: with reload, pass an import string")
        inherited = inherited_descriptors(settings)

        ours, theirs = _socket_pair()
        self._channel = BlockingChannel(ours, hosting.ToHost)
        with theirs:
            command = [*python_command("supervisor.server.hosted_master"), str(theirs.fileno())]
            passed = [theirs.fileno(), *inherited]
            try:
                if is_object:
                    self.pid, holder = self._fork(command, passed, app, settings)
                else:
                    holder = None
                    self.pid = spawn(command, os.environ, {each: each for each in passed}, MASTER_SIGNALS)
            except OSError as error:
                ours.close()
                raise StartupError(f"cannot start the master process: {error}") from None
        with suppress(ConnectionError):  # `messages` tells how it died.
            self._channel.send(
                hosting.Launch(arguments, host_import_path(), os.getpid(), speaks_for_host, holder)
            )

    def messages(self) -> Iterator[hosting.ToHost]:
        """Ends when the master has exited."""
        ending = None
        with suppress(EOFError, ConnectionError):
            while True:
                if isinstance(message := self._channel.receive(), hosting.Finished):
                    ending = message
                else:
                    yield message
        cause = self._reap()
        self.failure = ending.failure if ending else f"the master process ended unexpectedly ({cause})"

    def signal(self, number: int) -> None:
        if not self._has_exited:
            with suppress(ProcessLookupError):
                os.kill(self.pid, number)

    def halt(self, at_once: bool) -> None:
        with suppress(OSError):  # It has exited. The flag spares a host that has let SIGPIPE be fatal.
            self._channel.socket.send(encode_frame([hosting.Halt(at_once)]), _NO_SIGPIPE)

    def abandon(self) -> None:
        """Make it stop at once, and wait for that. Not while another thread reads `messages`."""
        if not self._has_exited:
            self.halt(at_once=True)
            for _ in self.messages():
                pass

    def _reap(self) -> str:
        self._has_exited = True
        self._channel.socket.close()
        with suppress(ChildProcessError):  # The host may collect all its children itself.
            return describe_exit(os.waitpid(self.pid, 0)[1])
        return "cause unknown"

    def _fork(
        self, command: list[str], passed: list[int], app: object, settings: Settings
    ) -> tuple[int, int]:
        """The child leaves a copy of the host behind as the fork server, and then becomes a clean master."""
        from supervisor.server import fork_server
        from supervisor.worker import template

        template.flush_streams()
        near, far = _socket_pair()
        with near, far:
            if pid := os.fork():
                return pid, near.fileno()
            try:
                signal.pthread_sigmask(signal.SIG_BLOCK, MASTER_SIGNALS)
                os.setsid()
                if os.fork() == 0:
                    for descriptor in (near.fileno(), self._channel.socket.fileno(), *passed):
                        os.close(descriptor)
                    fork_server.run(far, app, settings)
                for descriptor in (near.fileno(), *passed):
                    os.set_inheritable(descriptor, True)
                os.execv(command[0], command)
            finally:
                os._exit(1)


def _socket_pair() -> list[socket.socket]:
    """Clear of the standard streams, which a daemon may have closed: log lines would land in the channel."""
    first, second = socket.socketpair()
    with first, second:
        return [socket.socket(fileno=fcntl.fcntl(each, fcntl.F_DUPFD_CLOEXEC, 3)) for each in (first, second)]
