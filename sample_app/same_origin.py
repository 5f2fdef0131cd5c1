"""Keeps other sites' pages from acting on this app through a visitor's browser."""

from starlette.exceptions import HTTPException
from starlette.requests import HTTPConnection


def is_same_origin(connection: HTTPConnection) -> bool:
    """Browsers name the page's origin in every POST and WebSocket. A program such as curl names none."""
    origin = connection.headers.get("origin")
    return origin is None or origin.partition("://")[2] == connection.headers.get("host")


def require_same_origin(connection: HTTPConnection) -> None:
    if not is_same_origin(connection):
        raise HTTPException(403, "This request came from another site.")
