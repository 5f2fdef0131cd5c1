"""Running out of descriptors."""

import resource

import psutil

from tests.support.clients import ask, begin
from tests.support.server import wait_until


def limited(soft, hard):
    return lambda: resource.setrlimit(resource.RLIMIT_NOFILE, (soft, hard))


def test_the_soft_limit_is_raised_to_the_hard_one(project):
    server = project.serve(preexec_fn=limited(64, 1000))
    assert psutil.Process(server.workers()[0].pid).rlimit(psutil.RLIMIT_NOFILE) == (1000, 1000)


def test_p9_running_out_of_descriptors_pauses_accepting_and_loses_no_connection(project):
    server = project.serve(preexec_fn=limited(80, 80))
    connections = [begin(server, "/") for _ in range(150)]
    server.wait_for_log("Accepting is paused")
    for connection in connections:
        assert connection.getresponse().status == 200
        connection.close()
    assert server.log.count("Accepting is paused") == 1


def test_p9_moved_connections_wait_for_a_receiver_that_has_no_descriptor_left(project):
    server = project.serve(workers=2, preexec_fn=limited(80, 80))
    connections = [server.http() for _ in range(80)]
    for connection in connections:
        ask(connection)
    server.command("scale", 1)
    server.wait_for_log("Accepting is paused")
    for connection in connections:
        connection.request("GET", "/", headers={"Connection": "close"})
    assert {connection.getresponse().status for connection in connections} == {200}
    wait_until(lambda: server.workers()[0].connections == 0)
