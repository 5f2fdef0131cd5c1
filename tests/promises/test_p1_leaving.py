"""P1: every connection leaves a retiring worker without a failure, and on the new release's terms."""

import os
import signal
import time

import psutil
import pytest

from tests.protocols.http2 import client as http2
from tests.protocols.tls.certificates import write_certificate
from tests.support.server import is_running, wait_until
from tests.support.slow import NarrowLink
from tests.support.wire import Wire, post, request

PROXY = b"PROXY TCP4 192.0.2.7 192.0.2.1 4711 80\r\n"


@pytest.mark.parametrize("size", [0, 100_000])
def test_p1_a_connection_that_always_has_requests_pipelined_moves_with_them(project, size):
    server = project.serve()
    [old] = server.workers()
    with Wire(server, post("/", body=bytes(size)) + post("/", body=bytes(size + 1))) as wire:
        server.signal(signal.SIGHUP)
        deadline = time.monotonic() + 20
        while is_running(old.pid):
            assert time.monotonic() < deadline
            response = wire.ask(post("/", body=bytes(size + 2)))
            assert (response.json()["size"], response.headers.get("connection")) == (size, None)
            size += 1
        assert [wire.response().json()["size"] for _ in range(2)] == [size, size + 1]


def test_p1_pipelined_requests_that_cannot_move_are_answered_before_the_close(project):
    server = project.serve(*write_certificate(project.folder))
    with Wire(NarrowLink(server, tls=True), request(f"/wait?{project.gate()}") + request() * 3) as wire:
        wait_until(lambda: server.workers()[0].in_flight)
        server.command("reload")
        project.gate().touch()
        assert [wire.response().headers.get("connection") for _ in range(4)] == [None, None, None, "close"]


def test_p1_from_the_start_of_a_drain_delay_clients_are_told_to_go_elsewhere(project):
    server = project.serve("--drain-delay", 60, "--http2")
    with Wire(server) as pooled, http2.Client(server) as client:
        assert "connection" not in pooled.ask(request()).headers
        client.get("/")
        server.signal(signal.SIGTERM)
        wait_until(lambda: not server.status().ready)
        assert pooled.ask(request()).headers["connection"] == "close"
        assert client.get("/").status == 200
        client.until(lambda: client.goaways)
    pid = server.workers()[0].pid
    os.kill(pid, signal.SIGKILL)
    wait_until(lambda: [each for each in server.workers() if each.pid != pid])
    with Wire(server) as fresh:
        assert fresh.ask(request()).headers["connection"] == "close"


@pytest.mark.parametrize(
    ("before", "after", "opening"),
    [
        ("", 'ssl-certfile = "cert.pem"\nssl-keyfile = "key.pem"', b""),
        ("", "proxy-protocol = true", b""),
        ("proxy-protocol = true", "", PROXY),
        ("proxy-protocol = true", 'proxy-protocol = true\nforwarded-allow-ips = "10.0.0.1"', PROXY),
    ],
    ids=["tls", "proxy on", "proxy off", "proxy distrusted"],
)
def test_a_release_never_serves_a_connection_that_it_would_not_have_let_in(project, before, after, opening):
    write_certificate(project.folder)
    (config := project.folder / "asgi-supervisor.toml").write_text(before)
    server = project.serve()
    with Wire(server, opening) as wire:
        old = wire.ask(request()).json()["pid"]
        config.write_text(after)
        server.command("reload")
        last = wire.ask(request())
        assert (last.json()["pid"], last.headers["connection"], wire.read()) == (old, "close", b"")
    assert server.wait_settled(1)[0].release == 2


def test_moves_do_not_renew_a_connections_time(project):
    server = project.serve("--timeout-keep-alive", 3, "--preload", "--max-age", 0.3)
    with Wire(server) as wire:
        wire.ask(request())
        assert wire.read() == b""
    assert server.status().restarts >= 2


def test_p1_connections_that_a_stuck_successor_does_not_take_are_taken_back(project):
    server = project.serve(workers=2)
    first, second = server.workers()
    wires = [Wire(server) for _ in range(8)]
    wait_until(lambda: [worker.connections for worker in server.workers()] == [4, 4])
    leaving = [wire for wire in wires if wire.ask(request()).json()["pid"] == second.pid]
    psutil.Process(first.pid).suspend()
    server.command("scale", 1)
    assert [wire.ask(request()).json()["pid"] for wire in leaving] == [second.pid] * 4


def leave_in_the_queue(project, server, wire, version):
    """Reload while `wire` is busy, and let it move once the new worker is stuck. Gives both workers."""
    [old] = server.workers()
    wire.send(request(f"/wait?{project.gate()}"))
    wait_until(lambda: server.workers()[0].in_flight)
    project.write(version)
    server.command("reload")
    [new] = server.workers()
    both = psutil.Process(old.pid), psutil.Process(new.pid)
    both[1].suspend()
    project.gate().touch()
    wire.response()
    wait_until(
        lambda: not any(each.connections for each in server.workers("draining") if each.pid == old.pid)
    )
    both[0].suspend()
    return both


def test_p1_a_moved_request_outlasts_the_keep_alive_time_and_never_goes_back_a_release(project):
    server = project.serve("--timeout-keep-alive", 2)
    with Wire(server, request(f"/wait?{project.gate('never')}")), Wire(server) as wire:
        wait_until(lambda: server.workers()[0].in_flight)
        project.write("v2")
        server.signal(signal.SIGHUP)
        wait_until(lambda: wire.ask(request()).json()["version"] == "v2")
        stuck = leave_in_the_queue(project, server, wire, "v3")
        wire.send(request())
        time.sleep(3.5)  # Long enough for the first release to take it, and for the master to close it.
        for worker in stuck:
            worker.resume()
        assert wire.response().json()["version"] in ("v2", "v3")
    project.gate("never").touch()


def test_p9_a_connection_that_nobody_takes_is_closed_in_the_end(project):
    server = project.serve("--hang-timeout", 0, "--startup-timeout", 8, workers=2)
    first, second = server.workers()
    psutil.Process(first.pid).suspend()
    with Wire(server) as wire:
        assert wire.ask(request()).json()["pid"] == second.pid
        server.signal(signal.SIGTTOU)
        wait_until(lambda: [each for each in server.workers("draining") if not each.connections])
        os.kill(second.pid, signal.SIGKILL)
        assert wire.read() == b""
    server.wait_for_log("Closed 1 connections that no worker took within 8 s")
