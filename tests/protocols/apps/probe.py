"""A bare ASGI app with one route per behaviour. A query string names a note or a gate."""

import asyncio
import contextvars
import json
import logging
from collections import defaultdict

ROUTES = {}
BLOCK = 64 * 1024
notes = {}
gates = defaultdict(asyncio.Event)
visitor = contextvars.ContextVar("visitor")
visitor.set("set at import")


class Call:
    def __init__(self, scope, receive, send):
        self.scope, self.receive, self.send = scope, receive, send
        self.key = scope["query_string"].decode()

    async def start(self, status=200, headers=()):
        await self.send({"type": "http.response.start", "status": status, "headers": headers})

    async def write(self, body=b"", more=False):
        await self.send({"type": "http.response.body", "body": body, "more_body": more})

    async def answer(self, body=b"ok", status=200, headers=()):
        await self.start(status, headers)
        await self.write(body)

    async def body(self):
        """None if the client left before the end."""
        pieces = []
        while (message := await self.receive())["type"] == "http.request":
            pieces.append(message["body"])
            if not message["more_body"]:
                return b"".join(pieces)
        return None

    async def accept(self, **fields):
        assert await self.receive() == {"type": "websocket.connect"}
        await self.send({"type": "websocket.accept", **fields})

    async def gate(self):
        await gates[self.key].wait()

    def note(self, value):
        notes[self.key] = value


def route(handler):
    ROUTES[handler.__name__] = handler
    return handler


def dump(value):
    return json.dumps(value, default=lambda data: data.decode("latin-1"))


async def app(scope, receive, send):
    if scope["type"] != "lifespan":
        await ROUTES.get(scope["path"].rpartition("/")[2], describe)(Call(scope, receive, send))


async def describe(call):
    if (body := await call.body()) is not None:
        await call.answer(dump(call.scope | {"body": body}).encode())


@route
async def note(call):
    await call.answer(dump(notes.get(call.key)).encode())


@route
async def open_gate(call):
    gates[call.key].set()
    await call.answer()


@route
async def mark(call):
    logging.getLogger("supervisor").warning("mark %s", call.key)
    await call.answer()


@route
async def spoil_scope(call):
    call.scope["headers"].append((b"x-user", b"admin"))
    call.scope["state"]["user"] = "admin"
    call.scope["scheme"] = "https"
    await call.answer()


@route
async def echo(call):
    if (body := await call.body()) is not None:
        await call.answer(body)


@route
async def say(call):
    await call.answer(call.key.encode())


@route
async def gated(call):
    call.note("waiting")
    await call.gate()
    await call.answer(call.key.encode())


@route
async def sleep(call):
    await asyncio.sleep(float(call.key))
    await call.answer()


@route
async def status(call):
    await call.answer(b"hello", int(call.key), [(b"content-length", b"5")])


@route
async def stream(call):
    await call.start(int(call.key or 200))
    for piece in (b"one", b"", bytearray(b"two"), memoryview(b"three")):
        await call.write(piece, more=True)
    await call.write()


BURST = [b"%d," % n * (20_000 if n % 500 == 99 else 1) for n in range(2000)]


@route
async def burst(call):
    await call.start()
    for piece in BURST:
        await call.write(piece, more=True)
    await call.gate()
    await call.write(b"end")


@route
async def ws_burst(call):
    await call.accept()
    for piece in BURST:
        await call.send({"type": "websocket.send", "bytes": piece})


@route
async def silent_stream(call):
    await call.start()
    await call.gate()
    await call.write(b"late")


@route
async def large(call):
    await call.answer(bytes(int(call.key)))


@route
async def large_and_last(call):
    await call.answer(bytes(int(call.key)), headers=[(b"connection", b"close")])


@route
async def large_stream(call):
    await call.start()
    await call.write(b"x", more=True)
    await call.write(bytes(int(call.key) - 1))


@route
async def export(call):
    await call.start()
    for count in range(2**31 // BLOCK):
        call.note(count + 1)
        await call.write(b"x" * BLOCK, more=True)
    await call.write()


@route
async def count_later(call):
    await call.gate()
    size, more = 0, True
    while more:
        message = await call.receive()
        size, more = size + len(message["body"]), message["more_body"]
    await call.answer(b"%d" % size)


HEADERS = {
    "close": [(b"Connection", b"Close")],
    "date": [(b"Date", b"Tue, 15 Nov 1994 08:12:31 GMT")],
    "cookies": [(b"set-cookie", b"a=1"), [bytearray(b"set-cookie"), b"b=2"]],
    "chunked": [(b"transfer-encoding", b"chunked")],
    "chunked-and-length": [(b"transfer-encoding", b"chunked"), (b"content-length", b"2")],
    "same-length-twice": [(b"content-length", b"2")] * 2,
    "crlf-in-value": [(b"a", b"b\r\ninjected: 1")],
    "lf-ends-value": [(b"a", b"b\n")],
    "nul-in-value": [(b"a", b"b\0")],
    "crlf-in-name": [(b"injected: 1\r\na", b"b")],
    "space-in-name": [(b"a b", b"c")],
    "empty-name": [(b"", b"c")],
    "text-name": [("a", b"b")],
    "number-value": [(b"a", 1)],
    "negative-length": [(b"content-length", b"-2")],
    "signed-length": [(b"content-length", b"+2")],
    "two-lengths": [(b"content-length", b"2"), (b"content-length", b"3")],
    "length-too-small": [(b"content-length", b"1")],
    "length-too-large": [(b"content-length", b"3")],
}


@route
async def headers(call):
    await call.answer(headers=HEADERS[call.key])


@route
async def fail_early(call):
    match call.key:
        case "raise":
            raise LookupError("a secret")
        case "exit":
            raise SystemExit(3)
        case "cancel":
            raise asyncio.CancelledError
        case "body-first":
            await call.write(b"x")
        case "two-starts":
            await call.start()
            await call.start()
        case "text-body":
            await call.answer("text")
        case "text-status":
            await call.answer(status="200")
        case "unknown-message":
            await call.send({"type": "http.response.nonsense"})


@route
async def fail_midway(call):
    await call.start(headers=[(b"content-length", b"10")] if "sized" in call.key else ())
    await call.write(b"part", more=True)
    await call.gate()
    if "raise" in call.key:
        raise LookupError("midway")
    if "short" in call.key:
        await call.write(b"x")
    if "long" in call.key:
        await call.write(b"x" * 20)


@route
async def fail_afterwards(call):
    await call.answer()
    await call.write(b"surplus")


@route
async def listen(call):
    call.note("listening")
    while (message := await call.receive())["type"] == "http.request":
        if not message["more_body"]:
            call.note("whole body")
    call.note(f"disconnect after {notes[call.key]}")


@route
async def listen_afterwards(call):
    await call.answer()
    call.note((await call.receive())["type"])


@route
async def answer_nobody(call):
    await listen(call)
    await call.start()
    await call.write(b"a", more=True)
    await call.write(b"b")
    call.note("finished")


@route
async def endless(call):
    await call.start()
    try:
        while True:
            await call.write(b"tick", more=True)
            await asyncio.sleep(0.02)
    except OSError:
        call.note("OSError")
        raise


@route
async def flood_and_listen(call):
    await call.start()
    await call.write(bytes(32 * 2**20), more=True)
    await listen(call)


@route
async def glance(call):
    """Looks for a disconnect without waiting for one, as Starlette's is_disconnected() does."""
    try:
        await asyncio.wait_for(call.receive(), 0.01)
    except TimeoutError:
        await sleep(call)


@route
async def context(call):
    seen = visitor.get()
    visitor.set("set by a request")
    await call.body()
    await call.answer(seen.encode().ljust(int(call.key or 0)))


@route
async def ws_echo(call):
    await call.accept()
    while (message := await call.receive())["type"] == "websocket.receive":
        await call.send(message | {"type": "websocket.send"})
    call.note([message["code"], message["reason"]])


@route
async def ws_scope(call):
    await call.accept(subprotocol=call.key or None, headers=[(b"x-extra", b"yes")])
    await call.send({"type": "websocket.send", "text": dump(call.scope)})
    await call.receive()


@route
async def ws_gated(call):
    call.note("waiting")
    await call.gate()
    await ws_echo(call)


@route
async def ws_undecided(call):
    await call.receive()
    call.note("waiting")
    call.note((await call.receive())["type"])


@route
async def ws_refuse(call):
    await call.receive()
    match call.key:
        case "close":
            await call.send({"type": "websocket.close"})
        case "raise":
            raise LookupError("before accept")
        case "send":
            await call.send({"type": "websocket.send", "text": "too early"})
        case "bad-header":
            await call.send({"type": "websocket.accept", "headers": [(b"a", b"b\r\nc: d")]})
        case "deny":
            start = {"status": 401, "headers": [(b"www-authenticate", b"Bearer")]}
            await call.send({"type": "websocket.http.response.start"} | start)
            await call.send({"type": "websocket.http.response.body", "body": b"who ", "more_body": True})
            await call.send({"type": "websocket.http.response.body", "body": b"are you?"})


@route
async def ws_end(call):
    await call.accept()
    match call.key:
        case "raise":
            raise LookupError("after accept")
        case "default":
            await call.send({"type": "websocket.close"})
        case "long":
            await call.send({"type": "websocket.close", "code": 4000, "reason": "é" * 100})
        case code if code.isdigit():
            await call.send({"type": "websocket.close", "code": int(code), "reason": "bye"})


@route
async def ws_send_late(call):
    await call.accept()
    await call.receive()
    try:
        await call.send({"type": "websocket.send", "text": "anyone?"})
    except OSError:
        call.note("OSError")
        raise


@route
async def ws_count_later(call):
    await call.accept()
    await call.gate()
    count = 0
    while (await call.receive())["type"] == "websocket.receive":
        call.note(count := count + 1)


@route
async def ws_export(call):
    await call.accept()
    for count in range(2**31 // BLOCK):
        call.note(count + 1)
        await call.send({"type": "websocket.send", "bytes": b"x" * BLOCK})
