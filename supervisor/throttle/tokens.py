"""Finds what names a client: in a request, and in the cookies that a response sets."""

import inspect
import re
from collections.abc import Awaitable, Callable, Iterable

from supervisor.protocols.retry_later import Scope

Key = str | bytes | int | None
KeyFunction = Callable[[Scope], Key | Awaitable[Key]]

_NAME = re.compile(r"[!#$%&'*+.^_`|~0-9A-Za-z-]+")
_DELETION = re.compile(rb";\s*max-age\s*=\s*(0+\s*(;|$)|-)", re.IGNORECASE)


def as_bytes(key: str | bytes | int) -> bytes:
    if isinstance(key, str | int):
        return str(key).encode(errors="surrogatepass")
    if not isinstance(key, bytes):
        raise TypeError(f"a key must be str, bytes, int or None, not {type(key).__name__}")
    return key


async def find_key(function: KeyFunction, scope: Scope) -> bytes | None:
    key = function(scope)
    if key is None or type(key) is bytes:
        return key
    if inspect.isawaitable(key):
        key = await key
    return None if key is None else as_bytes(key)


def from_header(name: str) -> KeyFunction:
    wanted = _checked_name(name, "header").lower()
    return lambda scope: next((value for field, value in scope["headers"] if field == wanted), None)


def from_cookie(name: str) -> KeyFunction:
    wanted = _checked_name(name, "cookie")
    return lambda scope: _cookies(scope).get(wanted)


def after_set_cookie(scope: Scope, response_headers: Iterable[tuple[bytes, bytes]]) -> Scope | None:
    """The request as the client will send it next time, or None if the response gives it no cookie."""
    issued = [
        bytes(value).partition(b";")[0]
        for name, value in response_headers
        if len(name) == len(b"set-cookie") and bytes(name).lower() == b"set-cookie"
        if not _DELETION.search(value)
    ]
    if not issued:
        return None
    cookies = _cookies(scope) | _parse(issued)
    headers = [header for header in scope["headers"] if header[0] != b"cookie"]
    headers.append((b"cookie", b"; ".join(b"%b=%b" % cookie for cookie in cookies.items())))
    return {**scope, "headers": headers}


def _cookies(scope: Scope) -> dict[bytes, bytes]:
    return _parse(b";".join([value for name, value in scope["headers"] if name == b"cookie"]).split(b";"))


def _parse(pairs: list[bytes]) -> dict[bytes, bytes]:
    """Of two cookies with one name the last counts, as in Starlette and Django."""
    cookies = {}
    for pair in pairs:
        name, equals, value = pair.partition(b"=")
        if equals:
            cookies[name.strip()] = value.strip()
    return cookies


def _checked_name(name: str, kind: str) -> bytes:
    if not isinstance(name, str) or not _NAME.fullmatch(name):
        raise ValueError(f"{kind}= must be the name of a {kind}, not {name!r}")
    return name.encode()
