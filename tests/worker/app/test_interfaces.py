import functools
import sys

import httpx
import pytest

from supervisor.settings import Settings, StartupError
from supervisor.worker.app.interfaces import adapt


async def asgi3(scope, receive, send):
    await send({"type": "http.response.start", "status": 200})
    await send({"type": "http.response.body", "body": b"ASGI " + scope["asgi"]["version"].encode()})


def asgi2(scope):
    return functools.partial(asgi3, scope)


def wsgi(environ, start_response):
    start_response("200 OK", [])
    return [b"WSGI"]


def decorated(app):
    return functools.wraps(app)(lambda *arguments: app(*arguments))


class Asgi2Class:
    def __init__(self, scope):
        self.scope = scope

    async def __call__(self, receive, send):
        await asgi3(self.scope, receive, send)


class AwaitableClass:
    def __init__(self, scope, receive, send):
        self.work = asgi3(scope, receive, send)

    def __await__(self):
        return self.work.__await__()


class WsgiClass:
    def __init__(self, environ, start_response):
        self.chunks = wsgi(environ, start_response)

    def __iter__(self):
        return iter(self.chunks)


class SlottedMiddleware:
    __slots__ = ("__call__",)

    def __init__(self, app):
        self.__call__ = app


@functools.wraps(wsgi)
async def wraps_wsgi(*arguments):
    await asgi3(*arguments)


async def answer(target, **options):
    app = adapt(target, Settings(app="shop:app", **options))

    async def as_served(scope, receive, send):
        await app(scope | {"root_path": ""}, receive, send)

    async with httpx.AsyncClient(transport=httpx.ASGITransport(as_served)) as client:
        return (await client.get("http://localhost/")).text


@pytest.mark.parametrize(
    ("target", "expected"),
    [
        (asgi3, "ASGI 3.0"),
        (AwaitableClass, "ASGI 3.0"),
        (decorated(asgi3), "ASGI 3.0"),
        (SlottedMiddleware(asgi3), "ASGI 3.0"),
        (wraps_wsgi, "ASGI 3.0"),
        (lambda *arguments: asgi3(*arguments), "ASGI 3.0"),
        (lambda scope, receive, send: asgi3(scope, receive, send), "ASGI 3.0"),
        (asgi2, "ASGI 2.0"),
        (Asgi2Class, "ASGI 2.0"),
        (decorated(asgi2), "ASGI 2.0"),
        (wsgi, "WSGI"),
        (WsgiClass, "WSGI"),
        (decorated(wsgi), "WSGI"),
        (SlottedMiddleware(wsgi), "WSGI"),
        (functools.partial(lambda name, environ, start, extra=None: wsgi(environ, start), "shop"), "WSGI"),
    ],
)
async def test_the_interface_is_detected(target, expected):
    assert await answer(target) == expected


async def test_the_option_settles_what_a_signature_cannot():
    assert await answer(lambda *arguments: wsgi(*arguments), interface="wsgi") == "WSGI"
    assert await answer(lambda connection: asgi2(connection), interface="asgi2") == "ASGI 2.0"


@pytest.mark.parametrize(("target", "interface"), [(wsgi, "asgi3"), (asgi3, "asgi2"), (wraps_wsgi, "wsgi")])
async def test_a_wrong_option_is_refused(target, interface):
    with pytest.raises(StartupError, match=f"not an app for --interface {interface}"):
        await answer(target, interface=interface)


async def test_a_missing_adapter_names_its_install_command(monkeypatch):
    monkeypatch.delitem(sys.modules, "supervisor.worker.app.wsgi", raising=False)
    monkeypatch.setitem(sys.modules, "a2wsgi", None)
    with pytest.raises(StartupError, match="pip install a2wsgi"):
        await answer(wsgi)
