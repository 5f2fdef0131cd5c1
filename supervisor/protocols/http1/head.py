"""Turns a complete request head into a scope, or refuses it. The rules are those of RFC 9110 and 9112."""

import re
from typing import Any
from urllib.parse import unquote

import httptools

from supervisor.protocols.asgi import Header, Peer, Scope
from supervisor.protocols.forwarded import Trust
from supervisor.protocols.http1.headers import HeaderReader, Terms, bad_version
from supervisor.protocols.refusal import Refusal
from supervisor.protocols.response_headers import is_token
from supervisor.settings import Settings

_FILLER = memoryview(bytes(64 * 1024))
_SLASH, _HASH, _NEWLINE = b"/#\n"
_PER_REQUEST = (
    "asgi",
    "method",
    "path",
    "raw_path",
    "query_string",
    "headers",
    "client",
    "server",
    "state",
    "extensions",
)

_split_absolute = re.compile(rb"https?://([^/?:][^/?]*)(.*)", re.IGNORECASE).fullmatch


def new_validator() -> httptools.HttpRequestParser:
    """A parser with no callbacks: it only checks syntax, at the speed of C."""
    parser = httptools.HttpRequestParser(None)
    parser.set_dangerous_leniencies(lenient_keep_alive=True)  # Only lets it go on after Connection: close.
    return parser


def refusal_for(error: httptools.HttpParserError, head: bytes | bytearray) -> Refusal:
    method, space, _ = bytes(head[:64]).partition(b" ")
    if isinstance(error, httptools.HttpParserInvalidMethodError) and space and is_token(method):
        return Refusal(501, "the method is unknown")
    if str(error) == "Invalid HTTP version":
        return bad_version(bytes(head).partition(b"\r")[0].rpartition(b" ")[2])
    return Refusal(400, f"malformed request: {error}")


class HeadParser:
    """One serves all connections, since it is only ever given whole heads."""

    def __init__(self, settings: Settings) -> None:
        self.max_size = settings.max_header_size
        self.trust = Trust(settings.forwarded_allow_ips)
        # After a PROXY header the peer is whoever reached the proxy, and `*` must not make that a proxy too.
        self._is_proxy = self.trust.covers_hop if settings.proxy_protocol else self.trust.covers
        self._max_url_size = settings.max_url_size
        self._root_path = settings.root_path.encode()
        self._validate = new_validator().feed_data
        self._headers = HeaderReader(settings.max_headers, self.trust if settings.proxy_headers else None)
        # With every key in place, since a copy costs less than growing or building a dict.
        scope: Scope = dict.fromkeys(_PER_REQUEST) | {
            "type": "http",
            "scheme": "http",
            "root_path": unquote(settings.root_path),
        }
        self._blank_scopes = {version: scope | {"http_version": version} for version in ("1.0", "1.1")}

    def parse(
        self, head: bytes, client: Peer, server: Peer, tls: dict[str, Any] | None
    ) -> tuple[Scope, bytes, bytes, Terms]:
        """The scope, the method, the target as sent, and the terms. Raises Refusal."""
        is_in_step = False
        try:
            try:
                self._validate(head)
                is_plain = True
            except httptools.HttpParserUpgrade:
                is_plain = False
            except httptools.HttpParserError as error:
                raise refusal_for(error, head) from None
            try:
                method, target, block = head.split(b" ", 2)
            except ValueError:
                raise Refusal(400, "the request line is malformed") from None
            if len(target) > self._max_url_size:
                raise self._url_too_long()
            headers, terms = self._headers.read(block)
            headers = headers.copy()
            path = target
            if not target or target[0] != _SLASH or _HASH in target or _NEWLINE in target or not is_plain:
                path = self._unusual_target(method, target, headers)
            if terms.body_length:
                # The validator waits for a body. Filler costs less than a new validator.
                if is_plain := is_plain and 0 < terms.body_length <= len(_FILLER):
                    self._validate(_FILLER[: terms.body_length])
            is_in_step = is_plain
        finally:
            if not is_in_step:
                self._validate = new_validator().feed_data

        scope: Scope = self._blank_scopes[terms.version].copy()
        raw_path, _, scope["query_string"] = path.partition(b"?")
        if self._root_path and path != b"*":
            raw_path = self._root_path + raw_path
        text = raw_path.decode()
        scope["path"] = unquote(text) if "%" in text else text
        scope["raw_path"] = raw_path
        scope["method"] = method.decode()
        scope["headers"] = headers
        scope["client"] = client
        scope["server"] = server
        # Under 2.4 Starlette stops listening for disconnects, and a silent stream outlives its client.
        scope["asgi"] = {"version": "3.0", "spec_version": "2.3"}
        scope["extensions"] = terms.new_extensions()
        if tls:
            scope["scheme"] = "https"
            scope["extensions"]["tls"] = tls.copy()
        if terms.forwarded and self._is_proxy(client):
            origin, scheme = terms.forwarded
            scope["client"] = origin or client
            scope["scheme"] = scheme or scope["scheme"]
        if path is not target and target[:6].lower() == b"https:" and scope["scheme"] != "https":
            raise Refusal(421, "an https target needs a secured connection")
        return scope, method, target, terms

    def too_large(self, start: bytes | bytearray) -> Refusal:
        """The refusal for a head that begins with `start` and has passed the size limit."""
        if start.find(b"\r\n", 0, min(self._max_url_size + 32, self.max_size)) < 0:
            return self._url_too_long()
        return Refusal(431, f"the request line and headers are larger than {self.max_size} bytes")

    def _url_too_long(self) -> Refusal:
        return Refusal(
            414, f"the request target is longer than {min(self._max_url_size, self.max_size)} bytes"
        )

    def _unusual_target(self, method: bytes, target: bytes, headers: list[Header]) -> bytes:
        """The path and query of a target, which may be in absolute or asterisk form."""
        if _NEWLINE in target:  # To the validator this was an HTTP/0.9 request line and a header.
            raise Refusal(400, "the request line is malformed")
        if method == b"CONNECT":
            raise Refusal(501, "CONNECT is not supported")
        if (target == b"*" and method == b"OPTIONS") or (target.startswith(b"/") and _HASH not in target):
            return target
        if _HASH in target or not (absolute := _split_absolute(target)):
            raise Refusal(400, "the request target is not valid")
        # The target's authority overrides the Host header (RFC 9112, 3.2.2).
        self._headers.check_host(absolute[1], "1.1")
        headers[:] = [(b"host", absolute[1]), *(header for header in headers if header[0] != b"host")]
        return absolute[2] if absolute[2].startswith(b"/") else b"/" + absolute[2]
