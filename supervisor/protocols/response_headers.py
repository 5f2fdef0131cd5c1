"""Checks an app's response headers and turns them into lines."""

import re
from collections.abc import Callable, Iterable
from functools import lru_cache

from supervisor.protocols.asgi import AppError, as_bytes
from supervisor.settings import StartupError

Renderer = Callable[[Iterable[Iterable[bytes]], bytes], tuple[bytes, int | None, bool]]
_Checked = tuple[bytes, bytes, int]
"""A header's value, its line and its meaning."""

# What a header means to the server. Zero and above is a Content-Length.
_PLAIN, _CLOSE, _DATE = -1, -2, -3

_CACHED_NAMES = 256
_LONGEST_CACHED = 4096

is_token = re.compile(rb"[-!#$%&'*+.^_`|~0-9A-Za-z]+").fullmatch
_is_value = re.compile(rb"[\t\x20-\x7e\x80-\xff]*").fullmatch
_SPECIAL = frozenset((b"content-length", b"transfer-encoding", b"connection", b"date"))
_last_checked: dict[bytes, _Checked] = {}
"""By name: most headers have the same value in every response, and the rest seldom repeat one."""


def render(headers: Iterable[Iterable[bytes]], date_line: bytes) -> tuple[bytes, int | None, bool]:
    """The header lines, the Content-Length if given, and whether the app asks to close.

    Content-Length, Transfer-Encoding and the app's word on keep-alive are left out: framing is the server's.
    """
    lines = b""
    length = None
    close = False
    for name, value in headers:
        try:
            checked_value, line, meaning = _last_checked[name]
            is_new = value != checked_value
        except (KeyError, TypeError, ValueError):  # A mutable buffer has no hash.
            is_new = True
        if is_new:
            _, line, meaning = _check(name, value)
        if meaning >= 0:
            if length is not None and length != meaning:
                raise AppError(f"the response has two Content-Length headers: {length} and {meaning}")
            length = meaning
            continue
        lines += line
        if meaning == _CLOSE:
            close = True
        elif meaning == _DATE:
            date_line = b""
    return lines + date_line, length, close


def renderer(defaults: Iterable[str]) -> Renderer:
    """`render`, which also adds each NAME:VALUE of `defaults` that a response lacks. Raises StartupError."""
    additions = []
    for default in defaults:
        name, _, value = default.encode().partition(b":")
        if name.lower() in _SPECIAL:
            raise StartupError(f"--header cannot set {name.decode()}: the server writes that one itself")
        additions.append((b"\n%b:" % name.lower(), _check(name, value)[1]))

    def render_with_defaults(
        headers: Iterable[Iterable[bytes]], date_line: bytes
    ) -> tuple[bytes, int | None, bool]:
        lines, length, close = render(headers, date_line)
        present = b"\n" + lines.lower()
        return lines + b"".join([line for start, line in additions if start not in present]), length, close

    return render_with_defaults if additions else render


def _check(name: bytes, value: bytes) -> _Checked:
    if type(name) is not bytes or type(value) is not bytes:
        name, value = as_bytes(name, "a header name"), as_bytes(value, f"the value of header {name!r}")
    start = _line_start(name)
    if not _is_value(value):
        raise AppError(f"the value of header {name!r} holds a line break or another control character")
    if start:
        checked = value, start + value.strip() + b"\r\n", _PLAIN
    else:
        checked = value, *_interpret(name, value.strip())
    if len(value) <= _LONGEST_CACHED:
        if len(_last_checked) >= _CACHED_NAMES:
            _last_checked.clear()
        _last_checked[name] = checked
    return checked


@lru_cache(_CACHED_NAMES)
def _line_start(name: bytes) -> bytes | None:
    """None for a header that means something to the server."""
    if not is_token(name):
        raise AppError(f"{name!r} is not a valid header name")
    return None if name.lower() in _SPECIAL else name + b": "


def _interpret(name: bytes, value: bytes) -> tuple[bytes, int]:
    match name.lower():
        case b"content-length":
            if not value.isdigit() or len(value) > 19:
                raise AppError(f"{value!r} is not a valid Content-Length")
            return b"", int(value)
        case b"date":
            return b"%b: %b\r\n" % (name, value), _DATE
        case b"connection":
            options = list_items(value)
            others = b", ".join(option for option in options if option not in (b"close", b"keep-alive"))
            line = b"%b: %b\r\n" % (name, others) if others else b""
            return line, _CLOSE if b"close" in options else _PLAIN
    return b"", _PLAIN


def list_items(value: bytes) -> list[bytes]:
    """The items of a comma-separated header value, in lower case."""
    return [stripped for item in value.lower().split(b",") if (stripped := item.strip())]
