"""Feeds bytes to connections without sockets."""

import asyncio
from typing import NamedTuple

from supervisor.protocols.http1.connection import HttpConnection
from supervisor.protocols.http1.head import HeadParser
from supervisor.protocols.site import Site
from supervisor.settings import Settings


class Served(NamedTuple):
    method: bytes
    target: bytes
    headers: list[tuple[bytes, bytes]]
    body: bytes


class Inert:
    def fileno(self):
        return -1

    def getsockopt(self, *arguments):
        return 0

    def __getattr__(self, name):
        return lambda *arguments, **options: None


class Transport(Inert):
    def __init__(self):
        self.written = bytearray()
        self.ended = self.paused = False

    def write(self, data):
        assert not self.ended
        self.written += data

    def writelines(self, pieces):
        self.write(b"".join(pieces))

    def close(self):
        self.ended = True

    abort = write_eof = close

    def pause_reading(self):
        self.paused = True

    def resume_reading(self):
        self.paused = False

    def set_protocol(self, protocol):
        self.protocol = protocol

    def get_write_buffer_size(self):
        return 0

    def is_closing(self):
        return self.ended


class Bench:
    """One worker's worth of connections, around an app that records each request it gets in full."""

    def __init__(self, loop):
        settings = Settings(app="bench:app")
        self._loop = loop
        self._site = Site(loop, settings, self._app, {}, Inert())
        self._parser = HeadParser(settings)
        self._served = []

    def run(self, *streams):
        """Give each list of packets a connection, taking turns. Returns (served, written) for each."""
        return self._loop.run_until_complete(self._run(streams))

    async def _run(self, streams):
        self._served = [[] for _ in streams]
        transports = [Transport() for _ in streams]
        connections = []
        for port, transport in enumerate(transports):
            peers = ("client", port), ("server", 80)
            connections.append(HttpConnection(self._site, Inert(), self._parser, *peers))
            connections[-1].connection_made(transport)
        for turn in range(max(map(len, streams))):
            for packets, connection, transport in zip(streams, connections, transports, strict=True):
                if turn < len(packets) and packets[turn] and not transport.ended:
                    connection.data_received(packets[turn])
                    await self._settle(transport)
                    assert transport.ended or not transport.paused, "it waits for input and reads none"
        for connection in connections:
            connection.connection_lost(None)
        await self._settle(transports[0])
        return [(served, bytes(each.written)) for served, each in zip(self._served, transports, strict=True)]

    async def _settle(self, transport):
        size = None
        while size != (size := len(transport.written)):
            for _ in range(4):
                await asyncio.sleep(0)

    async def _app(self, scope, receive, send):
        if scope["type"] != "http":
            return
        body, more = b"", True
        while more:
            message = await receive()
            if message["type"] == "http.disconnect":
                return
            body, more = body + message["body"], message["more_body"]
        target = scope["raw_path"] + b"?" + scope["query_string"]
        served = Served(scope["method"].encode(), target.rstrip(b"?"), scope["headers"], body)
        self._served[scope["client"][1]].append(served)
        await send({"type": "http.response.start", "status": 204})
        await send({"type": "http.response.body"})
