"""Bare ASGI apps, one for each load, so that no routing or framework hides the server's own cost."""

import json
import os
import time

from benchmarks.apps.roster import lifespan

GREETING = b"Hello, world!"
MEBIBYTE = b"x" * 1024**2
CHUNK = b"x" * 63 + b"\n"
CHUNK_COUNT = 100


def _head(body: bytes, *headers: tuple[bytes, bytes], content_type: bytes = b"text/plain") -> dict:
    return {
        "type": "http.response.start",
        "status": 200,
        "headers": [(b"content-type", content_type), (b"content-length", b"%d" % len(body)), *headers],
    }


async def _chunks(receive):
    while True:
        message = await receive()
        yield message.get("body", b"")
        if not message.get("more_body"):
            return


async def hello(scope, receive, send):
    if scope["type"] == "lifespan":
        await lifespan(receive, send)
        return
    headers = [(b"content-type", b"text/plain"), (b"content-length", b"13")]
    await send({"type": "http.response.start", "status": 200, "headers": headers})
    await send({"type": "http.response.body", "body": GREETING})


async def upload(scope, receive, send):
    """Answer with the size of the request body."""
    if scope["type"] == "lifespan":
        await lifespan(receive, send)
        return
    body = b"%d" % sum([len(chunk) async for chunk in _chunks(receive)])
    await send(_head(body))
    await send({"type": "http.response.body", "body": body})


async def download(scope, receive, send):
    if scope["type"] == "lifespan":
        await lifespan(receive, send)
        return
    await send(_head(MEBIBYTE))
    await send({"type": "http.response.body", "body": MEBIBYTE})


async def unique(scope, receive, send):
    """Repeat the URL in two response headers, so that no cache of header lines can help."""
    if scope["type"] == "lifespan":
        await lifespan(receive, send)
        return
    await send(_head(GREETING, (b"content-location", scope["raw_path"]), (b"x-query", scope["query_string"])))
    await send({"type": "http.response.body", "body": GREETING})


async def json_echo(scope, receive, send):
    if scope["type"] == "lifespan":
        await lifespan(receive, send)
        return
    body = json.dumps(json.loads(b"".join([chunk async for chunk in _chunks(receive)]))).encode()
    await send(_head(body, content_type=b"application/json"))
    await send({"type": "http.response.body", "body": body})


async def stream(scope, receive, send):
    if scope["type"] == "lifespan":
        await lifespan(receive, send)
        return
    await send({"type": "http.response.start", "status": 200, "headers": [(b"content-type", b"text/plain")]})
    for _ in range(CHUNK_COUNT):
        await send({"type": "http.response.body", "body": CHUNK, "more_body": True})
    await send({"type": "http.response.body", "body": b""})


async def pid(scope, receive, send):
    """Read the request and answer with the worker's pid. /block?SECONDS first blocks the event loop."""
    if scope["type"] == "lifespan":
        await lifespan(receive, send)
        return
    async for _ in _chunks(receive):
        pass
    if scope["path"] == "/block":
        time.sleep(float(scope["query_string"]))
    body = b"%d" % os.getpid()
    await send(_head(body))
    await send({"type": "http.response.body", "body": body})


async def echo(scope, receive, send):
    """Return each WebSocket message."""
    if scope["type"] == "lifespan":
        await lifespan(receive, send)
        return
    await receive()
    await send({"type": "websocket.accept"})
    while (message := await receive())["type"] == "websocket.receive":
        await send({"type": "websocket.send", "text": message.get("text"), "bytes": message.get("bytes")})


_listeners = set()


async def broadcast(scope, receive, send):
    """Pass each WebSocket message on to every socket."""
    if scope["type"] == "lifespan":
        await lifespan(receive, send)
        return
    await receive()
    await send({"type": "websocket.accept"})
    _listeners.add(send)
    try:
        while (message := await receive())["type"] == "websocket.receive":
            for listener in list(_listeners):
                await listener({"type": "websocket.send", "text": message["text"]})
    finally:
        _listeners.discard(send)
