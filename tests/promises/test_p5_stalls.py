"""P5: a blocked event loop is reported with its route and its line of code."""

import re

from tests.support.clients import begin
from tests.support.server import ROOT, wait_until

SOURCE = ROOT / "tests/offload/apps/heavy.py"


def place(comment):
    [number] = [n for n, line in enumerate(SOURCE.read_text().splitlines(), 1) if comment in line]
    return re.escape(f"{SOURCE}:{number} ")


def test_p5_a_sleep_is_logged_once_with_route_line_duration_and_cure(heavy, project):
    server = heavy()
    waiting = begin(server, f"/wait?gate={project.gate()}")
    project.wait_for("waiting")
    for name in ("alice", "7", "bob"):
        server.json(f"/users/{name}/report?seconds=0.3&token=secret")
    project.gate().touch()
    assert waiting.getresponse().status == 200
    report = server.wait_for_log(
        rf"blocked for (\d+) ms by GET /users/alice/report at {place('The line to')}(.*)"
    )
    assert int(report[1]) >= 250
    assert report[2].endswith("Cure: --offload 'GET /users/{id}/report'")
    worst = wait_until(lambda: [each for each in server.status().worst_offenders if each.count == 3])
    assert worst[0].route == "GET /users/{id}/report"
    assert len(re.findall(place("The line to"), server.log)) == 1
    assert "secret" not in server.log
    assert re.search(place("The line to"), server.command("status").stdout)


def test_p5_c_code_that_holds_the_gil_is_blamed_not_a_request_that_began_later(heavy, project):
    server = heavy()
    parsing = begin(server, "/json")
    others = [begin(server, f"/wait?gate={project.gate()}") for _ in range(5)]
    assert parsing.getresponse().status == 200
    server.wait_for_log(f"by GET /json at {place('The C call')}")
    project.gate().touch()
    assert {connection.getresponse().status for connection in others} == {200}


def test_status_names_the_blocker_while_it_blocks(heavy):
    server = heavy()
    stuck = begin(server, "/users/7/report?seconds=80")
    wait_until(
        lambda: re.match(f"GET /users/7/report at {place('The line')}", server.workers()[0].blocked_by or "")
    )
    stuck.close()


def test_an_exhausted_thread_pool_shows_as_an_old_request_and_in_stacks(heavy, project):
    server = heavy()
    held = [begin(server, f"/threaded?gate={project.gate()}") for _ in range(45)]
    project.wait_for("threaded", 40)
    [worker] = wait_until(lambda: [each for each in server.workers() if each.oldest_request_age >= 0.5])
    assert worker.oldest_request == "GET /threaded"
    stacks = server.command("stacks").stdout
    assert re.search(r"Thread AnyIO.*more at the same place:\n(  .*\n)*?.*heavy.py.* in threaded", stacks)
    assert re.search(r"Task GET /threaded, and \d+ more at the same place", stacks)
    project.gate().touch()
    assert {connection.getresponse().status for connection in held} == {200}


def test_p5_a_task_that_a_handler_started_is_blamed_on_it_even_after_a_quiet_spell(heavy):
    server = heavy()
    wait_until(lambda: server.workers()[0].uptime > 2)
    server.json("/child")
    server.wait_for_log(r"by GET /child at .*sample.py:\d+ in hold_the_gil. Cure: --offload 'GET /child'")
