"""Decides when and how an HTTP/2 connection is ended without failing a request.

The first GOAWAY tells the client to open no more streams, but refuses none. Once the answer to a ping shows
that nothing is on its way any more, the second names the last stream (RFC 9113, 6.8).

Some clients, such as httpx, read only while they wait for a response, and fail whatever is open when they
see a GOAWAY. So the first one goes with the end of the last open response where it can, as `Connection:
close` would, and a resting connection gets it early only if its client answers a ping while at rest.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

from jh2.errors import ErrorCodes  # type: ignore[import-untyped]

from supervisor.protocols.connection import NEVER
from supervisor.protocols.http2.session import LARGEST_ID, goaway
from supervisor.protocols.site import in_ticks

if TYPE_CHECKING:
    from supervisor.protocols.http2.connection import Http2Connection

_PROBE, _NOTICE = b"listens?", b"farewell"
_REST_TICKS = in_ticks(0.5)
_PATIENCE_TICKS = in_ticks(2)
_ANSWER_TICKS = in_ticks(1)


class Farewell:
    def __init__(self, connection: Http2Connection) -> None:
        self._connection = connection
        self._patient_until = connection.site.ticks + _PATIENCE_TICKS
        self._answer_due = NEVER
        self._probed = self._announced = self._answered = False

    def announce(self) -> None:
        if not self._announced:
            self._announced = True
            self._answer_due = self._connection.site.ticks + _ANSWER_TICKS
            # The ping comes first because those same clients take any frame after a GOAWAY for an error.
            self._connection.gather(self._ping(_NOTICE) + goaway(LARGEST_ID, ErrorCodes.NO_ERROR))

    def _ping(self, payload: bytes) -> bytes:
        session = self._connection.session
        session.ping(payload)
        return bytes(session.data_to_send())

    def on_stream_closed(self) -> None:
        connection = self._connection
        if not connection.streams or connection.site.ticks >= self._patient_until:
            self.announce()
        self._close_if_done()

    def on_pong(self, payload: bytes) -> None:
        if payload == _NOTICE and self._announced:
            self._answered = True
            self._conclude()
        elif payload == _PROBE and not self._connection.streams:
            self.announce()

    def on_tick(self, is_delivering: bool) -> None:
        connection = self._connection
        now = connection.site.ticks
        if is_delivering and self._answer_due != NEVER:
            self._answer_due = now + _ANSWER_TICKS
        elif now >= self._answer_due:
            self._conclude()
        elif not (self._probed or self._announced or connection.streams):
            if now >= connection.rests_since + _REST_TICKS:
                self._probed = True
                connection.gather(self._ping(_PROBE))

    def _conclude(self) -> None:
        connection = self._connection
        self._answer_due = NEVER
        if connection.last_accepted == LARGEST_ID:
            connection.last_accepted = connection.last_stream
            connection.gather(goaway(connection.last_stream, ErrorCodes.NO_ERROR))
            self._close_if_done()

    def _close_if_done(self) -> None:
        connection = self._connection
        if connection.last_accepted != LARGEST_ID and not connection.streams:
            # A client grants window as it reads, which may be long after its machine has taken the data.
            site = connection.site
            has_rested = site.ticks >= connection.rests_since + site.keep_alive_ticks
            connection.close_in_stages(is_patient=not (site.stopping or has_rested))
