"""Reads a request head from a header block, and makes the block of a response (RFC 9113, 8)."""

import re
from itertools import chain
from typing import Any

from jh2.hpack import NeverIndexedHeaderTuple  # type: ignore[import-untyped]

from supervisor.protocols.asgi import Header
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
_is_plain_path = re.compile(rb"/[!-~]*|\*").fullmatch


class Malformed(Exception):
    """A request breaks the rules of HTTP/2, which ends its stream only."""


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


check_field = _CheckedFields().__getitem__


def read_head(fields: list[Field], rules: RequestRules) -> RequestHead:
    """Raises Malformed or Refusal."""
    pseudo = {}
    for field in fields:
        if (name := field[0]) not in _PSEUDO or name in pseudo:
            break
        pseudo[name] = field[1]
    method, target = pseudo.get(b":method", b""), pseudo.get(b":path", b"")
    is_plain = method in _METHODS and _is_plain_path(target)
    if not (is_plain and pseudo.get(b":scheme")):
        refuse_connect(method)
        if not (is_token(method) and _is_path(target) and pseudo.get(b":scheme")):
            raise Malformed("the method, scheme or path is missing or malformed")
    headers = _as_apps_expect(fields[len(pseudo) :], pseudo.get(b":authority"))
    content = b"".join(chain.from_iterable(headers))
    # The sizes include the punctuation of HTTP/1, so that a limit means the same in both versions.
    line_size = len(method) + len(target) + 12
    if (size := line_size + len(content) + 4 * len(headers) + 2) > rules.max_size:
        raise rules.too_large(line_size)
    if not is_plain:
        raise _request_line_refusal(method, target)
    if fault := _value_fault(headers, content):
        raise Refusal(400, f"malformed request: {fault}")
    if len(target) > rules.max_url_size:
        raise rules.url_too_long()
    if len(headers) > rules.max_headers:
        raise rules.too_many_headers()
    return method, target, headers, rules.summarize("2", headers, size)


def _as_apps_expect(fields: list[Field], authority: bytes | None) -> list[Header]:
    """Check the fields, make the authority the Host header, and join the cookies. Raises Malformed."""
    kept = [] if authority is None else [check_field((b"host", authority, False))]
    cookies = []
    for header in map(check_field, fields):
        if header[0] == b"cookie":
            cookies.append(header[1])
        elif header[0] != b"host" or authority is None:
            kept.append(header)
        elif header[1].lower() != authority.lower():
            raise Malformed("the Host header differs from the authority")
    return [*kept, (b"cookie", b"; ".join(filter(None, cookies)))] if cookies else kept


def _request_line_refusal(method: bytes, target: bytes) -> Refusal:
    """This and `_value_fault` refuse what llhttp refuses in HTTP/1, in its words."""
    if method not in _METHODS and method not in _FOREIGN_METHODS and len(method) < 64:
        return Refusal(501, "the method is unknown")
    fault = (
        "Expected HTTP/2 Connection Preface" if method == b"PRI" else "Invalid method for HTTP/x.x request"
    )
    if (start := re.split(rb"[\x7f-\xff]", target)[0]) != target:
        part = "fragment start" if b"#" in start else "query" if b"?" in start else "path"
        fault = f"Invalid char in url {part}"
    return Refusal(400, f"malformed request: {fault}")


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
