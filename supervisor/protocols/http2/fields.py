"""Translates between header blocks and HTTP/1.1 heads, so that both versions follow one set of rules."""

import re
from typing import Any

from jh2.hpack import NeverIndexedHeaderTuple  # type: ignore[import-untyped]

from supervisor.protocols.http2.errors import Malformed
from supervisor.protocols.refusal import Refusal
from supervisor.protocols.response_headers import ResponseField, is_token

Field = tuple[Any, ...]
"""Name and value. jh2's compiled decoder adds whether the field must stay out of compression tables."""

_CACHE_ENTRIES = 2048
_LONGEST_CACHED = 256
_PSEUDO = frozenset((b":method", b":scheme", b":authority", b":path"))
_HOP_BY_HOP = frozenset((b"connection", b"keep-alive", b"proxy-connection", b"transfer-encoding", b"upgrade"))
_NOT_SENT = _HOP_BY_HOP | {b"te"}

_is_name = re.compile(rb"[-!#$%&'*+.^_`|~0-9a-z]+").fullmatch
_is_value = re.compile(rb"(?![ \t])[^\0\r\n]*(?<![ \t])").fullmatch
_is_path = re.compile(rb"/[^\0- ]*|\*").fullmatch
_is_all_indexed = re.compile(rb"[\x80-\xfe]*").fullmatch


def is_whole_block(block: bytes) -> bool:
    """jh2 panics, with a report on standard error, at a block that ends inside a field."""
    try:
        return bool(_is_all_indexed(block)) or _end_of_fields(block) == len(block)
    except (IndexError, ValueError):
        return False


def _end_of_fields(block: bytes) -> int:
    position = 0
    has_fields = False
    while position < len(block):
        first = block[position]
        if 0x20 <= first < 0x40:
            if has_fields:
                raise ValueError("a table size follows a field")
            _, position = _integer(block, position, 0x1F)
            continue
        has_fields = True
        index, position = _integer(
            block, position, 0x7F if first >= 0x80 else 0x3F if first >= 0x40 else 0x0F
        )
        if first < 0x80:
            for _ in range(1 if index else 2):
                size, position = _integer(block, position, 0x7F)
                position += size
    return position


def _integer(block: bytes, position: int, mask: int) -> tuple[int, int]:
    if (value := block[position] & mask) < mask:
        return value, position + 1
    for shift in (0, 7, 14, 21):
        position += 1
        value += (block[position] & 0x7F) << shift
        if block[position] < 0x80:
            return value, position + 1
    raise ValueError("a number is too large")


def response_block(status: int | None, fields: list[ResponseField], length: int | None = None) -> list[Field]:
    """Trailers have no status."""
    block: list[Field] = [] if status is None else [(b":status", b"%d" % status)]
    for name, value, _ in fields:
        if name not in _NOT_SENT:
            block.append(NeverIndexedHeaderTuple(name, value) if name == b"set-cookie" else (name, value))
    if length is not None:
        block.append((b"content-length", b"%d" % length))
    return block


class _Lines(dict[Field, bytes]):
    """Checks a field and gives its line. Nothing in it can then be taken for the start of another."""

    def __missing__(self, field: Field) -> bytes:
        name, value, *is_secret = field
        if not _is_name(name) or not _is_value(value):
            raise Malformed("a header is malformed or out of place")
        if name in _HOP_BY_HOP or (name == b"te" and value.lower() != b"trailers"):
            raise Malformed("a header belongs to HTTP/1")
        line = b"%b: %b\r\n" % (name, value)
        if len(line) <= _LONGEST_CACHED and not any(is_secret):
            if len(self) >= _CACHE_ENTRIES:
                self.clear()
            self[field] = line
        return line


_line_of = _Lines().__getitem__


def check_trailers(fields: list[Field]) -> None:
    for field in fields:
        _line_of(field)


def request_head(fields: list[Field]) -> tuple[bytes, bool]:
    """The request as an HTTP/1.1 head, and whether it states its length. Raises Malformed or Refusal."""
    pseudo = {}
    for field in fields:
        if (name := field[0]) not in _PSEUDO or name in pseudo:
            break
        pseudo[name] = field[1]
    method, path = pseudo.get(b":method", b""), pseudo.get(b":path", b"")
    if method == b"CONNECT":
        raise Refusal(501, "CONNECT is not supported")
    if not (is_token(method) and _is_path(path) and pseudo.get(b":scheme")):
        raise Malformed("the method, scheme or path is missing or malformed")
    fields = fields[len(pseudo) :]
    authority = pseudo.get(b":authority")
    lines = b"".join(map(_line_of, fields))
    # `in` would first try the bytes as a number, and raising that error costs more than the search.
    if lines.find(b"cookie: ") >= 0 or lines.find(b"host: ") >= 0:
        lines = b"".join(map(_line_of, _merged(fields, authority)))
    host = b"" if authority is None else _line_of((b"host", authority, False))
    head = b"%b %b HTTP/1.1\r\n%b%b\r\n" % (method, path, host, lines)
    return head, head.find(b"\ncontent-length: ") >= 0


def _merged(fields: list[Field], authority: bytes | None) -> list[Field]:
    """With the cookies in one header, as apps expect them, and no Host beside an authority."""
    kept, cookies = [], []
    for field in fields:
        if field[0] == b"cookie":
            cookies.append(field[1])
        elif field[0] != b"host" or authority is None:
            kept.append(field)
        elif field[1].lower() != authority.lower():
            raise Malformed("the Host header differs from the authority")
    return [*kept, (b"cookie", b"; ".join(filter(None, cookies)), True)] if cookies else kept
