"""P4: new connections never wait for a blocked worker, and lasting ones are spread evenly."""

import os
import signal
from contextlib import ExitStack

import pytest
from websockets.sync.client import connect

from tests.support.clients import ask, begin
from tests.support.server import wait_until


def wait_even(server, total):
    def is_even():
        loads = [worker.connections for worker in server.workers()]
        return sum(loads) == total and max(loads) <= 1.1 * total / len(loads)

    wait_until(is_even, what="an even spread")


@pytest.mark.parametrize("total", [64, 400])
def test_p4_a_burst_of_connections_is_spread_evenly(project, total):
    server = project.serve(workers=4)
    connections = [begin(server, "/") for _ in range(total)]
    assert {connection.getresponse().status for connection in connections} == {200}
    wait_even(server, total)


def test_p4_websockets_opened_one_by_one_are_spread_evenly(project):
    server = project.serve(workers=4)
    with ExitStack() as stack:
        pids = [stack.enter_context(connect(f"ws://{server.addresses[0]}/")).recv() for _ in range(400)]
    assert max(map(pids.count, set(pids))) <= 110


@pytest.mark.parametrize("workers", [2, 5])
def test_p4_no_new_connection_waits_for_blocked_workers(project, workers):
    server = project.serve(workers=workers)
    stuck = []
    for count in range(1, workers):
        stuck.append(begin(server, "/block?80"))
        blocked = project.wait_for("blocking", count)
    connections = [server.http() for _ in range(100)]
    answered_by = {ask(connection)["pid"] for connection in connections}
    assert answered_by == {worker.pid for worker in server.workers()} - set(blocked)


def test_p4_no_new_connection_waits_for_a_frozen_worker(project):
    server = project.serve(workers=2)
    frozen, free = server.workers()
    os.kill(frozen.pid, signal.SIGSTOP)
    connections = [server.http() for _ in range(100)]
    assert {ask(connection)["pid"] for connection in connections} == {free.pid}
    os.kill(frozen.pid, signal.SIGCONT)
    wait_even(server, 100)


def test_p4_idle_connections_are_spread_again_after_a_scale_up_and_a_respawn(project):
    server = project.serve()
    connections = [server.http() for _ in range(60)]
    for connection in connections:
        ask(connection)
    server.command("scale", 3)
    wait_even(server, 60)
    victim = server.workers()[0]
    spared = [connection for connection in connections if ask(connection)["pid"] != victim.pid]
    os.kill(victim.pid, signal.SIGKILL)
    wait_until(lambda: server.status().workers[0].restarts)
    server.wait_settled(3)
    wait_even(server, len(spared))
    assert len({ask(connection)["pid"] for connection in spared}) == 3
