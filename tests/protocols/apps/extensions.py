"""The probe app, with routes for the ASGI extensions and for telling workers apart."""

import asyncio
import os
from urllib.parse import unquote

from tests.protocols.apps.probe import BLOCK, app, dump, route

__all__ = ["app"]


@route
async def who(call):
    await call.body()
    fields = {key: call.scope[key] for key in ("client", "server", "scheme", "http_version", "extensions")}
    await call.answer(dump(fields | {"pid": os.getpid()}).encode())


@route
async def who_by_websocket(call):
    await call.accept()
    fields = {key: call.scope[key] for key in ("client", "scheme", "extensions")}
    await call.send({"type": "websocket.send", "text": dump(fields)})
    while (message := await call.receive())["type"] == "websocket.receive":
        await call.send(message | {"type": "websocket.send"})


def writable_parts(value):
    if isinstance(value, dict | list):
        yield value
    if isinstance(value, dict | list | tuple):
        for part in value.values() if isinstance(value, dict) else value:
            yield from writable_parts(part)


earlier_parts = []


@route
async def shared_parts(call):
    """Gives whatever in its scope an earlier request has had too."""
    parts = list(writable_parts(call.scope))
    shared = dump([part for part in parts if any(part is earlier for earlier in earlier_parts)])
    earlier_parts.extend(parts)
    if call.scope["type"] == "http":
        await call.answer(shared.encode())
    else:
        await call.accept()
        await call.send({"type": "websocket.send", "text": shared})


@route
async def stops_at_disconnect(call):
    await call.start(headers=[(b"content-length", b"10")])
    await call.write(b"part", more=True)
    await until_disconnect(call)
    await call.write()
    call.note("finished")


@route
async def https_only(call):
    await call.answer(status=200 if call.scope["scheme"] == "https" else 307)


@route
async def file(call):
    stated = dict(call.scope["headers"]).get(b"x-length")
    await call.start(headers=[(b"content-length", stated)] if stated else [])
    if call.scope["method"] == "POST":
        await asyncio.sleep(0.01)  # The head leaves without a length.
    await call.send({"type": "http.response.pathsend", "path": unquote(call.key)})


@route
async def trailers(call):
    headers = [(b"content-length", b"5")]
    await call.send({"type": "http.response.start", "status": 200, "headers": headers, "trailers": True})
    await call.write(b"hello")
    await call.send({"type": "http.response.trailers", "headers": [(b"a", b"1")], "more_trailers": True})
    await call.send({"type": "http.response.trailers", "headers": [(b"b", b"2")]})


@route
async def hints(call):
    await call.send({"type": "http.response.early_hint", "links": [b"</a.css>; rel=preload; as=style"]})
    await call.answer(headers=[(b"X-Frame-Options", b"SAMEORIGIN"), (b"keep-alive", b"timeout=5")])


@route
async def counted_export(call):
    await call.start()
    for count in range(1, 513):
        await call.write(bytes(BLOCK), more=True)
        call.note(count)
    await call.write()


@route
async def late_upload(call):
    await call.gate()
    await call.answer(b"%d" % len(await call.body()))


@route
async def until_disconnect(call):
    call.note("waiting")
    while (await call.receive())["type"] != "http.disconnect":
        pass
    call.note("told")


@route
async def breaks_midway(call):
    await call.start()
    await call.write(b"half", more=True)
    raise RuntimeError("broken on purpose")


@route
async def large_headers(call):
    await call.answer(headers=[(b"x-large-%d" % n, b"v" * 10_000) for n in range(4)])


@route
async def starlette_file(call):
    from starlette.middleware.gzip import GZipMiddleware
    from starlette.responses import FileResponse

    await GZipMiddleware(FileResponse(unquote(call.key), media_type="text/plain"))(
        call.scope, call.receive, call.send
    )
