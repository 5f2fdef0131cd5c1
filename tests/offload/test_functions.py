import asyncio
import os
import signal
import time

import pytest

from supervisor import offload
from tests.offload.apps import scenarios
from tests.support.clients import begin
from tests.support.server import Server, is_running, wait_until


@pytest.fixture(scope="module")
def shared():
    with Server("tests.offload.apps.heavy:app", "--preload", "--stall-threshold", 0) as server:
        yield server


@pytest.mark.parametrize("name", scenarios.__all__)
def test_in_a_worker(shared, name):
    assert shared.request(f"/scenario/{name}", "POST")[0] == 200, shared.log


def test_one_pool_serves_all_workers_starts_on_demand_and_owns_no_singleton(heavy, project):
    server = heavy("--offload-processes", 1, workers=2)
    assert server.status().offload.processes == []
    connections = [begin(server, "/call") for _ in range(8)]
    [pid] = {int(connection.getresponse().read()) for connection in connections}
    assert [process.pid for process in server.status().offload.processes] == [pid]
    assert "Offload pool" in server.command("status").stdout
    for worker in server.workers():
        os.kill(worker.pid, signal.SIGKILL)
    assert pid not in project.wait_for("owner", 2)


def test_the_pool_follows_a_reload_and_serves_old_workers_to_the_end(heavy, project):
    server = heavy()
    old_pool = server.json("/call")
    late = begin(server, f"/call?gate={project.gate()}")
    project.wait_for("calling", 2)
    server.command("reload")
    assert server.json("/call") != old_pool
    project.gate().touch()
    assert int(late.getresponse().read()) == old_pool
    wait_until(lambda: not is_running(old_pool))


def test_a_request_that_is_draining_can_still_start_the_pool(heavy, project):
    server = heavy()
    late = begin(server, f"/call?gate={project.gate()}")
    project.wait_for("calling")
    server.signal(signal.SIGTERM)
    wait_until(lambda: server.workers("draining"))
    project.gate().touch()
    pid = int(late.getresponse().read())
    assert server.wait() == 0
    assert not is_running(pid)


def test_a_job_has_its_own_timeout_in_place_of_the_hang_timeout(heavy):
    server = heavy("--hang-timeout", 1, "--offload-timeout", 3)
    assert isinstance(server.json("/call?seconds=1.6"), int)
    assert server.json("/call?seconds=60").startswith("Crashed")
    server.wait_for_log("Offload process 0 .* a job ran without a pause for 3 s")


def test_p9_a_pool_that_cannot_start_fails_calls_and_recovers(heavy, project):
    project.gate().touch()
    server = heavy(env={"BREAK_POOL": str(project.gate())})
    assert server.json("/call").startswith("Crashed")
    assert "no pool today" in server.log
    project.gate().unlink()
    wait_until(lambda: isinstance(server.json("/call"), int))


async def test_outside_a_server_the_error_names_the_fix():
    with pytest.raises(offload.OffloadError, match=r"offload\.local\(\)"):
        await offload.run(abs, -1)
    with offload.local():
        assert await offload.run(scenarios.doubled, 2) == 4
        await scenarios.what_cannot_be_pickled_is_named()


async def test_partition_gives_the_loop_a_turn_when_the_budget_is_spent():
    turns = []

    async def other():
        while True:
            turns.append(len(seen))
            await asyncio.sleep(0)

    seen = []
    task = asyncio.create_task(other())
    async for item in offload.partition(range(1000), budget=60):
        seen.append(item)
    assert (turns, seen) == ([], list(range(1000)))
    async for item in offload.partition("abc", budget=0.001):
        seen.append(item)
        time.sleep(0.002)
    task.cancel()
    assert set(turns) == {1001, 1002, 1003}
