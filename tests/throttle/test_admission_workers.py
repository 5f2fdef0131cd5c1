"""Admission on real workers."""

import json
import os
import signal
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing

import psutil
import pytest
from websockets.exceptions import InvalidStatus
from websockets.sync.client import connect

from tests.support.server import is_running, wait_until

APP = "tests.throttle.app:app"


def status(server, token, path="/pid"):
    return server.request(path, headers={"Cookie": f"theme=dark; session={token}"})[0]


def ask(connection, path, token=""):
    connection.request("GET", path, headers={"Cookie": f"session={token}"})
    response = connection.getresponse()
    body = response.read()
    return json.loads(body) if response.status == 200 else response.status


def test_the_switch_keeps_known_users_working_through_crashes_and_reloads(serve, state_flags):
    server = serve(APP, *state_flags, "--ready-path", "/pid", workers=2)
    workers = server.wait_settled(2)
    assert status(server, "ada") == 200
    assert server.command("overload").stdout == "auto\n"
    assert server.command("overload", "on").stdout == "on\n"
    assert server.status().shared_state.overload_switch == "on"
    assert status(server, "eve", "/health") == 200

    def check():
        assert {(status(server, "ada"), status(server, "eve")) for _ in range(10)} == {(200, 503)}

    check()
    url = f"ws://{server.addresses[0]}/socket"
    with connect(url, additional_headers={"Cookie": "session=ada"}) as socket:
        assert socket.recv(20) == "hello"
    with pytest.raises(InvalidStatus, match="503"), connect(url):
        pass
    for worker in workers:
        os.kill(worker.pid, signal.SIGKILL)
    wait_until(lambda: not any(is_running(worker.pid) for worker in workers))
    check()
    server.command("reload")
    check()
    assert server.command("overload", "maybe", check=False).returncode == 2
    server.command("overload", "off")
    assert status(server, "eve") == 200
    assert "Traceback" not in server.log


def test_a_token_just_issued_is_known_to_another_worker_and_a_frozen_master_stops_nobody(serve):
    server = serve(APP, "--no-access-log", workers=2)
    server.wait_settled(2)
    server.command("overload", "on")
    with ExitStack() as stack:
        by_pid = {}
        while len(by_pid) < 2:
            connection = stack.enter_context(closing(server.http()))
            by_pid[ask(connection, "/health")] = connection
        (_, first), (other_pid, second) = by_pid.items()
        for _ in range(300):
            token = ask(first, "/login")
            assert ask(second, "/pid", token) == other_pid

        server.signal(signal.SIGSTOP)
        assert (ask(second, "/pid", token), ask(second, "/pid", "eve")) == (other_pid, 503)
        token = ask(first, "/login")
        server.signal(signal.SIGCONT)
        wait_until(lambda: ask(second, "/pid", token) == other_pid)


def test_a_surge_refuses_only_newcomers_and_passes(serve):
    server = serve(APP)
    assert status(server, "ada") == 200
    with ThreadPoolExecutor(40) as pool:
        tokens = ["ada" if number % 8 == 7 else f"new{number}" for number in range(40)]
        statuses = list(pool.map(lambda token: status(server, token, "/pid?0.05"), tokens))
    assert set(statuses[7::8]) == {200}
    assert set(statuses) == {200, 503}
    server.wait_for_log("Overloaded, so newcomers get 503(.|\n)*Admitting newcomers again")
    assert status(server, "eve") == 200


def test_under_1_percent_of_strangers_pass_among_500_000_users(serve):
    server = serve(APP, "--stall-threshold", 0)
    with closing(server.http()) as connection:
        connection.timeout = 80
        ask(connection, "/enrol?500000")
        assert ask(connection, "/count_known?user,20000") == 20_000
        assert ask(connection, "/count_known?stranger,50000") < 500


def test_an_app_without_admission_maps_none_of_its_memory(serve):
    server = serve("tests.cluster.app:limited")
    assert server.request("/whoami")[0] == 200
    for pid in [server.pid, server.workers()[0].pid]:
        assert not [each for each in psutil.Process(pid).memory_maps() if "admission" in each.path]


@pytest.mark.outside
def test_machines_learn_each_others_users_also_after_redis_has_lost_them(serve, redis_server):
    def start():
        server = serve(APP, "--state", redis_server.url, workers=2)
        server.command("overload", "on")
        return server

    def knows(server, token):
        wait_until(lambda: status(server, token) == 200, what="a user of the other machine")
        return True

    first = start()
    wait_until(lambda: first.json("/login") and redis_server.client.keys("*:version"))
    redis_server.process.send_signal(signal.SIGSTOP)
    second = start()
    early = second.json("/login")  # Under a hash key that the second machine is about to give up.
    redis_server.process.send_signal(signal.SIGCONT)
    assert knows(second, ada := first.json("/login"))
    assert knows(first, second.json("/login"))
    assert status(second, early) == 200
    assert knows(first, early)

    redis_server.kill()
    bob = first.json("/login")
    first.wait_for_log("Admission cannot learn")
    assert (status(first, ada), status(first, bob), status(first, "eve")) == (200, 200, 503)
    redis_server.start()
    first.command("reload")
    assert knows(second, bob)
    assert knows(start(), ada)
    assert status(second, "eve") == 503
    assert "Traceback" not in first.log + second.log
