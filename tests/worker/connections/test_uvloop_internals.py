"""A socket gets onto the loop with no task on a known uvloop, and with one on any other."""

import asyncio
import errno
import runpy
import socket

import pytest
import uvloop

from supervisor.worker.connections import uvloop_internals
from supervisor.worker.connections.socket_internals import quick_accept
from tests.support.clients import Traffic
from tests.support.server import wait_until


class Echo(asyncio.Protocol):
    def __init__(self):
        self.lost = asyncio.get_running_loop().create_future()

    def connection_made(self, transport):
        self.transport = transport

    def data_received(self, data):
        self.transport.write(data)
        self.transport.close()

    def connection_lost(self, error):
        self.lost.set_result(error)


@pytest.fixture
def ends():
    with (
        socket.create_server(("127.0.0.1", 0)) as listener,
        socket.create_connection(listener.getsockname(), 20) as client,
        quick_accept(listener)()[0] as accepted,
    ):
        yield client, accepted


@pytest.fixture
def quick(monkeypatch):
    """Whatever the version, so that these tests tell whether a new one can be added to the known ones."""
    monkeypatch.setattr(uvloop_internals, "IS_AS_KNOWN", True)
    return uvloop_internals.attach


@pytest.fixture
def public(monkeypatch):
    monkeypatch.setattr(uvloop, "__version__", "99.0.0")
    return runpy.run_path(uvloop_internals.__file__)["attach"]


class FullLoop(uvloop.Loop):
    async def connect_accepted_socket(self, *_):
        raise OSError(errno.ENOMEM, "no room")


def run(main, loop_class=uvloop.Loop):
    with asyncio.Runner(loop_factory=loop_class) as runner:
        runner.run(asyncio.wait_for(main(), 20))


def test_the_installed_uvloop_is_a_known_one():
    assert uvloop_internals.IS_AS_KNOWN, "if the other tests in this file pass, add this version"


@pytest.mark.parametrize(("way", "tasks"), [("quick", 0), ("public", 1)])
def test_a_socket_is_served_and_closed(request, ends, caplog, way, tasks):
    attach = request.getfixturevalue(way)
    client, accepted = ends

    async def main():
        loop, protocol, before = asyncio.get_running_loop(), Echo(), asyncio.all_tasks()
        # The acceptor calls it from a callback, where no task is current.
        loop.call_soon(attach, loop, protocol, accepted)
        await asyncio.sleep(0)
        assert len(asyncio.all_tasks() - before) == tasks
        client.sendall(b"hello")
        assert await protocol.lost is None

    run(main)
    assert (client.recv(9), client.recv(9), accepted.fileno()) == (b"hello", b"", -1)
    assert caplog.text == ""


def test_the_quick_way_closes_a_socket_that_the_loop_refuses_and_raises(quick, ends):
    async def main():
        with pytest.raises(OSError, match="no room"):
            quick(asyncio.get_running_loop(), Echo(), ends[1])

    run(main, FullLoop)
    assert ends[0].recv(1) == b""


def test_the_public_way_closes_a_socket_that_the_loop_refuses_and_tells_the_protocol(public, ends):
    async def main():
        public(asyncio.get_running_loop(), protocol := Echo(), ends[1])
        assert (await protocol.lost).errno == errno.ENOMEM

    run(main, FullLoop)
    assert ends[0].recv(1) == b""


def test_a_server_accepts_and_moves_connections_by_the_public_ways(project):
    fall_back = """
        from supervisor.worker.connections import socket_internals, uvloop_internals
        socket_internals.IS_AS_KNOWN = uvloop_internals.IS_AS_KNOWN = False
        socket_internals._Accepted = uvloop_internals._advance = print
    """
    project.write("v1", on_import=fall_back)
    server = project.serve("--ready-path", "/")
    with Traffic(server, clients=4) as traffic:
        traffic.wait_for_more()
        server.command("reload")
        server.wait_settled(1)
        traffic.wait_for_more()
    assert (traffic.failures, traffic.connections, len(traffic.pids)) == ([], 4, 2)
    wait_until(lambda: server.workers()[0].connections == 0)
    assert "Traceback" not in server.log
