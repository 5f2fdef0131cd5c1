import json
import socket

import psutil
import pytest

from tests.support.clients import ask, begin
from tests.support.server import wait_until


def test_a_matching_request_runs_in_the_pool_with_its_own_lifespan_state(heavy):
    server = heavy("--offload", "POST /users/*/report", "--root-path", "/shop")
    [worker] = server.workers()
    connection = server.http()
    answer = ask(connection, "/users/7/report", "POST")
    assert answer["born_in"] == answer["pid"] != worker.pid
    assert answer["nice"] > ask(connection, "/light")["nice"]
    assert ask(connection, "/users/7/report")["pid"] == worker.pid


def test_light_requests_are_served_while_a_heavy_one_computes(heavy, project):
    server = heavy("--offload", "/users/*")
    stuck = begin(server, "/users/7/report?seconds=80")
    project.wait_for("report")
    assert server.json("/light")["pid"] == server.workers()[0].pid
    assert "blocked" not in server.log
    stuck.close()


def test_a_route_that_waits_keeps_its_concurrency(heavy, project):
    server = heavy("--offload", "/heavy/*")
    waiting = [begin(server, f"/heavy/wait?gate={project.gate()}") for _ in range(50)]
    assert len(set(project.wait_for("waiting", 50))) == 1
    project.gate().touch()
    assert {connection.getresponse().status for connection in waiting} == {200}


def test_p9_streams_have_backpressure_both_ways_and_a_disconnect_reaches_the_pool(heavy, project):
    server = heavy("--offload", "/heavy/*")
    assert server.json("/heavy/upload", "POST", bytes(5_000_000)) == 5_000_000
    assert len(server.request("/heavy/export?chunks=100")[1]) == 100 * 65536
    processes = [psutil.Process(each.pid) for each in (*server.workers(), *server.status().offload.processes)]
    before = sum(process.memory_info().rss for process in processes)
    with server.connect() as download, server.connect() as upload:
        download.sendall(b"GET /heavy/export?chunks=32768 HTTP/1.1\r\nHost: a\r\n\r\n")
        upload.sendall(
            b"POST /heavy/upload?gate=/never HTTP/1.1\r\nHost: a\r\nContent-Length: 2147483648\r\n\r\n"
        )
        upload.settimeout(0.5)
        with pytest.raises(socket.timeout):
            for _ in range(2048):
                upload.sendall(bytes(2**20))
        assert sum(process.memory_info().rss for process in processes) - before < 5 * 2**20
        assert server.status().offload.processes[0].in_flight == 2
    wait_until(lambda: server.status().offload.processes[0].in_flight == 1)
    assert "ERROR" not in server.log


def test_an_exception_is_logged_once_with_its_traceback_from_the_pool(heavy):
    server = heavy("--offload", "/heavy/*")
    assert server.request("/heavy/fail")[0] == 500
    server.wait_for_log(r'(?s)in the offload pool.*raise ValueError\("the report is broken"\)')
    assert server.log.count("Exception in GET /heavy/fail") == 1


def test_a_crash_fails_only_that_processes_jobs_and_runs_none_twice(heavy, project):
    server = heavy("--offload", "/heavy/*", "--offload", "/users/*", "--offload-processes", 2)
    spared = begin(server, "/users/7/report?seconds=3")
    [busy] = project.wait_for("report")
    assert server.request("/heavy/crash")[0] == 500
    assert json.loads(spared.getresponse().read())["pid"] == busy
    assert len(project.notes("crash")) == 1
    assert server.workers()[0].restarts == 0


def test_p9_a_full_queue_gives_503_to_a_route_and_an_error_to_a_call(heavy, project):
    server = heavy("--offload", "/users/*", "--offload-queue", 3)
    held = [begin(server, "/users/7/report?seconds=80")]
    project.wait_for("report")
    held += [begin(server, "/users/7/report") for _ in range(3)]
    wait_until(lambda: server.status().offload.waiting == 3)
    response = begin(server, "/users/7/report").getresponse()
    assert (response.status, response.headers["retry-after"]) == (503, "1")
    assert server.json("/call").startswith("PoolFull: the offload queue is full")


def test_p1_a_reload_lets_offloaded_requests_and_their_background_tasks_finish(heavy, project):
    server = heavy("--offload", "/heavy/*")
    waiting = begin(server, f"/heavy/wait?gate={project.gate()}")
    server.json(f"/heavy/background?gate={project.gate('later')}")
    old = project.wait_for("waiting")
    server.command("reload")
    project.gate().touch()
    assert [json.loads(waiting.getresponse().read())["pid"]] == old
    project.gate("later").touch()
    assert project.wait_for("background") == old
    wait_until(lambda: [each.release for each in server.status().offload.processes] == [2])


def test_auto_learns_a_route_whatever_its_ids_and_lets_it_return(heavy):
    server = heavy("--offload", "auto", "--no-access-log")
    [worker] = server.workers()
    connection = server.http()
    names = iter(["7", "alice", "8", *(f"user-{letter}" for letter in "abcdefghijklmnop")])
    while ask(connection, f"/users/{next(names)}/report?seconds=0.06")["pid"] == worker.pid:
        pass
    server.wait_for_log(r"Offloading GET /users/\{id\}/report: it blocked the event loop 3 times")
    assert server.status().offload.learned_routes == ["GET /users/{id}/report"]
    assert ask(connection, "/light")["pid"] == worker.pid
    wait_until(lambda: ask(connection, "/users/me/report")["pid"] == worker.pid)
    wait_until(lambda: any(ask(connection, "/users/9/report")["pid"] == worker.pid for _ in range(20)), 60)
    server.wait_for_log("returns to the workers")


def test_p9_limit_concurrency_answers_503_until_there_is_room(heavy, project):
    server = heavy("--limit-concurrency", 2)
    waiting = [begin(server, f"/wait?gate={project.gate()}") for _ in range(2)]
    project.wait_for("waiting", 2)
    response = begin(server, "/light").getresponse()
    assert (response.status, response.headers["retry-after"]) == (503, "1")
    project.gate().touch()
    assert [connection.getresponse().status for connection in waiting] == [200, 200]
    wait_until(lambda: server.request("/light")[0] == 200)


def test_a_queued_get_whose_client_has_left_is_not_run(heavy, project):
    server = heavy("--offload", "/users/*")
    running = begin(server, "/users/7/report?seconds=2")
    project.wait_for("report")
    leaving = [begin(server, "/users/7/report") for _ in range(5)]
    wait_until(lambda: server.status().offload.waiting == 5)
    for connection in leaving:
        connection.close()
    assert running.getresponse().status == 200
    server.json("/users/7/report")
    assert len(project.notes("report")) == 2
    assert "ERROR" not in server.log


def test_an_offloaded_stream_learns_that_draining_has_begun(heavy):
    server = heavy("--offload", "/heavy/*")
    response = begin(server, "/heavy/events").getresponse()
    server.command("reload")
    assert response.read() == b"first last"


def test_pool_processes_are_recycled_with_no_error(heavy):
    server = heavy("--offload", "/users/*", "--max-requests", 10)
    connection = server.http()
    wait_until(lambda: ask(connection, "/users/7/report") and "Recycled offload process 0" in server.log)
    assert ask(connection, "/users/7/report")["nice"] > 0
