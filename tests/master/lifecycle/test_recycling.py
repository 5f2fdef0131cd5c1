"""Recycling, on real processes."""

from tests.support.clients import Traffic
from tests.support.server import wait_until


def test_a_leak_is_recycled_one_worker_at_a_time_with_no_error(project):
    server = project.serve("--max-memory", "150M", "--preload", workers=2)
    with Traffic(server, clients=4, pause=0.05, path="/leak?5") as traffic:
        while len(traffic.pids) < 5:
            states = [worker.state for worker in server.status().workers]
            assert states.count("serving") == 2
            assert states.count("starting") <= 1
            traffic.wait_for_more(1)
    assert traffic.failures == []
    server.wait_for_log(r"Recycled worker \d of release 1: its private memory is \d+ MiB")


def test_a_limit_below_a_fresh_workers_size_gives_a_warning_and_no_loop(project):
    project.write("v1", on_import="ballast = os.urandom(1000) * 30_000")
    server = project.serve("--max-memory", "20M")
    server.wait_for_log("is above --max-memory")
    [worker] = wait_until(lambda: [each for each in server.workers() if each.uptime > 1.5])
    assert worker.restarts == 0


def test_200_respawns_by_age_while_status_is_polled(project):
    server = project.serve("--max-age", "1ms", "--preload", workers=12)

    def respawns():
        workers = server.workers()
        assert len(workers) == 12
        return sum(worker.restarts for worker in workers)

    wait_until(lambda: respawns() >= 200, 80)
    assert "it has served for" in server.workers()[0].last_exit
