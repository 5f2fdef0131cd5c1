"""The rules that a request's head follows in every version of HTTP (RFC 9110), and the scope made from it."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any
from urllib.parse import unquote

from supervisor.protocols.asgi import Header, Peer, Scope
from supervisor.protocols.forwarded import Forwarded, Trust
from supervisor.protocols.refusal import Refusal
from supervisor.protocols.response_headers import list_items
from supervisor.settings import Settings

CHUNKED = -1
LARGEST_CACHED_HEAD = 8 * 1024

_FORWARDED_FOR, _FORWARDED_PROTO = b"x-forwarded-for", b"x-forwarded-proto"
_FRAMING = frozenset((b"connection", b"content-length", b"expect", b"transfer-encoding", b"upgrade"))
SUMMARIZED = _FRAMING | {b"accept-encoding", b"host", _FORWARDED_FOR, _FORWARDED_PROTO}

_CACHED_SUMMARIES = 512
_PER_REQUEST = "asgi method path raw_path query_string headers client server state extensions"

# These are functions because an app may write to the dicts, so each request needs its own. The second of a
# pair is for clients that take compressed content, since middleware cannot compress a file sent by its path.
_HINT, _TRAILERS, _BY_PATH = "http.response.early_hint", "http.response.trailers", "http.response.pathsend"
_OLD_EXTENSIONS: tuple[Callable[[], dict[str, Any]], ...] = (lambda: {_BY_PATH: {}}, dict)
_EXTENSIONS: tuple[Callable[[], dict[str, Any]], ...] = (
    lambda: {_HINT: {}, _TRAILERS: {}, _BY_PATH: {}},
    lambda: {_HINT: {}, _TRAILERS: {}},
)

_is_host = re.compile(rb"(\[[-\w.~:%!$&'()*+,;=]+\]|([-\w.~!$&'()*+,;=]|%[0-9A-Fa-f]{2})*)(:\d*)?").fullmatch
_split_absolute = re.compile(rb"https?://([^/?:][^/?]*)(.*)", re.IGNORECASE).fullmatch


@dataclass(slots=True)
class HeaderSummary:
    """What a request's version and its SUMMARIZED headers mean to the server. Requests share these."""

    version: str
    blank_scope: Scope
    new_extensions: Callable[[], dict[str, Any]]
    keep_alive: bool
    body_length: int | None = None
    """The Content-Length, or CHUNKED, or None if the head states neither."""
    expects_continue: bool = False
    websocket: bool = False
    forwarded: Forwarded | None = None


RequestHead = tuple[bytes, bytes, list[Header], HeaderSummary]
"""The method, the target as sent, the headers and their summary. A class would cost more per request."""


class RequestRules:
    def __init__(self, settings: Settings) -> None:
        self.max_size = settings.max_header_size
        self.max_url_size = settings.max_url_size
        self.max_headers = settings.max_headers
        self.trust = Trust(settings.forwarded_allow_ips)
        # After a PROXY header the peer is whoever reached the proxy, and `*` must not make that a proxy too.
        self._is_proxy = self.trust.covers_hop if settings.proxy_protocol else self.trust.covers
        self._reads_forwarded = settings.proxy_headers
        self._root_path = settings.root_path
        self._valid_host = b""
        self._summaries: dict[tuple[object, ...], HeaderSummary] = {}
        # Every key is in place already, since copying a dict costs less than growing or building one.
        scope: Scope = dict.fromkeys(_PER_REQUEST.split())
        scope.update(query_string=b"", type="http", scheme="http", root_path=unquote(settings.root_path))
        self._blank_scopes = {version: scope | {"http_version": version} for version in ("1.0", "1.1", "2")}

    def too_large(self, request_line_size: int) -> Refusal:
        """The refusal for a head above `max_size`. It blames the target if that alone is too long."""
        if request_line_size > min(self.max_url_size + 32, self.max_size):
            return self.url_too_long()
        return Refusal(431, f"the request line and headers are larger than {self.max_size} bytes")

    def url_too_long(self) -> Refusal:
        limit = min(self.max_url_size, self.max_size)
        return Refusal(414, f"the request target is longer than {limit} bytes")

    def too_many_headers(self) -> Refusal:
        return Refusal(431, f"the request has more than {self.max_headers} headers")

    def summarize(self, version: str, headers: list[Header], head_size: int) -> HeaderSummary:
        """Raises Refusal."""
        headers = [header for header in headers if header[0] in SUMMARIZED]
        if (summary := self._summaries.get(key := (version, *headers))) is None:
            summary = self._new_summary(version, headers)
            if len(self._summaries) >= _CACHED_SUMMARIES:
                self._summaries.clear()
            if head_size <= LARGEST_CACHED_HEAD:
                self._summaries[key] = summary
        return summary

    def _new_summary(self, version: str, headers: list[Header]) -> HeaderSummary:
        fields = dict(headers)
        if len(fields) != len(headers):
            if sum(name == b"host" for name, _ in headers) > 1:
                raise Refusal(400, "the request has more than one Host header")
            fields = {key: b",".join(value for name, value in headers if name == key) for key in fields}
        if (host := fields.get(b"host")) is None:
            if version != "1.0":
                raise Refusal(400, "the request has no Host header")
        elif host != self._valid_host:
            self._valid_host = _check_host(host)
        takes_compressed = fields.get(b"accept-encoding", b"") not in (b"", b"identity")
        extensions = _OLD_EXTENSIONS if version == "1.0" else _EXTENSIONS
        summary = HeaderSummary(
            version, self._blank_scopes[version], extensions[takes_compressed], version != "1.0"
        )
        if not _FRAMING.isdisjoint(fields):
            _read_framing(summary, fields)
        if (_FORWARDED_FOR in fields or _FORWARDED_PROTO in fields) and self._reads_forwarded:
            hops, schemes = fields.get(_FORWARDED_FOR, b""), fields.get(_FORWARDED_PROTO, b"")
            summary.forwarded = self.trust.read(hops, schemes)
        return summary

    def build_scope(
        self, head: RequestHead, client: Peer, server: Peer, tls: dict[str, Any] | None, state: dict[str, Any]
    ) -> Scope:
        """Raises Refusal."""
        method, target, headers, summary = head
        # Both parsers let only ASCII through in a target, and searching text is faster than searching bytes.
        raw_path, text = target, target.decode()
        wants_https = False
        if not text or text[0] != "/" or "#" in text:
            wants_https = text[:6].lower() == "https:"
            raw_path, headers = _resolve_target(method, target, headers)
            text = raw_path.decode()
        scope: Scope = summary.blank_scope.copy()
        if "?" in text:
            raw_path, _, scope["query_string"] = raw_path.partition(b"?")
            text = raw_path.decode()
        if self._root_path and text != "*":
            raw_path, text = self._root_path.encode() + raw_path, self._root_path + text
        scope["path"] = unquote(text) if "%" in text else text
        scope["raw_path"] = raw_path
        scope["method"] = method.decode()
        scope["headers"] = headers.copy()
        scope["client"] = client
        scope["server"] = server
        scope["state"] = state.copy()
        # If this said 2.4, Starlette would not listen for disconnects, and a silent stream would never end.
        scope["asgi"] = {"version": "3.0", "spec_version": "2.3"}
        scope["extensions"] = summary.new_extensions()
        if tls is not None:
            scope["scheme"] = "https"
            scope["extensions"]["tls"] = tls.copy()
        if summary.forwarded is not None and self._is_proxy(client):
            origin, scheme = summary.forwarded
            scope["client"] = origin or client
            scope["scheme"] = scheme or scope["scheme"]
        if wants_https and scope["scheme"] != "https":
            raise Refusal(421, "an https target needs a secured connection")
        return scope


def refuse_connect(method: bytes) -> None:
    if method == b"CONNECT":
        raise Refusal(501, "CONNECT is not supported")


def _check_host(host: bytes) -> bytes:
    if not _is_host(host):
        raise Refusal(400, "the host is not valid")
    return host


def _resolve_target(method: bytes, target: bytes, headers: list[Header]) -> tuple[bytes, list[Header]]:
    """The path with its query, and the headers, for a target in asterisk or absolute form."""
    if target == b"*" and method == b"OPTIONS":
        return target, headers
    if b"#" in target or not (absolute := _split_absolute(target)):
        raise Refusal(400, "the request target is not valid")
    # The target's authority overrides the Host header (RFC 9112, 3.2.2).
    headers = [(b"host", _check_host(absolute[1])), *(header for header in headers if header[0] != b"host")]
    return absolute[2] if absolute[2].startswith(b"/") else b"/" + absolute[2], headers


def _read_framing(summary: HeaderSummary, fields: dict[bytes, bytes]) -> None:
    version = summary.version
    length = fields.get(b"content-length")
    if (codings := fields.get(b"transfer-encoding")) is not None:
        if length is not None or version == "1.0" or list_items(codings)[-1:] != [b"chunked"]:
            raise Refusal(400, "the length of the body is ambiguous")
        if codings.lower() != b"chunked":
            raise Refusal(501, "only the chunked transfer coding is supported")
        summary.body_length = CHUNKED
    elif length is not None:
        if not length.isdigit() or len(length) > 20:
            raise Refusal(400, "the Content-Length is not valid")
        summary.body_length = int(length)

    if (connection := fields.get(b"connection")) == b"keep-alive":
        summary.keep_alive = True
    elif connection:
        options = list_items(connection)
        summary.keep_alive = b"close" not in options and (version == "1.1" or b"keep-alive" in options)
        # Any other upgrade, such as h2c, is declined by serving the request as it is.
        if b"upgrade" in options and version == "1.1":
            summary.websocket = b"websocket" in list_items(fields.get(b"upgrade", b""))
            if summary.websocket and summary.body_length:
                raise Refusal(400, "a WebSocket handshake cannot have a body")

    if (expectation := fields.get(b"expect")) and version != "1.0":
        if set(list_items(expectation)) - {b"100-continue"}:
            raise Refusal(417, "only the expectation 100-continue is supported")
        summary.expects_continue = True
