"""Writes the parts of an HTTP/1 response as bytes (RFC 9112)."""

from collections.abc import Iterable
from functools import lru_cache
from http import HTTPStatus

from supervisor.protocols.response_headers import ResponseField

CHUNKED_LINE = b"transfer-encoding: chunked\r\n"
CLOSE_LINE = b"connection: close\r\n"
KEEP_ALIVE_LINE = b"connection: keep-alive\r\n"

_PHRASES = {status.value: status.phrase for status in HTTPStatus}
_STATUS_LINES = {code: f"HTTP/1.1 {code} {_PHRASES.get(code, '')}\r\n".encode() for code in range(100, 600)}

length_line = lru_cache(1024)(b"content-length: %d\r\n".__mod__)


def render_head(status: int, fields: list[ResponseField], own_lines: bytes = b"") -> bytes:
    """`own_lines` are the server's headers about the body's length and the connection."""
    lines = [_STATUS_LINES[status]]
    for _, _, line in fields:
        lines.append(line)
    lines.append(own_lines)
    lines.append(b"\r\n")
    return b"".join(lines)


def last_chunk(trailers: Iterable[ResponseField] | None) -> bytes:
    return b"0\r\n%b\r\n" % b"".join([line for _, _, line in trailers]) if trailers else b"0\r\n\r\n"
