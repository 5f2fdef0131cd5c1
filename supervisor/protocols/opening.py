"""What may come before a connection's first request: a PROXY header, a TLS handshake, the HTTP/2 preface."""

import asyncio
import logging
import socket
import ssl
from typing import TYPE_CHECKING, NamedTuple

from supervisor.protocols.asgi import Peer
from supervisor.protocols.connection import Connection
from supervisor.protocols.http1.connection import HttpConnection
from supervisor.protocols.http1.head import HeadParser
from supervisor.protocols.proxy_header import ProxyHeaderError, parse_proxy_header
from supervisor.protocols.site import Site, in_ticks
from supervisor.protocols.tls.context import TlsContext
from supervisor.protocols.tls.transport import TlsTransport
from supervisor.settings import Settings, StartupError
from supervisor.system.log import logger

if TYPE_CHECKING:
    from supervisor.protocols.http2.connection import Http2Connection


_HTTP2_START = b"PRI * HTTP/2.0"


class EnabledProtocols(NamedTuple):
    """What a release speaks besides plain HTTP/1."""

    tls: TlsContext | None
    http2: type[Http2Connection] | None

    @classmethod
    def load(cls, settings: Settings) -> EnabledProtocols:
        """Raises StartupError."""
        # Any TLS option turns TLS on, so that a forgotten certificate cannot lead to plain text.
        files = settings.ssl_certfile, settings.ssl_keyfile, settings.ssl_ca_certs
        wants_tls = any(file is not None for file in files) or settings.ssl_cert_reqs != "none"
        return cls(TlsContext(settings) if wants_tls else None, _load_http2(settings))


def _load_http2(settings: Settings) -> type[Http2Connection] | None:
    if not settings.http2:
        return None
    try:
        from supervisor.protocols.http2.connection import Http2Connection
    except ImportError:
        raise StartupError("--http2 needs a package that is missing: pip install 'jh2>=5.0.15,<6'") from None
    return Http2Connection


class Opening(Connection):
    _has_warned = False

    def __init__(
        self,
        enabled: EnabledProtocols,
        site: Site,
        sock: socket.socket,
        parser: HeadParser,
        client: Peer,
        server: Peer,
    ) -> None:
        super().__init__(site, sock, client, server)
        self._enabled = enabled
        self._parser = parser
        self._input = bytearray()
        self._awaits_proxy_header = site.settings.proxy_protocol

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self.deadline = self.site.ticks + self.site.header_ticks
        if not self._awaits_proxy_header:
            self._begin()
        elif not self._parser.rules.trust.covers(self.client):
            self._refuse("it is not in --forwarded-allow-ips")

    def data_received(self, data: bytes) -> None:
        if not self.ending:
            self._input += data
            if self._awaits_proxy_header:
                self._read_proxy_header()
            else:
                self._choose_by_first_bytes()

    def on_deadline(self) -> None:
        self.abort()

    def stop(self, waited: float) -> None:
        if waited > self.FIRST_REQUEST_GRACE:
            self.abort()

    def _read_proxy_header(self) -> None:
        try:
            header = parse_proxy_header(self._input)
        except ProxyHeaderError as error:
            self._refuse(str(error))
            return
        if header:
            if header.client:
                self.client, self.server = header.client, header.server
            del self._input[: header.size]
            self._awaits_proxy_header = False
            self._begin()

    def _refuse(self, reason: str) -> None:
        # Only the first refusal is a warning: it points to a mistake in the set-up, and more fill the log.
        level = logging.DEBUG if Opening._has_warned else logging.WARNING
        Opening._has_warned = True
        peer = self.client[0] if self.client else "a Unix socket"
        logger.log(level, "--proxy-protocol is on: closed a connection from %s, since %s", peer, reason)
        self.abort()

    def _begin(self) -> None:
        if tls := self._enabled.tls:
            self.deadline = self.site.ticks + in_ticks(self.site.settings.ssl_handshake_timeout)
            self.transport = secured = TlsTransport(self.transport, tls.context, self, self._on_secured)
            early, self._input = self._input, bytearray()
            if early:
                secured.data_received(bytes(early))
        else:
            self._choose_by_first_bytes()

    def _on_secured(self, session: ssl.SSLObject) -> None:
        assert self._enabled.tls
        self.tls = self._enabled.tls.describe(session)
        self._start_http(session.selected_alpn_protocol() == "h2")

    def _choose_by_first_bytes(self) -> None:
        if not self._enabled.http2 or not _HTTP2_START.startswith(self._input[: len(_HTTP2_START)]):
            self._start_http(False)
        elif len(self._input) >= len(_HTTP2_START):
            self._start_http(True)

    def _start_http(self, is_http2: bool) -> None:
        successor: Connection
        if is_http2 and self._enabled.http2:
            successor = self._enabled.http2(self.site, self.socket, self._parser.rules)
        else:
            successor = HttpConnection(self.site, self.socket, self._parser, self.client, self.server)
        self.hand_over(successor, bytes(self._input))
