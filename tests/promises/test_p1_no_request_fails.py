"""P1: reload, recycle and scale fail no request, and work in progress has the retire timeout to finish."""

import http.client
import os
import signal
import subprocess
import time
from contextlib import ExitStack

import pytest
from websockets.exceptions import ConnectionClosed
from websockets.sync.client import connect

from tests.support.clients import Traffic, ask, begin
from tests.support.server import COMMAND, is_running, wait_until


@pytest.mark.parametrize("flags", [(), ("--preload",), ("--surge", "1")], ids=str)
def test_p1_reloads_fail_no_post_and_close_no_connection(project, flags):
    server = project.serve(*flags, workers=2)
    with Traffic(server, clients=16) as traffic:
        for version in ("v2", "v3", "v4"):
            traffic.wait_for_more()
            project.write(version)
            server.command("reload")
        server.wait_settled(2)
        traffic.wait_for_more()
    assert traffic.failures == []
    assert traffic.connections == 16
    assert traffic.versions == {"v1", "v2", "v3", "v4"}


def test_p1_recycling_every_50_requests_fails_none_of_5000_posts(project):
    server = project.serve("--max-requests", 50, "--preload", workers=2)
    with Traffic(server, pause=0.001) as traffic:
        traffic.wait_for_more(5000)
    assert traffic.failures == []
    assert len(traffic.pids) > 4


def test_p1_scaling_fails_no_request(project):
    server = project.serve(workers=2)
    with Traffic(server) as traffic:
        for count in (4, 1, 3):
            server.command("scale", count)
            assert len(server.workers()) == count
            traffic.wait_for_more()
        server.signal(signal.SIGTTOU)
        server.wait_settled(2)
        server.signal(signal.SIGTTIN)
        assert [worker.slot for worker in server.wait_settled(3)] == [0, 1, 2]
    assert traffic.failures == []


@pytest.mark.parametrize("workers", [1, 4])
def test_p1_the_old_release_serves_in_full_while_the_new_one_is_slow_to_start(project, workers):
    server = project.serve(workers=workers)
    project.write("v2", startup=f"note('waiting'); await wait_for_file({str(project.gate())!r})")
    with Traffic(server) as traffic:
        server.signal(signal.SIGHUP)
        project.wait_for("waiting", workers)
        traffic.wait_for_more(200)
        assert [worker.release for worker in server.workers()] == [1] * workers
        assert traffic.versions == {"v1"}
        project.gate().touch()
        wait_until(lambda: "v2" in traffic.versions)
    assert traffic.failures == []


def test_p1_idle_connections_move_so_old_workers_exit(project):
    server = project.serve()
    [old] = server.workers()
    connections = [server.http() for _ in range(600)]  # More than the handoff queue holds.
    clients = [ask(connection)["client"] for connection in connections]
    silent = server.http()
    silent.connect()
    wait_until(lambda: server.workers()[0].connections == 601)
    server.command("reload")
    wait_until(lambda: not is_running(old.pid))
    assert [ask(connection)["client"] for connection in connections] == clients
    assert ask(silent)["pid"] != old.pid


def test_p1_a_request_half_sent_at_a_reload_is_finished_by_the_old_worker(project):
    server = project.serve()
    with server.connect() as sock:
        sock.sendall(b"POST / HTTP/1.1\r\nHost: a\r\nContent-Le")
        wait_until(lambda: server.workers()[0].connections == 1)
        project.write("v2")
        server.command("reload")
        for expected, sent in (
            (b'"v1"', b"ngth: 2\r\n\r\nhi"),
            (b'"v2"', b"GET / HTTP/1.1\r\nHost: a\r\n\r\n"),
        ):
            sock.sendall(sent)
            response = http.client.HTTPResponse(sock)
            response.begin()
            assert expected in response.read()
            server.wait_settled(1)


def test_p1_a_stream_outlasts_the_drain_time_and_learns_of_the_drain(project):
    server = project.serve("--graceful-timeout", 0, "--shutdown-timeout", 0.2)
    response = begin(server, f"/stream?{project.gate()}").getresponse()
    server.command("reload")
    wait_until(lambda: server.workers()[0].uptime > 0.6)
    assert len(server.workers("draining")) == 1
    project.gate().touch()
    assert response.read() == b"first\ndraining=True\n"


def test_at_the_retire_timeout_a_response_is_aborted_and_lifespan_shutdown_runs(project):
    server = project.serve("--retire-timeout", 0.2)
    [old] = server.workers()
    response = begin(server, f"/stream?{project.gate()}").getresponse()
    server.command("reload")
    with pytest.raises(http.client.IncompleteRead):
        response.read()
    assert project.wait_for("shutdown") == [old.pid]
    server.wait_for_log(r"aborting 1 unfinished requests \(GET /stream\)")


def test_past_three_retiring_releases_the_oldest_gets_only_the_drain_time(project):
    server = project.serve("--graceful-timeout", 0.1)
    responses = []
    for _ in range(4):
        responses.append(begin(server, f"/stream?{project.gate()}").getresponse())
        server.command("reload")
    with pytest.raises(http.client.IncompleteRead):
        responses[0].read()
    project.gate().touch()
    assert [response.read() for response in responses[1:]] == [b"first\ndraining=True\n"] * 3


def test_a_reload_closes_websockets_with_1012_spread_over_time(project):
    server = project.serve()
    with ExitStack() as stack:
        sockets = [stack.enter_context(connect(f"ws://{server.addresses[0]}/")) for _ in range(10)]
        for socket in sockets:
            socket.recv()
        began = time.monotonic()
        server.signal(signal.SIGHUP)
        for socket in sockets:
            with pytest.raises(ConnectionClosed) as closed:
                socket.recv(20)
            assert closed.value.rcvd.code == 1012
        assert time.monotonic() - began >= 0.9


def test_surge_bounds_the_workers_alive_at_once(project):
    project.write("v1", shutdown="await asyncio.sleep(0.1)")
    server = project.serve("--surge", 1, workers=3)
    reload = subprocess.Popen(
        [COMMAND, "reload", "--control", server.control], stdout=subprocess.PIPE, text=True
    )
    most = fewest = 3
    while reload.poll() is None:
        workers = server.status().workers
        most = max(most, len(workers), len(server.descendants("supervisor: worker")))
        fewest = min(fewest, sum(worker.state == "serving" for worker in workers))
    assert (fewest, most, reload.returncode) == (3, 4, 0)
    assert "is ready (3 of 3)" in reload.communicate()[0]


def test_a_worker_that_is_sent_term_is_replaced_first(project):
    server = project.serve()
    [old] = server.workers()
    with Traffic(server) as traffic:
        os.kill(old.pid, signal.SIGTERM)
        wait_until(lambda: not is_running(old.pid))
        traffic.wait_for_more()
    assert traffic.failures == []
    assert "SIGTERM" in server.workers()[0].last_exit
