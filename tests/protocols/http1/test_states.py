"""A connection changes its state only as the table allows, and takes every transition in it."""

import asyncio
import random

from supervisor.protocols.http1.connection import HttpConnection
from supervisor.protocols.http1.head import HeadParser
from supervisor.protocols.http1.states import (
    BODY,
    CLOSING,
    DISCARDING,
    HEAD,
    RESPONDING,
    TRANSITIONS,
    UPGRADED,
)
from supervisor.protocols.site import Site
from supervisor.settings import Settings
from tests.protocols.http1.bench import Inert, Transport
from tests.support import wire

SETTINGS = Settings(app="a:b", header_timeout=1, body_timeout=1, timeout_keep_alive=1, send_timeout=1)
PATHS = ["/reads", "/ignores", "/streams", "/breaks"]


class Watched(HttpConnection):
    def __setattr__(self, name, value):
        if name == "_state" and (before := getattr(self, name, value)) is not value:
            self.site.state["taken"].add((before, value))
        super().__setattr__(name, value)

    def check_that_the_state_tells_the_truth(self):
        state = self._state
        assert self.ending == (state is CLOSING)
        assert bool(self._exchange) == (state in (BODY, RESPONDING))
        if state not in (CLOSING, UPGRADED):
            assert bool(self._body) == (state in (BODY, DISCARDING))
            assert state is RESPONDING or bool(self._backlog) == (state is HEAD)


async def app(scope, receive, send):
    if scope["type"] == "websocket":
        await send({"type": "websocket.accept"})
        return
    path = scope["path"]
    while path == "/reads" and (await receive()).get("more_body"):
        pass
    await send({"type": "http.response.start", "status": 200})
    await send({"type": "http.response.body", "body": b"a", "more_body": path in ("/streams", "/breaks")})
    if path == "/streams":
        await receive()
        await send({"type": "http.response.body"})


def some_packets(rng):
    stream = bytearray()
    for _ in range(rng.randint(1, 4)):
        path, extra = (
            rng.choice(PATHS),
            rng.choice(["A: b", "A: b", "Connection: close", "Expect: 100-continue"]),
        )
        chunked = wire.post(path, extra, "Transfer-Encoding: chunked") + b"1\r\na\r\n0\r\n\r\n"
        plain = wire.request(path, extra, version=rng.choice(["1.1", "1.1", "1.0"]))
        stream += rng.choice(
            [plain, chunked, wire.post(path, extra, body=b"a" * 40), wire.handshake("/"), b"\r\n"]
        )
    if rng.randrange(3) == 0:
        stream[rng.randrange(len(stream))] = rng.randrange(256)
    while stream:
        size = rng.choice([2, 30, 70, 1000])
        yield bytes(stream[:size])
        del stream[:size]


def disturb(rng, site, transport):
    protocol = transport.protocol
    match rng.randrange(24):
        case 0 | 1 if protocol.writable:
            protocol.pause_writing()
        case 2 | 3 | 4 | 5 | 6 | 7 if not protocol.writable:
            protocol.resume_writing()
        case 8 if not transport.ended:
            transport.paused = True
            if not protocol.eof_received():
                transport.close()
        case 9:
            for _ in range(6):
                site.tick()
        case 10:
            site.draining, site.can_move = True, False
            protocol.stop(2)


async def test_every_transition_taken_is_in_the_table_and_each_is_taken():
    rng, parser, taken, errors = random.Random(0), HeadParser(SETTINGS), set(), []
    loop = asyncio.get_running_loop()
    loop.set_exception_handler(lambda _, context: errors.append(context))
    for _ in range(1500):
        site, transport = Site(loop, SETTINGS, app, {"taken": taken}, Inert()), Transport()
        transport.protocol = connection = Watched(site, Inert(), parser, ("a", 1), ("b", 2))
        connection.connection_made(transport)
        for packet in some_packets(rng):
            if not (transport.ended or transport.paused):
                transport.protocol.data_received(packet)
            for _ in range(rng.randrange(5)):
                connection.check_that_the_state_tells_the_truth()
                await asyncio.sleep(0)
            disturb(rng, site, transport)
        transport.close()
        transport.protocol.connection_lost(None)
        while site.scheduler.busy:
            await asyncio.sleep(0)
    assert not errors
    assert taken == {(before, after) for before, allowed in TRANSITIONS.items() for after in allowed}
