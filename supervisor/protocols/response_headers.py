"""Checks an app's response headers and turns them into fields that any version of HTTP can send."""

import re
import time
from collections.abc import Iterable
from email.utils import formatdate
from functools import lru_cache

from supervisor.protocols.asgi import AppError, as_bytes
from supervisor.settings import StartupError

ResponseField = tuple[bytes, bytes, bytes]
"""The name in lower case, the value, and both as a line of text with the name as the app spelled it.
Fields are reused from one response to the next, so keeping the line saves building it each time."""

_Checked = tuple[bytes, ResponseField | None, int]
"""A header's value as the app gave it, the field to send for it, and its meaning."""

# What a header means to the server. Zero and above is a Content-Length.
_PLAIN, _CLOSE, _DATE = -1, -2, -3

_CACHED_NAMES = 256
_LONGEST_CACHED = 4096

is_token = re.compile(rb"[-!#$%&'*+.^_`|~0-9A-Za-z]+").fullmatch
is_field_value = re.compile(rb"[\t\x20-\x7e\x80-\xff]*").fullmatch
_SPECIAL = frozenset((b"content-length", b"transfer-encoding", b"connection", b"date"))
_last_checked: dict[bytes, _Checked] = {}
"""Only one value is kept for each name, since most headers either never change or seldom repeat."""


class ResponseRules:
    def __init__(self, defaults: Iterable[str] = ()) -> None:
        """Each NAME:VALUE of `defaults` is added to the responses that lack it. Raises StartupError."""
        self._date: ResponseField | None = None
        self._date_second = 0
        self._defaults: list[ResponseField] = []
        for default in defaults:
            name, _, value = default.encode().partition(b":")
            if name.lower() in _SPECIAL:
                raise StartupError(f"--header cannot set {name.decode()}: the server writes that one itself")
            self._defaults += filter(None, [_check(name, value)[1]])

    def update_date(self) -> None:
        """Responses get no Date header until this is first called."""
        if (second := int(time.time())) != self._date_second:
            self._date_second = second
            self._date = _check(b"date", formatdate(second, usegmt=True).encode())[1]

    def check(self, headers: Iterable[Iterable[bytes]]) -> tuple[list[ResponseField], int | None, bool]:
        """The fields to send, the Content-Length if given, and whether the app asks to close.

        Content-Length, Transfer-Encoding and keep-alive options are left out, since the server does the
        framing. Raises AppError.
        """
        fields = []
        length = None
        close = False
        date = self._date
        for name, value in headers:
            try:
                checked_value, field, meaning = _last_checked[name]
            except KeyError, TypeError, ValueError:  # A mutable buffer has no hash.
                if len(_last_checked) >= _CACHED_NAMES:
                    _last_checked.clear()
                checked_value, field, meaning = _check(name, value)
            if value is not checked_value and value != checked_value:
                _, field, meaning = _check(name, value)
            if field is not None:
                fields.append(field)
            if meaning == _PLAIN:
                continue
            if meaning >= 0:
                if length is not None and length != meaning:
                    raise AppError(f"the response has two Content-Length headers: {length} and {meaning}")
                length = meaning
            elif meaning == _CLOSE:
                close = True
            else:
                date = None
        if date is not None:
            fields.append(date)
        if self._defaults:
            present = {field[0] for field in fields}
            fields += [field for field in self._defaults if field[0] not in present]
        return fields, length, close


def _check(name: bytes, value: bytes) -> _Checked:
    if type(name) is not bytes or type(value) is not bytes:
        name, value = as_bytes(name, "a header name"), as_bytes(value, f"the value of header {name!r}")
    lower, line_start = _check_name(name)
    if not is_field_value(value):
        raise AppError(f"the value of header {name!r} holds a line break or another control character")
    checked: _Checked
    if lower in _SPECIAL:
        kept, meaning = _interpret(lower, value.strip())
        checked = value, None if kept is None else (lower, kept, line_start + kept + b"\r\n"), meaning
    else:
        checked = value, (lower, sent := value.strip(), line_start + sent + b"\r\n"), _PLAIN
    if len(value) <= _LONGEST_CACHED:
        _last_checked[name] = checked
    return checked


@lru_cache(_CACHED_NAMES)
def _check_name(name: bytes) -> tuple[bytes, bytes]:
    if not is_token(name):
        raise AppError(f"{name!r} is not a valid header name")
    return name.lower(), name + b": "


def _interpret(name: bytes, value: bytes) -> tuple[bytes | None, int]:
    """The value to send, if any, and the meaning of a header that concerns the server."""
    match name:
        case b"content-length":
            if not value.isdigit() or len(value) > 19:
                raise AppError(f"{value!r} is not a valid Content-Length")
            return None, int(value)
        case b"date":
            return value, _DATE
        case b"connection":
            options = list_items(value)
            others = b", ".join(option for option in options if option not in (b"close", b"keep-alive"))
            return others or None, _CLOSE if b"close" in options else _PLAIN
    return None, _PLAIN


def list_items(value: bytes) -> list[bytes]:
    """The items of a comma-separated header value, in lower case."""
    return [stripped for item in value.lower().split(b",") if (stripped := item.strip())]
