"""Reads a request head from a header block, and makes the block of a response (RFC 9113, 8)."""

import re
from itertools import chain
from typing import Any

from jh2.hpack import NeverIndexedHeaderTuple  # type: ignore[import-untyped]

from supervisor.protocols.asgi import Header
from supervisor.protocols.http2.errors import Malformed
from supervisor.protocols.refusal import Refusal
from supervisor.protocols.request_head import RequestHead, RequestRules, refuse_connect
from supervisor.protocols.response_headers import ResponseField, is_field_value, is_token

Field = tuple[Any, ...]
"""Name and value. jh2's compiled decoder adds whether the field must stay out of compression tables."""

_CACHE_ENTRIES = 2048
_LONGEST_CACHED = 256
_PSEUDO = frozenset((b":method", b":scheme", b":authority", b":path"))
_HOP_BY_HOP = frozenset((b"connection", b"keep-alive", b"proxy-connection", b"transfer-encoding", b"upgrade"))
_NOT_SENT = _HOP_BY_HOP | {b"te"}

# These are the methods that llhttp knows, so that a request gets the same answer as over HTTP/1.
_METHODS = frozenset(
    b"ACL BIND CHECKOUT COPY DELETE GET HEAD LINK LOCK M-SEARCH MERGE MKACTIVITY MKCALENDAR MKCOL MOVE "
    b"NOTIFY OPTIONS PATCH POST PROPFIND PROPPATCH PURGE PUT QUERY REBIND REPORT SEARCH SOURCE SUBSCRIBE "
    b"TRACE UNBIND UNLINK UNLOCK UNSUBSCRIBE".split()
)
_FOREIGN_METHODS = frozenset(
    b"ANNOUNCE DESCRIBE FLUSH GET_PARAMETER PAUSE PLAY PRI RECORD REDIRECT SETUP SET_PARAMETER "
    b"TEARDOWN".split()
)

_is_name = re.compile(rb"[-!#$%&'*+.^_`|~0-9a-z]+").fullmatch
_is_value = re.compile(rb"(?![ \t])[^\0\r\n]*(?<![ \t])").fullmatch
_is_path = re.compile(rb"/[^\0- ]*|\*").fullmatch
_find_bad_in_target = re.compile(rb"[\x7f-\xff]").search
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


class _CheckedFields(dict[Field, Header]):
    def __missing__(self, field: Field) -> Header:
        name, value, *is_secret = field
        if not _is_name(name) or not _is_value(value):
            raise Malformed("a header is malformed or out of place")
        if name in _HOP_BY_HOP or (name == b"te" and value.lower() != b"trailers"):
            raise Malformed("a header belongs to HTTP/1")
        if len(name) + len(value) <= _LONGEST_CACHED and not any(is_secret):
            if len(self) >= _CACHE_ENTRIES:
                self.clear()
            self[field] = name, value
        return name, value


_check_field = _CheckedFields().__getitem__


def check_fields(fields: list[Field]) -> list[Header]:
    """Raises Malformed."""
    return list(map(_check_field, fields))


def read_head(fields: list[Field], rules: RequestRules) -> RequestHead:
    """Raises Malformed or Refusal."""
    pseudo = {}
    for field in fields:
        if (name := field[0]) not in _PSEUDO or name in pseudo:
            break
        pseudo[name] = field[1]
    method, target = pseudo.get(b":method", b""), pseudo.get(b":path", b"")
    refuse_connect(method)
    if not ((method in _METHODS or is_token(method)) and _is_path(target) and pseudo.get(b":scheme")):
        raise Malformed("the method, scheme or path is missing or malformed")
    headers = _as_apps_expect(check_fields(fields[len(pseudo) :]), pseudo.get(b":authority"))
    content = b"".join(chain.from_iterable(headers))
    # The sizes include the punctuation of HTTP/1, so that a limit means the same in both versions.
    line_size = len(method) + len(target) + 12
    if (size := line_size + len(content) + 4 * len(headers) + 2) > rules.max_size:
        raise rules.too_large(line_size)
    if method not in _METHODS and method not in _FOREIGN_METHODS and len(method) < 64:
        raise Refusal(501, "the method is unknown")
    if fault := _request_line_fault(method, target) or _value_fault(headers, content):
        raise Refusal(400, f"malformed request: {fault}")
    if len(target) > rules.max_url_size:
        raise rules.url_too_long()
    if len(headers) > rules.max_headers:
        raise rules.too_many_headers()
    return method, target, headers, rules.summarize("2", headers, size)


def _as_apps_expect(headers: list[Header], authority: bytes | None) -> list[Header]:
    """With the authority as the Host header, and with all cookies in one header."""
    kept = [] if authority is None else [_check_field((b"host", authority, False))]
    cookies = []
    for header in headers:
        if header[0] == b"cookie":
            cookies.append(header[1])
        elif header[0] != b"host" or authority is None:
            kept.append(header)
        elif header[1].lower() != authority.lower():
            raise Malformed("the Host header differs from the authority")
    return [*kept, (b"cookie", b"; ".join(filter(None, cookies)))] if cookies else kept


def _request_line_fault(method: bytes, target: bytes) -> str | None:
    """This and `_value_fault` find what llhttp finds in HTTP/1, and use its words."""
    if bad := _find_bad_in_target(target):
        before = target[: bad.start()]
        part = "fragment start" if b"#" in before else "query" if b"?" in before else "path"
        return f"Invalid char in url {part}"
    if method == b"PRI":
        return "Expected HTTP/2 Connection Preface"
    return None if method in _METHODS else "Invalid method for HTTP/x.x request"


def _value_fault(headers: list[Header], content: bytes) -> str | None:
    is_clean = is_field_value(content)
    has_length = False
    for name, value in headers:
        if name == b"content-length":
            if has_length or not value:
                return "Duplicate Content-Length" if value else "Empty Content-Length"
            if not value.isdigit():
                return "Invalid character in Content-Length"
            if int(value.lstrip(b"0")[:21] or 0) >= 2**64:
                return "Content-Length overflow"
            has_length = True
        elif not is_clean and not is_field_value(value):
            return "Invalid header value char"
    return None
