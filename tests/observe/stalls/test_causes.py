"""A stall that is not the fault of a route's own code has its own cause and cure, and moves no route."""

import os
import re
import subprocess
import sys

import psutil
import pytest

from tests.support.clients import begin
from tests.support.server import ROOT, wait_until


@pytest.fixture
def server(project):
    (project.folder / "shop.py").write_text((ROOT / "tests/observe/stalls/app.py").read_text())
    (project.folder / "slow_module.py").write_text("import time\ntime.sleep(0.1)\n")
    return project.serve("--offload", "auto", "--offload-processes", 1, "--stall-threshold", "25ms")


def offenders(server, place):
    return [each for each in server.status().worst_offenders if re.search(place, each.place)]


def has_stalled_enough_to_move(server, place):
    return sum(each.count for each in offenders(server, place)) >= 3


def learned_routes(server):
    """Once a route that does block is among them, the master has heard of every earlier stall."""

    def learned():
        assert server.request("/code")[0] == 200
        return "GET /code" in (routes := server.status().offload.learned_routes) and routes

    return wait_until(learned)


def start_thread(server, project, path):
    connection = begin(server, path)
    project.wait_for("thread")
    # The answer shows that the loop has left the handler, so that only the thread can be blamed.
    assert server.request("/")[0] == 200
    project.gate("go").touch()
    return connection


@pytest.mark.parametrize(
    ("path", "place", "advice"),
    [
        (
            "/garbage",
            r"shop.py:\d+ in garbage",
            "It was collecting garbage. Cure: keep fewer objects, or gc.freeze() after start-up",
        ),
        (
            "/lazy_import",
            r"slow_module.py:2 in <module>",
            "It was importing a module. Cure: import that at start-up",
        ),
    ],
    ids=["garbage", "import"],
)
def test_a_collection_or_an_import_is_named_and_its_route_stays(server, path, place, advice):
    wait_until(lambda: server.request(path)[0] == 200 and has_stalled_enough_to_move(server, place))
    assert server.wait_for_log(rf"blocked for \d+ ms by GET {path} at \S+/{place}\. (.*)\n")[1] == advice
    assert {each.route for each in offenders(server, place)} == {None}
    assert learned_routes(server) == ["GET /code"]


def test_a_thread_that_holds_the_gil_is_named_and_its_route_stays(server, project):
    place = r"shop.py:\d+ in compute"
    connection = start_thread(server, project, "/thread")
    wait_until(lambda: has_stalled_enough_to_move(server, place))
    project.gate("stop").touch()
    assert connection.getresponse().status == 200
    assert learned_routes(server) == ["GET /code"]
    report = server.wait_for_log(rf"blocked for \d+ ms by a thread that held the GIL at \S+/{place}\. (.*)\n")
    assert report[1] == "Cure: --offload with its route, or offload.run() around that call"
    assert {each.route for each in offenders(server, place)} == {None}


def test_a_thread_that_holds_the_gil_with_a_third_of_a_core_is_named_too(server, project):
    connection = start_thread(server, project, "/thread")
    worker = psutil.Process(server.workers()[0].pid)
    core = max(os.sched_getaffinity(0))
    spin = [sys.executable, "-c", "import time\nwhile time.process_time() < 20: pass"]
    # Linux may share a core among sessions first, so each rival has its own, as the worker does.
    rivals = [subprocess.Popen(spin, start_new_session=True) for _ in range(2)]
    try:
        for each in (*(rival.pid for rival in rivals), *(thread.id for thread in worker.threads())):
            os.sched_setaffinity(each, {core})
        before = server.status().stall_count
        wait_until(lambda: sum(each.count for each in offenders(server, "in compute")) >= before + 3)
    finally:
        for rival in rivals:
            rival.kill()
            rival.wait()
        project.gate("stop").touch()
    assert connection.getresponse().status == 200
