"""Parses the bytes of an HTTP/1 request head, or refuses them (RFC 9112)."""

import re
from io import BytesIO

import httptools

from supervisor.protocols.asgi import Header
from supervisor.protocols.http1.httptools_internals import is_version_error
from supervisor.protocols.refusal import Refusal
from supervisor.protocols.request_head import (
    LARGEST_CACHED_HEAD,
    SUMMARIZED,
    HeaderSummary,
    RequestHead,
    RequestRules,
    refuse_connect,
)
from supervisor.protocols.response_headers import is_token
from supervisor.settings import Settings

_CACHED_LINES = 2048
_LONGEST_CACHED_LINE = 256  # Longer lines take more time to hash than to split.
_VERSIONS = {b"HTTP/1.1\r\n": "1.1", b"HTTP/1.0\r\n": "1.0"}
_CR, _NEWLINE = b"\r\n"
_BAD_REQUEST_LINE = "the request line is malformed"


def new_validator() -> httptools.HttpRequestParser:
    """A parser with no callbacks: it only checks syntax, at the speed of C."""
    parser = httptools.HttpRequestParser(None)
    # This leniency only lets the parser go on after a request with Connection: close.
    parser.set_dangerous_leniencies(lenient_keep_alive=True)
    return parser


def check_start(validator: httptools.HttpRequestParser, start: bytearray, checked: int) -> None:
    """Check an incomplete head, of which `validator` has seen `checked` bytes. Raises Refusal."""
    try:
        validator.feed_data(start[checked:])
    except httptools.HttpParserError as error:
        raise _refusal_for(error, bytes(start)) from None
    except httptools.HttpParserUpgrade:
        raise Refusal(400, "the request head is malformed") from None


def _refusal_for(error: httptools.HttpParserError, head: bytes) -> Refusal:
    method, space, _ = head[:64].partition(b" ")
    if isinstance(error, httptools.HttpParserInvalidMethodError) and space and is_token(method):
        return Refusal(501, "the method is unknown")
    if is_version_error(error):
        return _bad_version(head.partition(b"\r")[0].rpartition(b" ")[2])
    return Refusal(400, f"malformed request: {error}")


def _bad_version(version: bytes) -> Refusal:
    if re.fullmatch(rb"HTTP/[02-9]\.\d", version):
        return Refusal(505, "only HTTP/1.0 and HTTP/1.1 are supported")
    return Refusal(400, _BAD_REQUEST_LINE)


class HeadParser:
    """One parser serves all connections, since it is only ever given whole heads.

    A block is all of a head that follows the target. Clients mostly repeat themselves, so only those lines
    are read in which a block differs from the last one with as many lines. Behind a proxy many clients take
    turns, and for them recent lines are kept too.
    """

    _last: tuple[list[Header], HeaderSummary]

    def __init__(self, settings: Settings) -> None:
        self.rules = RequestRules(settings)
        self._spare_validator: httptools.HttpRequestParser | None = None
        self._last_block: bytes | None = None
        self._last_by_count: dict[int, tuple[list[bytes], list[Header], HeaderSummary | None]] = {}
        self._known_lines: dict[bytes, Header] = {}

    def parse(self, head: bytes) -> RequestHead:
        """The caller must not change the result, since later requests share its parts. Raises Refusal."""
        validator, self._spare_validator = self._spare_validator or new_validator(), None
        is_upgrade = False
        try:
            validator.feed_data(head)
        except httptools.HttpParserUpgrade:
            is_upgrade = True
        except httptools.HttpParserError as error:
            raise _refusal_for(error, head) from None
        try:
            method, target, block = head.split(b" ", 2)
        except ValueError:
            raise Refusal(400, _BAD_REQUEST_LINE) from None
        if len(target) > self.rules.max_url_size:
            raise self.rules.url_too_long()
        if block != self._last_block:
            self._last, self._last_block = self._read_block(block), block
        headers, summary = self._last
        if _NEWLINE in target:  # The validator took this for an HTTP/0.9 request line and a header.
            raise Refusal(400, _BAD_REQUEST_LINE)
        # Only a validator that expects a new head can be used again. After a bare PRI line it does not,
        # because it takes that for the start of HTTP/2.
        if is_upgrade:
            refuse_connect(method)
        elif headers and not summary.body_length:
            self._spare_validator = validator
        return method, target, headers, summary

    def _read_block(self, block: bytes) -> tuple[list[Header], HeaderSummary]:
        version_line, *lines, _ = BytesIO(block)  # This finds the ends of long lines faster than `split`.
        if (version := _VERSIONS.get(version_line)) is None:
            raise _bad_version(version_line.removesuffix(b"\r\n"))
        if (count := len(lines)) > self.rules.max_headers:
            raise self.rules.too_many_headers()
        if (last := self._last_by_count.get(count)) is None:
            last = [b""] * count, [(b"unread", b"")] * count, None  # No real line equals these.
        last_lines, headers, summary = last
        headers = headers.copy()
        for index in range(count):
            if lines[index] != last_lines[index]:
                line, last_name = lines[index], headers[index][0]
                header = self._known_lines.get(line) if len(line) <= _LONGEST_CACHED_LINE else None
                headers[index] = header = header or self._split(line, last_name)
                if summary is not None and (last_name in SUMMARIZED or header[0] in SUMMARIZED):
                    summary = None
        if summary is None or summary.version != version:
            summary = self.rules.summarize(version, headers, len(block))
        if len(block) <= LARGEST_CACHED_HEAD:
            self._last_by_count[count] = lines, headers, summary
        return headers, summary

    def _split(self, line: bytes, valid_name: bytes) -> Header:
        name, _, value = line.partition(b":")
        name = name.lower()
        if not ((name == valid_name or is_token(name)) and line[-2] == _CR):
            raise Refusal(400, "a header line is malformed or folded")
        header = name, value.strip()
        if len(line) <= _LONGEST_CACHED_LINE:
            if len(self._known_lines) >= _CACHED_LINES:
                self._known_lines.clear()
            self._known_lines[line] = header
        return header
