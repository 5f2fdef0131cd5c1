"""Encrypts between a socket's transport and a protocol.

The loop's own TLS transport cannot close one direction, and keeps buffers that hide whether the kernel has
taken the output. This one holds no data, so backpressure passes straight through it.
"""

import asyncio
import ssl
from collections.abc import Callable, Iterable
from typing import Any

from supervisor.protocols.connection import Connection
from supervisor.system.log import logger

_RECORD = 16 * 1024
_SLICE = 64 * 1024  # Output is encrypted in slices, because OpenSSL's memory buffer never shrinks.
# Writing every few slices lets a large response begin to leave before all of it is encrypted.
_SLICES_PER_WRITE = 4


class TlsTransport(asyncio.Transport, asyncio.Protocol):
    def __init__(
        self,
        below: asyncio.Transport,
        context: ssl.SSLContext,
        protocol: Connection,
        on_established: Callable[[ssl.SSLObject], None],
    ) -> None:
        self._below = below
        self._protocol = protocol
        self._on_established: Callable[[ssl.SSLObject], None] | None = on_established
        self._incoming = ssl.MemoryBIO()
        self._outgoing = ssl.MemoryBIO()
        self._session = context.wrap_bio(self._incoming, self._outgoing, server_side=True)
        self._output_ended = self._input_ended = self._end_told = False
        self.is_closing = below.is_closing  # type: ignore[method-assign]
        below.set_protocol(self)

    # As the protocol of the socket's transport

    def data_received(self, data: bytes) -> None:
        if self._output_ended or self._input_ended:
            self._protocol.note_dropped_input()
            return
        incoming = self._incoming
        incoming.write(data)
        pieces = []
        try:
            if on_established := self._on_established:
                self._session.do_handshake()
                self._on_established = None
                on_established(self._session)
            while incoming.pending:
                if not (piece := self._session.read(_RECORD)):
                    self._input_ended = True
                    break
                pieces.append(piece)
        except ssl.SSLWantReadError:
            pass
        except ssl.SSLZeroReturnError:
            self._input_ended = True
        except ssl.SSLError as error:
            logger.debug("TLS with %s failed: %s", self._below.get_extra_info("peername"), error)
            self._fail()
            return
        if self._outgoing.pending:
            self._below.write(self._outgoing.read())
        if pieces:
            self._protocol.data_received(b"".join(pieces))
        if self._input_ended:
            self._tell_end()

    def _fail(self) -> None:
        self._output_ended = True
        self._below.write(self._outgoing.read())  # This is the TLS alert that tells the client why.
        if self._on_established:
            self._below.write_eof()  # A reset could destroy the alert. The handshake's deadline still runs.
        else:
            self._below.abort()

    def _tell_end(self) -> None:
        if self._below.is_reading() and not self.eof_received():
            self.close()

    def eof_received(self) -> bool:
        self._input_ended = True
        if self._output_ended:
            return False
        if not self._end_told:
            self._end_told = True
            if not self._protocol.eof_received():
                self.close()
        return True

    def connection_lost(self, exc: Exception | None) -> None:
        self._protocol.connection_lost(exc)
        self._output_ended = True
        # The callback and the protocol refer back to this object, which would delay freeing it.
        self._on_established = None
        del self._protocol

    def pause_writing(self) -> None:
        self._protocol.pause_writing()

    def resume_writing(self) -> None:
        self._protocol.resume_writing()

    # As the transport of the protocol above

    def write(self, data: Any) -> None:
        if len(data) > _SLICE:
            self.writelines((data,))
        elif data and not self._output_ended and not self._below.is_closing():
            self._session.write(data)
            self._below.write(self._outgoing.read())

    def writelines(self, list_of_data: Iterable[Any]) -> None:
        if self._output_ended or self._below.is_closing():
            return
        records = []
        for data in list_of_data:
            view = memoryview(data)
            for start in range(0, len(view), _SLICE):
                self._session.write(view[start : start + _SLICE])
                records.append(self._outgoing.read())
                if len(records) == _SLICES_PER_WRITE:
                    self._below.writelines(records)
                    records = []
                    if self._below.is_closing():
                        return
        self._below.writelines(records)

    def _end_output(self) -> None:
        """Send close_notify, by which a client tells a whole stream from a cut one."""
        if not (self._output_ended or self._on_established or self._below.is_closing()):
            try:
                self._session.unwrap()
            except ssl.SSLError:  # `unwrap` wants the client's close_notify, which we do not wait for.
                pass
            self._below.write(self._outgoing.read())
        self._output_ended = True

    def write_eof(self) -> None:
        self._end_output()
        if not self._below.is_closing():
            self._below.write_eof()

    def close(self) -> None:
        self._end_output()
        self._below.close()

    def abort(self) -> None:
        self._below.abort()

    def pause_reading(self) -> None:
        self._below.pause_reading()

    def resume_reading(self) -> None:
        self._below.resume_reading()
        if self._input_ended and not self._end_told:
            asyncio.get_running_loop().call_soon(self._tell_end)

    def set_protocol(self, protocol: Any) -> None:
        self._protocol = protocol

    def set_write_buffer_limits(self, high: int | None = None, low: int | None = None) -> None:
        self._below.set_write_buffer_limits(high, low)

    def get_write_buffer_size(self) -> int:
        return self._below.get_write_buffer_size()
