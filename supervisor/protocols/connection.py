"""What every client connection needs: write backpressure, a deadline and safe ways to end."""

import asyncio
import fcntl
import socket
import struct
import termios
from contextlib import suppress
from typing import Any

from supervisor.protocols.asgi import Peer
from supervisor.protocols.site import Site, in_ticks
from supervisor.protocols.waiters import Waiters

NEVER = 2**30 - 1
"""A tick that never comes (eight years), and the largest int that CPython compares in one step."""

LARGEST_COPIED = 32 * 1024
"""Above this, a gathered write costs less than joining the pieces."""

LINGER_TICKS = in_ticks(2)
"""How long a close waits for a silent client that is not known to have more to say."""

_SLOW_AFTER_TICKS = in_ticks(0.75)
_SO_NWRITE = 0x1024  # macOS reports unsent bytes through this option, as Linux does through TIOCOUTQ.
_SENDS_PER_TURN = 256
_TCP_CORK = getattr(socket, "TCP_CORK", None)
_MOST_GATHERED = 16 * 1024


def unsent_bytes(sock: socket.socket) -> int:
    """What the kernel still holds of a socket's output, where it tells."""
    with suppress(OSError, ValueError):
        return int(struct.unpack("i", fcntl.ioctl(sock.fileno(), termios.TIOCOUTQ, bytes(4)))[0])
    with suppress(OSError):
        return sock.getsockopt(socket.SOL_SOCKET, _SO_NWRITE)
    return 0


class Connection(asyncio.Protocol):
    __slots__ = (
        "_active_at",
        "_behind_since",
        "_ended_at",
        "_gathered",
        "_gathered_size",
        "_sends",
        "_unsent",
        "_write_waiters",
        "client",
        "deadline",
        "ending",
        "is_patient",
        "is_slow_reader",
        "server",
        "site",
        "socket",
        "tls",
        "transport",
        "writable",
    )

    # On a stop there is nowhere to move a connection. A busy client gets this long to send its next request
    # and be told to close, and one that has only just connected gets longer for its first.
    IDLE_GRACE = 0.1
    FIRST_REQUEST_GRACE = 1.0

    transport: asyncio.Transport

    def __init__(self, site: Site, sock: socket.socket, client: Peer = None, server: Peer = None) -> None:
        self.site = site
        self.client, self.server = client, server
        self.tls: dict[str, Any] | None = None
        self.socket = sock
        """The transport owns the socket. It is kept here to set options and to pass it to a worker."""
        self.deadline = NEVER
        self.writable = True
        """The kernel has taken every byte written so far."""
        self.ending = False
        """Nothing more will be written, and input is ignored."""
        self.is_patient = False
        """While the connection ends, the client may send more and may pause for up to the send timeout."""
        self.is_slow_reader = False
        """Output has waited for this client, so it may hold much that it has yet to read."""
        self._behind_since = NEVER
        self._sends = self._gathered_size = self._unsent = self._active_at = self._ended_at = 0
        self._gathered: list[bytes] | None = None
        self._write_waiters: Waiters | None = None

    @property
    def movable(self) -> bool:
        """Between requests, with no byte or state held, so that another process could take over."""
        return False

    def retire(self) -> None:
        """Called again and again, unless the connection is movable, while its worker retires."""

    def stop(self, waited: float) -> None:
        """Called again and again while the server stops, which it began to do `waited` seconds ago."""

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        self.transport = transport
        if self.server is None:
            self.server = transport.get_extra_info("sockname")[:2]
        # With a buffer limit of zero, `writable` says exactly whether this process still holds output.
        transport.set_write_buffer_limits(0)
        self.site.connections.add(self)

    def hand_over(self, successor: Connection, unread: bytes) -> None:
        """Leave the transport, what is known of its peers, and any input read ahead to another protocol."""
        successor.client, successor.server, successor.tls = self.client, self.server, self.tls
        self.flush()
        self.site.connections.discard(self)
        self.site.blocked_writers.discard(self)
        self.transport.set_protocol(successor)
        if not self.writable:
            successor.pause_writing()
        successor.connection_made(self.transport)
        if unread:
            successor.data_received(unread)

    def on_deadline(self) -> None:
        raise NotImplementedError

    def expire(self) -> None:
        self.deadline = NEVER
        if not self.ending:
            self.on_deadline()
        else:
            self._linger()

    def connection_lost(self, exc: Exception | None) -> None:
        self.stop_serving()
        self.site.connections.discard(self)
        self.site.meter.connection_closed()
        if not self.writable:
            Connection.resume_writing(self)

    # Writing

    def write_piece(self, data: bytes) -> None:
        """Write part of a stream: at once, unless the worker is writing many in quick succession."""
        if self.site.scheduler.is_quiet():
            self.flush(data)
        else:
            self.gather(data)

    def gather(self, data: bytes) -> None:
        """Write by the next turn of the loop, together with whatever else comes until then."""
        if (size := self._gathered_size + len(data)) > _MOST_GATHERED:
            self.flush(data)
            return
        self._gathered_size = size
        if self._gathered is None:
            self._gathered = [data]
            self.site.scheduler.flush_soon(self)
        else:
            self._gathered.append(data)

    def flush(self, data: bytes = b"") -> None:
        """Write what was gathered, then `data`."""
        if self._gathered is not None:
            data = b"".join(self._gathered) + data
            self._gathered, self._gathered_size = None, 0
        if data and not self.ending and not self.transport.is_closing():
            self.transport.write(data)

    def end_response(self) -> None:
        """Called by the scheduler when a finished response may leave."""
        self.flush()

    def pause_writing(self) -> None:
        self.writable = False
        self._unsent = -1
        self.site.blocked_writers.add(self)

    def resume_writing(self) -> None:
        self.writable = True
        self.site.blocked_writers.discard(self)
        if self._write_waiters:
            self._write_waiters.wake()

    def must_pace(self) -> bool:
        """Whether a sender should now `await pace()`. A fast reader alone would never make it yield."""
        self._sends += 1
        return not self.writable or self._sends >= _SENDS_PER_TURN

    async def pace(self) -> None:
        self._sends = 0
        if self.writable:
            await asyncio.sleep(0)
        while not self.writable:
            if self._write_waiters is None:
                self._write_waiters = Waiters()
            await self._write_waiters.wait(self.site.loop)

    def check_write_progress(self) -> None:
        if not self.is_delivering():
            self.abort()

    @property
    def undelivered(self) -> int:
        # The kernel's queue counts too: it frees room in steps too large for a slow reader to reach in time.
        return self.transport.get_write_buffer_size() + unsent_bytes(self.socket)

    def is_delivering(self) -> bool:
        """Whether output is on its way to a client that has shown life within the send timeout."""
        now = self.site.ticks
        if (unsent := self.undelivered) != self._unsent:
            self._unsent = unsent
            self._active_at = now
        self._behind_since = min(self._behind_since, now) if unsent else NEVER
        self.is_slow_reader |= now - self._behind_since >= _SLOW_AFTER_TICKS
        return unsent > 0 and now < self._active_at + self.site.send_ticks

    def note_dropped_input(self) -> None:
        """Input that nobody wants still shows that the client is there, and will read once it has sent."""
        site = self.site
        # A client that was refused must not be able to hold the connection by dripping bytes.
        if not self.ending or self._awaits_client() or site.ticks < self._ended_at + site.body_ticks:
            self._active_at = site.ticks

    # Ending

    def stop_serving(self) -> None:
        """Every way to end passes through here, so a subclass lets go of its requests here."""
        self.ending = True

    def close(self) -> None:
        """Close a connection whose client has nothing more to say, as far as we know."""
        self.flush()
        if self.undelivered:
            self.close_in_stages()
        else:
            self._close_transport()

    def _close_transport(self) -> None:
        self.stop_serving()
        self.deadline = NEVER
        self.transport.close()

    def close_in_stages(self, is_patient: bool = False) -> None:
        """End the output, and drop input until the client closes too. A closed socket would answer input
        with a reset, which destroys whatever the client has not read yet (RFC 9112, 9.6).

        `is_patient` is for a client that has a right to send more, at its own pace.
        """
        self.flush()
        self.stop_serving()
        self.is_patient = is_patient
        self._ended_at = self._active_at = self.site.ticks
        if not self.transport.is_closing():
            self.deadline = self.site.ticks + 1
            self.transport.write_eof()
            self.transport.resume_reading()

    def _awaits_client(self) -> bool:
        return self.is_patient or self.is_slow_reader

    def _linger(self) -> None:
        site = self.site
        is_delivering = self.is_delivering()
        patience = site.send_ticks if self._awaits_client() else LINGER_TICKS
        if is_delivering or site.ticks < self._active_at + patience:
            self.deadline = site.ticks + 2
        else:
            self.transport.abort()

    def abort(self) -> None:
        """Close now and drop unsent output."""
        self.flush()
        self.stop_serving()
        self.transport.abort()

    def reset_on_close(self, enabled: bool) -> None:
        with suppress(OSError):
            self.socket.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", enabled, 0))

    def write_and_close(self, data: bytes) -> None:
        """The transport would close a tick later, in a packet of its own, and after the client has. Then
        the client's ports would be the ones to sit in TIME_WAIT, and a proxy could run out of them."""
        try:
            if _TCP_CORK:
                self.socket.setsockopt(socket.IPPROTO_TCP, _TCP_CORK, 1)
        except OSError:  # A Unix socket has no such option.
            pass
        self.flush(data)
        if not self.writable:
            self.close_in_stages()
            return
        try:
            self.socket.shutdown(socket.SHUT_WR)
        except OSError:  # The client has reset the connection already.
            pass
        self._close_transport()
