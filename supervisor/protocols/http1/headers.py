"""Splits a request's headers, and works out what they ask of the connection (RFC 9110 and 9112)."""

import re
from collections.abc import Callable
from io import BytesIO
from typing import Any

from supervisor.protocols.asgi import Header
from supervisor.protocols.forwarded import Forwarded, Trust
from supervisor.protocols.refusal import Refusal
from supervisor.protocols.response_headers import is_token, list_items

CHUNKED = -1

_CACHED_LINES = 2048
_CACHED_TERMS = 512
_LONGEST_CACHED_LINE = 256  # Longer ones take more time to hash than to split.
_LONGEST_REMEMBERED_BLOCK = 8 * 1024
_VERSIONS = {b"HTTP/1.1\r\n": "1.1", b"HTTP/1.0\r\n": "1.0"}
_NOTABLE = frozenset((b"connection", b"content-length", b"expect", b"transfer-encoding", b"upgrade"))
_FORWARDED_FOR, _FORWARDED_PROTO = b"x-forwarded-for", b"x-forwarded-proto"
_IN_TERMS = _NOTABLE | {b"accept-encoding", b"host", _FORWARDED_FOR, _FORWARDED_PROTO}

# By version, and by whether the client takes compressed content. Compression middleware lets a file that
# is sent by its path pass as it is, so that extension is offered only where nothing is lost by it.
# These are functions because an app may write to the dicts, so each request needs its own.
_HINT, _TRAILERS, _BY_PATH = "http.response.early_hint", "http.response.trailers", "http.response.pathsend"
_EXTENSIONS: dict[str, tuple[Callable[[], dict[str, Any]], ...]] = {
    "1.0": (lambda: {_BY_PATH: {}}, dict),
    "1.1": (lambda: {_HINT: {}, _TRAILERS: {}, _BY_PATH: {}}, lambda: {_HINT: {}, _TRAILERS: {}}),
}

_is_host = re.compile(rb"(\[[-\w.~:%!$&'()*+,;=]+\]|([-\w.~!$&'()*+,;=]|%[0-9A-Fa-f]{2})*)(:\d*)?").fullmatch


class Terms:
    """What follows from a request's version and from the headers in _IN_TERMS. Requests share it."""

    __slots__ = (
        "body_length",
        "expects_continue",
        "forwarded",
        "keep_alive",
        "new_extensions",
        "version",
        "websocket",
    )

    new_extensions: Callable[[], dict[str, Any]]

    def __init__(self, version: str) -> None:
        self.version = version
        self.keep_alive = version == "1.1"
        self.body_length = 0
        self.expects_continue = self.websocket = False
        self.forwarded: Forwarded | None = None


class HeaderReader:
    """Reads a block: all of a head that follows the target.

    A client mostly repeats itself, so only the lines are read in which a block differs from the last one with
    as many. Behind a proxy many clients take turns, and for them recent lines and terms are kept too.
    """

    _last: tuple[list[Header], Terms]

    def __init__(self, max_headers: int, trust: Trust | None) -> None:
        """Without `trust`, X-Forwarded headers mean nothing."""
        self._max_headers = max_headers
        self._trust = trust
        self._valid_host = b""
        self._last_block: bytes | None = None
        self._last_by_count: dict[int, tuple[list[bytes], list[Header], Terms | None]] = {}
        self._known_lines: dict[bytes, Header] = {}
        self._known_terms: dict[tuple[object, ...], Terms] = {}

    def read(self, block: bytes) -> tuple[list[Header], Terms]:
        """The caller must change neither. Raises Refusal."""
        if block == self._last_block:
            return self._last
        version_line, *lines, _ = BytesIO(block)  # Finds the ends of long lines faster than `split`.
        if (version := _VERSIONS.get(version_line)) is None:
            raise bad_version(version_line.removesuffix(b"\r\n"))
        if (count := len(lines)) > self._max_headers:
            raise Refusal(431, f"the request has more than {self._max_headers} headers")
        last_lines, headers, terms = self._last_by_count.get(count) or _nothing_read(count)
        headers = headers.copy()
        for index in range(count):
            if lines[index] != last_lines[index]:
                line, last_name = lines[index], headers[index][0]
                header = self._known_lines.get(line) if len(line) <= _LONGEST_CACHED_LINE else None
                headers[index] = header = header or self._split(line, last_name)
                if terms and (last_name in _IN_TERMS or header[0] in _IN_TERMS):
                    terms = None
        is_small = len(block) <= _LONGEST_REMEMBERED_BLOCK
        if terms is None or terms.version != version:
            terms = self._find_terms(version, headers) if is_small else self._read_terms(version, headers)
        if is_small:
            self._last_by_count[count] = lines, headers, terms
        self._last_block, self._last = block, (headers, terms)
        return self._last

    def _split(self, line: bytes, valid_name: bytes) -> Header:
        name, _, value = line.partition(b":")
        name = name.lower()
        if not ((name == valid_name or is_token(name)) and value.endswith(b"\r\n")):
            raise Refusal(400, "a header line is malformed or folded")
        header = name, value.strip()
        if len(line) <= _LONGEST_CACHED_LINE:
            if len(self._known_lines) >= _CACHED_LINES:
                self._known_lines.clear()
            self._known_lines[line] = header
        return header

    def _find_terms(self, version: str, headers: list[Header]) -> Terms:
        telling = [header for header in headers if header[0] in _IN_TERMS]
        if (terms := self._known_terms.get(key := (version, *telling))) is None:
            if len(self._known_terms) >= _CACHED_TERMS:
                self._known_terms.clear()
            terms = self._known_terms[key] = self._read_terms(version, telling)
        return terms

    def _read_terms(self, version: str, headers: list[Header]) -> Terms:
        terms = Terms(version)
        fields = dict(headers)
        if len(fields) != len(headers):
            _merge_repeats(headers, fields)
        if (host := fields.get(b"host")) != self._valid_host:
            self.check_host(host, version)
        if not _NOTABLE.isdisjoint(fields):
            _read_notable(terms, fields)
        takes_compressed = fields.get(b"accept-encoding", b"") not in (b"", b"identity")
        terms.new_extensions = _EXTENSIONS[version][takes_compressed]
        if (_FORWARDED_FOR in fields or _FORWARDED_PROTO in fields) and self._trust:
            terms.forwarded = self._trust.read(
                fields.get(_FORWARDED_FOR, b""), fields.get(_FORWARDED_PROTO, b"")
            )
        return terms

    def check_host(self, host: bytes | None, version: str) -> None:
        if host is None:
            if version != "1.0":
                raise Refusal(400, "the request has no Host header")
        elif _is_host(host):
            self._valid_host = host
        else:
            raise Refusal(400, "the host is not valid")


def _nothing_read(count: int) -> tuple[list[bytes], list[Header], None]:
    """Lines that equal no real one."""
    return [b""] * count, [(b"unread", b"")] * count, None


def bad_version(version: bytes) -> Refusal:
    if re.fullmatch(rb"HTTP/[02-9]\.\d", version):
        return Refusal(505, "only HTTP/1.0 and HTTP/1.1 are supported")
    return Refusal(400, "the request line is malformed")


def _merge_repeats(headers: list[Header], fields: dict[bytes, bytes]) -> None:
    names = [name for name, _ in headers]
    if names.count(b"host") > 1:
        raise Refusal(400, "the request has more than one Host header")
    for notable in _IN_TERMS.intersection(names):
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
