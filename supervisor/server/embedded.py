"""`Supervisor`: a server that runs beside the host program, for the length of a `with` block."""

import asyncio
import concurrent.futures
import math
import signal
import threading
import time
from contextlib import suppress
from typing import TYPE_CHECKING, Any, Self, overload

from supervisor.assembly.status import Status
from supervisor.ipc import control
from supervisor.ipc.framing import Message
from supervisor.server import messages as hosting
from supervisor.server.client import Client, ControlError
from supervisor.server.events import Event
from supervisor.server.inbox import Inbox
from supervisor.server.process import MasterProcess, OnEvent, check_listener, deliver
from supervisor.settings import MAX_WORKERS, StartupError, formats, parse_options

if TYPE_CHECKING:
    from supervisor.cluster.in_worker.state import SharedState
    from supervisor.cluster.in_worker.threads import BlockingState
    from supervisor.server.shared import Shared

_KILL_WAIT = 5.0


class Supervisor:
    """Entering returns once the workers serve, or raises StartupError with the cause. Leaving drains them.

    Its methods block, and any thread may call them. `aio` has the same ones for an event loop.
    """

    def __init__(self, app: str | None = None, *, on_event: OnEvent | None = None, **options: object) -> None:
        """`on_event` is called with each lifecycle event, in order, from a background thread."""
        if not isinstance(app, str | None):
            raise StartupError(
                "Supervisor takes an import string such as 'main:app', since its workers start afresh; "
                "only run() takes an app object"
            )
        check_listener(on_event)
        parse_options({"app": app, **options})
        self.aio = AsyncCalls(self)
        self.addresses: list[str] = []
        """All that it listens on, as `bind` would spell them, with the ports that were picked."""
        self._app, self._options, self._on_event = app, options, on_event
        self._master: MasterProcess | None = None
        self._control: str | None = None
        self._inbox = Inbox()
        self._has_served = False
        self._settled = threading.Event()
        self._exited = threading.Event()
        self._shared: Shared | None = None
        self._lock = threading.Lock()

    def __enter__(self) -> Self:
        self._launch()
        try:
            self._await_ready()
        except BaseException:
            self._stop_at_once()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        try:
            self.stop()
        except BaseException:  # A second Ctrl-C.
            self._stop_at_once()
            raise

    async def __aenter__(self) -> Self:
        self._launch()
        try:
            await asyncio.to_thread(self._await_ready)
        except BaseException:
            self._stop_at_once()
            raise
        return self

    async def __aexit__(self, *_: object) -> None:
        try:
            await self.aio.stop()
        except BaseException:
            self._stop_at_once()
            raise

    @property
    def pid(self) -> int:
        """The master's."""
        return self._started().pid

    @property
    def address(self) -> tuple[str, int]:
        """The host and port of the first TCP address."""
        self._started()
        for each in self.addresses:
            if not each.startswith("unix:") and isinstance(
                found := formats.address(each), formats.TcpAddress
            ):
                return found.host, found.port
        raise ValueError("the server has no TCP address: see `addresses`")

    @property
    def state(self) -> BlockingState:
        """The state that the workers share."""
        return self._connect().blocking_state

    def publish(self, topic: str, message: object, *, type: Any = None) -> None:
        self._connect().blocking_publish(topic, message, type=type)

    def status(self) -> Status:
        with self._client() as client:
            return client.status()

    def stacks(self) -> str:
        """What each worker is running, even one that is stuck."""
        return self._carry_out(control.AskStacks())

    def reload(self) -> None:
        """Wait until a new release serves. If it fails, raises ControlError, and the old one serves on."""
        self._carry_out(control.Reload())

    def scale(self, workers: int) -> None:
        """Wait until that many workers serve."""
        try:
            count = formats.integer(1, MAX_WORKERS)(workers)
        except ValueError as error:
            raise ValueError(f"cannot scale to {workers!r} workers: {error}") from None
        self._carry_out(control.Scale(count))

    def reopen_logs(self) -> None:
        self._started().signal(signal.SIGUSR1)

    def stop(self) -> None:
        """Drain the workers and wait until the master has exited. Leaving the block does this too."""
        self._started().halt(at_once=False)
        if threading.current_thread() is not self._listener:
            self.wait()

    def wait(self, timeout: float | None = None) -> None:
        """Until the server has exited, for whatever reason. Raises TimeoutError."""
        self._started()
        if not self._exited.wait(timeout):
            raise TimeoutError(f"the server still runs after {timeout:g} s")
        self._listener.join()

    @overload
    def next_event(self, *, timeout: float | None = None) -> Event: ...
    @overload
    def next_event[E: Event](self, kind: type[E], *, timeout: float | None = None) -> E: ...
    def next_event(self, kind: type[Event] = Event, *, timeout: float | None = None) -> Event:
        """Take the oldest event of that kind, waiting for one if need be. Raises TimeoutError."""
        self._started()
        deadline = time.monotonic() + (math.inf if timeout is None else timeout)
        while not isinstance(found := self._inbox.take(kind), Event):
            concurrent.futures.wait([found], min(deadline - time.monotonic(), threading.TIMEOUT_MAX))
            if found.cancel():
                raise TimeoutError(
                    f"no {kind.__name__ if isinstance(kind, type) else kind} came in {timeout:g} s"
                )
        return found

    def _launch(self) -> None:
        if self._master:
            raise RuntimeError("a Supervisor runs only once: make a new one")
        self._master = MasterProcess(self._app, self._options, speaks_for_host=False)
        self._listener = threading.Thread(target=self._listen, name="supervisor events", daemon=True)
        self._listener.start()

    def _listen(self) -> None:
        try:
            for message in self._started().messages():
                match message:
                    case hosting.Bound(addresses, path):
                        self.addresses, self._control = addresses, path
                    case hosting.Serving():
                        self._has_served = True
                        self._settled.set()
                    case hosting.Happened(event):
                        self._inbox.put(event)
                        deliver(self._on_event, event)
        finally:
            self._started().abandon()
            with self._lock:
                self._exited.set()
            if self._shared:
                self._shared.close()
            self._inbox.close()
            self._settled.set()

    def _await_ready(self) -> None:
        self._settled.wait()
        if not self._has_served:
            raise StartupError(self._started().failure or "the server was stopped before it was ready")

    def _stop_at_once(self) -> None:
        self._started().halt(at_once=True)
        with suppress(TimeoutError):
            self.wait(_KILL_WAIT)

    def _started(self) -> MasterProcess:
        if self._master is None:
            raise RuntimeError("the server has not started: use the Supervisor in `with` or `async with`")
        return self._master

    def _client(self) -> Client:
        master = self._started()
        if self._exited.is_set():
            raise ControlError(master.failure or "the server has stopped")
        if self._control is None:
            raise ControlError("no folder can hold the control socket: give control= a path")
        return Client(self._control)

    def _carry_out(self, request: Message) -> str:
        with self._client() as client:
            return client.carry_out(request, lambda _: None)

    def _connect(self) -> Shared:
        from supervisor.server.shared import Shared

        with self._lock:
            if self._shared is None:
                with self._client() as client:
                    self._shared = Shared(client.channel.socket.dup())
            return self._shared


class AsyncCalls:
    """The methods of a Supervisor, to be awaited."""

    def __init__(self, server: Supervisor) -> None:
        self._server = server

    @property
    def state(self) -> SharedState:
        return self._server._connect().state

    async def publish(self, topic: str, message: object, *, type: Any = None) -> None:
        await self._server._connect().publish(topic, message, type=type)

    async def status(self) -> Status:
        return await asyncio.to_thread(self._server.status)

    async def stacks(self) -> str:
        return await asyncio.to_thread(self._server.stacks)

    async def reload(self) -> None:
        await asyncio.to_thread(self._server.reload)

    async def scale(self, workers: int) -> None:
        await asyncio.to_thread(self._server.scale, workers)

    async def stop(self) -> None:
        await asyncio.to_thread(self._server.stop)

    async def wait(self, timeout: float | None = None) -> None:
        # No event is of this kind, so this ends only with the server. A thread could not be cancelled.
        try:
            with suppress(ControlError):
                await self.next_event(_Never, timeout=timeout)
        except TimeoutError:
            raise TimeoutError(f"the server still runs after {timeout:g} s") from None

    @overload
    async def next_event(self, *, timeout: float | None = None) -> Event: ...
    @overload
    async def next_event[E: Event](self, kind: type[E], *, timeout: float | None = None) -> E: ...
    async def next_event(self, kind: type[Event] = Event, *, timeout: float | None = None) -> Event:
        self._server._started()
        async with asyncio.timeout(timeout):
            while not isinstance(found := self._server._inbox.take(kind), Event):
                await asyncio.wrap_future(found)
        return found


class _Never(Event, frozen=True):
    pass
