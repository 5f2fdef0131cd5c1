"""Each target feeds arbitrary bytes to one parser, whole and cut, and raises if anything is amiss."""

import asyncio
import logging
from functools import cache

from supervisor.ipc.control import AskStatus, ControlRequest, Scale
from supervisor.ipc.framing import FrameError, FrameReader, encode_frame
from supervisor.protocols.forwarded import Trust
from supervisor.protocols.http1.connection import HttpConnection
from supervisor.protocols.http1.head import HeadParser
from supervisor.protocols.http2.connection import Http2Connection
from supervisor.protocols.proxy_header import ProxyHeaderError, parse_proxy_header
from supervisor.protocols.running import current_request
from supervisor.protocols.site import Site
from supervisor.settings import Settings
from tests.fuzz import answers
from tests.protocols.http1.bench import Inert, Transport
from tests.protocols.http2 import client as h2
from tests.support import wire

SETTINGS = Settings(app="fuzz:app", ws_max_size=4096, http2_max_streams=4)
PARSER = HeadParser(SETTINGS)
DEFLATE = {"Sec-WebSocket-Extensions": "permessage-deflate"}


class Problems(logging.Handler):
    def __init__(self):
        super().__init__(logging.WARNING)
        self.found = []

    def emit(self, record):
        self.found.append(self.format(record))


async def app(scope, receive, send):
    assert not any(byte in scope["raw_path"] + scope["query_string"] for byte in b"\r\n\0 ")
    assert not any(byte in name + value for name, value in scope["headers"] for byte in b"\r\n\0")
    if scope["type"] == "websocket":
        await receive()
        await send({"type": "websocket.accept"})
        while (message := await receive())["type"] == "websocket.receive":
            assert len(message["bytes"] or message["text"] or "") <= SETTINGS.ws_max_size
        return
    await send({"type": "http.response.start", "status": 200})
    while (message := await receive())["type"] == "http.request":
        await send(message | {"type": "http.response.body"})


@cache
def runner():
    return asyncio.Runner()


def converse(kind, *packets):
    """No input may raise, be logged, leave a handler running, or get an answer that does not fit."""
    transport, served = Transport(), []

    async def record(scope, receive, send):
        served.append(current_request.get())
        await app(scope, receive, send)

    async def settle():
        for _ in range(4):
            await asyncio.sleep(0)

    async def run():
        loop = asyncio.get_running_loop()
        loop.set_exception_handler(lambda _, context: problems.found.append(context))
        site = Site(loop, SETTINGS, record, {}, Inert())
        if kind is HttpConnection:
            transport.protocol = kind(site, Inert(), PARSER, ("127.0.0.1", 1), ("127.0.0.1", 2))
        else:
            transport.protocol = kind(site, Inert(), PARSER.rules)
            transport.protocol.server = ("127.0.0.1", 2)
        transport.protocol.connection_made(transport)
        for packet in packets:
            if packet and not (transport.ended or transport.paused):
                transport.protocol.data_received(packet)
                await settle()
        transport.protocol.connection_lost(None)
        transport.ended = True
        for _ in range(100):
            await settle()
            if not site.scheduler.busy:
                return
        raise AssertionError("a handler outlives its connection")

    problems, logger = Problems(), logging.getLogger("supervisor")
    logger.addHandler(problems)
    try:
        runner().run(run())
    finally:
        logger.removeHandler(problems)
    assert not problems.found, problems.found
    if kind is HttpConnection:
        answers.check_http1(b"".join(packets), bytes(transport.written), served)
    else:
        answers.check_http2(bytes(transport.written), served)


def http1(data, cut):
    converse(HttpConnection, data[:cut], data[cut:])


def http2(data, cut):
    converse(Http2Connection, h2.PREFACE + h2.frame(h2.SETTINGS) + data[:cut], data[cut:])


def websocket(data, cut):
    converse(HttpConnection, wire.handshake("/", DEFLATE), data[:cut], data[cut:])


def proxy_header(data, cut):
    def verdict(start):
        try:
            return parse_proxy_header(start)
        except ProxyHeaderError:
            return "refused"

    assert verdict(data[:cut]) in (None, verdict(data))


def forwarded_for(data, cut):
    client, _ = Trust("10.0.0.0/8").read(data, data[cut:])
    assert client is None or not client[0].strip("0123456789abcdefABCDEF:.")


def pipe_frames(data, cut):
    def read(*pieces):
        reader = FrameReader(ControlRequest)
        try:
            return repr([message for piece in pieces for message in reader.feed(piece)])
        except FrameError:
            return "refused"

    assert read(data) == read(data[:cut], data[cut:])


_POST = b"\x83\x86\x84\x41\x01a\x5c\x014\x40\x06cookie\x01b"
SAMPLES = {
    http1: wire.post("/a?b", "Transfer-Encoding: chunked")
    + b"1;x\r\na\r\n0\r\nt: 1\r\n\r\n"
    + wire.post("/", body=b"ab"),
    http2: b"".join(
        [
            h2.setting(4, 2),
            h2.frame(h2.HEADERS, 0, 1, _POST[:5]),
            h2.frame(h2.CONTINUATION, h2.END_HEADERS, 1, _POST[5:]),
            h2.frame(h2.DATA, h2.PADDED, 1, b"\x01ab\0"),
            h2.frame(h2.DATA, 0, 1, b"cd"),
            h2.frame(h2.HEADERS, h2.END | h2.END_HEADERS, 1, b"\xbe"),
            h2.frame(h2.HEADERS, h2.END | h2.END_HEADERS, 3, b"\x82\x86\x84\xc0"),
            h2.frame(h2.WINDOW, 0, 1, b"\0\0\0\x09"),
            h2.frame(h2.RESET, 0, 3, bytes(4)),
            h2.frame(h2.PING, payload=bytes(8)),
        ]
    ),
    websocket: b"".join(
        [
            wire.frame(wire.TEXT, b"caf\xc3", final=False),
            wire.frame(wire.PING, b"?"),
            wire.frame(wire.CONTINUATION, b"\xa9" + b"a" * 130),
            wire.frame(wire.BINARY | wire.COMPRESSED, bytes.fromhex("f248cdc9c90700")),
            wire.frame(wire.CLOSE, b"\x03\xe8bye"),
        ]
    ),
    proxy_header: b"PROXY TCP6 ::1 2001:db8::1 1 443\r\nGET",
    forwarded_for: b"[2001:db8::1]:80, 10.0.0.1:1,10.0.0.2",
    pipe_frames: bytes(encode_frame([AskStatus(), Scale(3)]) * 2),
}
"""A valid input for each target, to start from."""
