"""Turns a complete request head into a scope, or refuses it. The rules are those of RFC 9110 and 9112."""

import re
from typing import Any
from urllib.parse import unquote

import httptools

from supervisor.protocols.asgi import Header, Peer, Scope
from supervisor.protocols.forwarded import Forwarded, Trust
from supervisor.protocols.response_headers import is_token, list_items
from supervisor.settings import Settings

CHUNKED = -1

_CACHE_ENTRIES = 2048
_LONGEST_CACHED = 256
_CACHED_BLOCKS = 256
_LONGEST_CACHED_BLOCK = 2048  # Longer ones take more time to hash than to read.
_FILLER = memoryview(bytes(64 * 1024))
_NOTABLE = frozenset((b"connection", b"content-length", b"expect", b"transfer-encoding", b"upgrade"))
_FORWARDED_FOR, _FORWARDED_PROTO = b"x-forwarded-for", b"x-forwarded-proto"
_MERGED = _NOTABLE | {b"accept-encoding", _FORWARDED_FOR, _FORWARDED_PROTO}
_VERSIONS = {b"HTTP/1.1": "1.1", b"HTTP/1.0": "1.0"}
_SLASH, _HASH, _NEWLINE = b"/#\n"

# By version, and by whether the client takes compressed content. Compression middleware lets a file that
# is sent by its path pass as it is, so that extension is offered only where nothing is lost by it.
_LATER_PARTS: dict[str, Any] = {"http.response.early_hint": {}, "http.response.trailers": {}}
_BY_PATH: dict[str, Any] = {"http.response.pathsend": {}}
_EXTENSIONS = {"1.0": (_BY_PATH, {}), "1.1": (_LATER_PARTS | _BY_PATH, _LATER_PARTS)}

_is_host = re.compile(rb"(\[[-\w.~:%!$&'()*+,;=]+\]|([-\w.~!$&'()*+,;=]|%[0-9A-Fa-f]{2})*)(:\d*)?").fullmatch
_split_absolute = re.compile(rb"https?://([^/?:][^/?]*)(.*)", re.IGNORECASE).fullmatch


class Refusal(Exception):
    def __init__(self, status: int, reason: str) -> None:
        self.status = status
        self.reason = reason


class Terms:
    """A request's version and headers, and what they ask of the connection."""

    __slots__ = (
        "blank_scope",
        "body_length",
        "expects_continue",
        "extensions",
        "forwarded",
        "headers",
        "keep_alive",
        "version",
        "websocket",
    )

    blank_scope: Scope
    extensions: dict[str, Any]

    def __init__(self, version: str, headers: list[Header]) -> None:
        self.version = version
        self.headers = headers
        self.keep_alive = version == "1.1"
        self.body_length = 0
        self.expects_continue = self.websocket = False
        self.forwarded: Forwarded | None = None


def _split(line: bytes) -> Header:
    name, _, value = line.partition(b":")
    if not is_token(name) or _NEWLINE in value:
        raise Refusal(400, "a header line is malformed or folded")
    return name.lower(), value.strip()


class _HeaderLines(dict[bytes, Header]):
    """Remembers split lines, since clients repeat most of theirs."""

    def __missing__(self, line: bytes) -> Header:
        if len(self) >= _CACHE_ENTRIES:
            self.clear()
        header = self[line] = _split(line)
        return header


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
        return _bad_version(bytes(head).partition(b"\r")[0].rpartition(b" ")[2])
    return Refusal(400, f"malformed request: {error}")


class HeadParser:
    """One serves all connections, since it is only ever given whole heads."""

    def __init__(self, settings: Settings) -> None:
        self.max_size = settings.max_header_size
        self.trust = Trust(settings.forwarded_allow_ips)
        self._reads_forwarded = settings.proxy_headers
        self._max_url_size = settings.max_url_size
        self._max_headers = settings.max_headers
        self._root_path = settings.root_path.encode()
        self._validate = new_validator().feed_data
        self._lines = _HeaderLines()
        self._valid_host = b""
        self._known_terms: dict[bytes, Terms] = {}
        scope: Scope = {
            "type": "http",
            # Under 2.4 Starlette stops listening for disconnects, and a silent stream outlives its client.
            "asgi": {"version": "3.0", "spec_version": "2.3"},
            "scheme": "http",
            "root_path": unquote(settings.root_path),
        } | dict.fromkeys(
            (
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
        )
        self._blank_scopes = {version: scope | {"http_version": version} for version in _VERSIONS.values()}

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
            terms = self._known_terms.get(block) if len(block) <= _LONGEST_CACHED_BLOCK else None
            terms = terms or self._read_block(block)
            headers = terms.headers.copy()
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

        scope = terms.blank_scope.copy()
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
        scope["extensions"] = terms.extensions.copy()
        if tls:
            scope["scheme"] = "https"
            scope["extensions"]["tls"] = tls.copy()
        if terms.forwarded and self.trust.covers(client):
            scope["client"] = terms.forwarded.client or client
            scope["scheme"] = terms.forwarded.scheme or scope["scheme"]
        if path is not target and target[:6].lower() == b"https:" and scope["scheme"] != "https":
            raise Refusal(421, "an https target needs a secured connection")
        return scope, method, target, terms

    def _read_block(self, block: bytes) -> Terms:
        """Read what follows the target. A client mostly sends the same again, so the result is kept."""
        lines = block.split(b"\r\n")
        if (version := _VERSIONS.get(lines[0])) is None:
            raise _bad_version(lines[0])
        if len(lines) - 3 > self._max_headers:
            raise Refusal(431, f"the request has more than {self._max_headers} headers")
        known = self._lines
        headers = [known[line] if len(line) <= _LONGEST_CACHED else _split(line) for line in lines[1:-2]]
        terms = Terms(version, headers)
        fields = dict(terms.headers)
        if len(fields) != len(terms.headers):
            _merge_repeats(terms.headers, fields)
        if (host := fields.get(b"host")) != self._valid_host:
            self._check_host(host, version)
        if not _NOTABLE.isdisjoint(fields):
            _read_notable(terms, fields)
        terms.blank_scope = self._blank_scopes[version]
        terms.extensions = _EXTENSIONS[version][fields.get(b"accept-encoding", b"") not in (b"", b"identity")]
        if (_FORWARDED_FOR in fields or _FORWARDED_PROTO in fields) and self._reads_forwarded:
            terms.forwarded = self.trust.read(
                fields.get(_FORWARDED_FOR, b""), fields.get(_FORWARDED_PROTO, b"")
            )
        if len(block) <= _LONGEST_CACHED_BLOCK:
            if len(self._known_terms) >= _CACHED_BLOCKS:
                self._known_terms.clear()
            self._known_terms[block] = terms
        return terms

    def too_large(self, start: bytes | bytearray) -> Refusal:
        """The refusal for a head that begins with `start` and has passed the size limit."""
        if start.find(b"\r\n", 0, min(self._max_url_size + 32, self.max_size)) < 0:
            return self._url_too_long()
        return Refusal(431, f"the request line and headers are larger than {self.max_size} bytes")

    def _url_too_long(self) -> Refusal:
        return Refusal(
            414, f"the request target is longer than {min(self._max_url_size, self.max_size)} bytes"
        )

    def _check_host(self, host: bytes | None, version: str) -> None:
        if host is None:
            if version != "1.0":
                raise Refusal(400, "the request has no Host header")
        elif _is_host(host):
            self._valid_host = host
        else:
            raise Refusal(400, "the host is not valid")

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
        self._check_host(absolute[1], "1.1")
        headers[:] = [(b"host", absolute[1]), *(header for header in headers if header[0] != b"host")]
        return absolute[2] if absolute[2].startswith(b"/") else b"/" + absolute[2]


def _bad_version(version: bytes) -> Refusal:
    if re.fullmatch(rb"HTTP/[02-9]\.\d", version):
        return Refusal(505, "only HTTP/1.0 and HTTP/1.1 are supported")
    return Refusal(400, "the request line is malformed")


def _merge_repeats(headers: list[Header], fields: dict[bytes, bytes]) -> None:
    names = [name for name, _ in headers]
    if names.count(b"host") > 1:
        raise Refusal(400, "the request has more than one Host header")
    for notable in _MERGED.intersection(names):
        fields[notable] = b",".join(value for name, value in headers if name == notable)


def _read_notable(terms: Terms, fields: dict[bytes, bytes]) -> None:
    version = terms.version
    length = fields.get(b"content-length")
    if (codings := fields.get(b"transfer-encoding")) is not None:
        if length is not None or version == "1.0" or list_items(codings)[-1:] != [b"chunked"]:
            raise Refusal(400, "the length of the body is ambiguous")
        if codings.lower() != b"chunked":
            raise Refusal(501, "only the chunked transfer coding is supported")
        terms.body_length = CHUNKED
    elif length is not None:
        if not length.isdigit() or len(length) > 20:
            raise Refusal(400, "the Content-Length is not valid")
        terms.body_length = int(length)

    if (connection := fields.get(b"connection")) == b"keep-alive":
        terms.keep_alive = True
    elif connection:
        options = list_items(connection)
        terms.keep_alive = b"close" not in options and (version == "1.1" or b"keep-alive" in options)
        # Any other upgrade, such as h2c, is declined by serving the request as it is.
        if b"upgrade" in options and version == "1.1":
            terms.websocket = b"websocket" in list_items(fields.get(b"upgrade", b""))
            if terms.websocket and terms.body_length:
                raise Refusal(400, "a WebSocket handshake cannot have a body")

    if (expectation := fields.get(b"expect")) and version == "1.1":
        if set(list_items(expectation)) - {b"100-continue"}:
            raise Refusal(417, "only the expectation 100-continue is supported")
        terms.expects_continue = True
