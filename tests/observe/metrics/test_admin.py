"""Health checks and metrics."""

import contextlib
import json
import os
import shutil
import signal
import socket
import subprocess
import urllib.error
import urllib.request

import pytest
from prometheus_client.parser import text_string_to_metric_families

from tests.support.clients import Traffic, begin
from tests.support.server import wait_until

APP_METRICS = """
from prometheus_client import Counter, Gauge, Histogram
orders = Counter("orders", "Orders taken.\\nOn two lines.", ["kind"])
sizes = Histogram("order_size", "Sizes.", buckets=[1, 10])
Gauge("pid", "The process.").set_function(os.getpid)

def order():
    orders.labels('a"b\\n\\\\').inc()
    sizes.observe(5)
    return 201
"""


class Admin:
    def __init__(self, server):
        def addresses():
            # The control socket's file exists a moment before the master listens on it.
            with contextlib.suppress(ConnectionError):
                return server.status().admin_addresses

        self.address = wait_until(addresses)[0]

    def get(self, path, method="GET"):
        request = urllib.request.Request(f"http://{self.address}{path}", method=method)
        try:
            with urllib.request.urlopen(request, timeout=20) as response:
                return response.status, response.read().decode()
        except urllib.error.HTTPError as error:
            return error.code, error.read().decode()

    def check(self, path):
        status, body = self.get(path)
        return status, json.loads(body)["status"]

    def metrics(self):
        """By name, without our prefix, and then label values."""
        return {
            (sample.name.removeprefix("asgi_supervisor_"), *sample.labels.values()): sample.value
            for family in text_string_to_metric_families(self.get("/metrics")[1])
            for sample in family.samples
        }


@pytest.fixture
def watched(project):
    def start(*flags, **options):
        server = project.serve("--admin", "127.0.0.1:0", *flags, **options)
        return server, Admin(server)

    return start


def test_it_is_off_by_default_and_read_only(project, watched):
    assert project.serve().status().admin_addresses == []
    _, admin = watched()
    assert [admin.get("/metrics", "POST")[0], admin.get("/stop")[0], admin.get("/readyz", "HEAD")] == [
        405,
        404,
        (200, ""),
    ]


def test_readiness_holds_from_the_first_release_until_a_stop(project, watched):
    project.write("v1", startup=f"await wait_for_file({str(project.gate())!r})")
    server, admin = watched("--drain-delay", 60, wait=False)
    assert [admin.check("/healthz"), admin.check("/readyz")] == [(200, "starting"), (503, "starting")]
    project.gate().touch()
    wait_until(lambda: admin.check("/readyz") == (200, "ok"))
    server.signal(signal.SIGTERM)
    wait_until(lambda: admin.check("/readyz") == (503, "stopping"))
    assert admin.check("/healthz") == (200, "stopping")


def test_p6_while_every_worker_is_blocked_it_answers_and_says_busy(project, watched):
    server, admin = watched(workers=2)
    stuck = [begin(server, "/block?80")]
    project.wait_for("blocking")
    stuck.append(begin(server, "/gil?20"))
    project.wait_for("blocking", 2)
    stuck += [begin(server, "/") for _ in range(7)]
    wait_until(lambda: admin.check("/healthz") == admin.check("/readyz") == (200, "busy"))
    wait_until(lambda: admin.metrics()["loop_lag_seconds", "1"] >= 0.2)
    metrics = admin.metrics()
    assert metrics["accept_queue", server.addresses[0]] == 7
    assert metrics["requests_in_flight", "0"] == metrics["connections", "1"] == 1


def test_workers_that_keep_failing_are_dead(project, watched):
    server, admin = watched()
    project.write("v2", on_import="raise ValueError")
    os.kill(server.workers()[0].pid, signal.SIGKILL)
    wait_until(lambda: admin.check("/healthz") == admin.check("/readyz") == (503, "dead"))


def test_counters_never_fall_through_100_recycles(project, watched):
    project.write("v1", on_import=APP_METRICS, ready="order() - 1")
    server, admin = watched("--preload", "--max-requests", 3, "--no-access-log", workers=6)
    highest = {}
    with Traffic(server, clients=12, pause=0.01, path="/ready") as traffic:
        while highest.get(("restarts_total",), 0) < 100:
            counters = {
                key: n for key, n in admin.metrics().items() if key[0].endswith(("_total", "_bucket"))
            }
            assert {key for key, value in highest.items() if counters.get(key, -1) < value - 1e-6} == set()
            highest = counters
            traffic.wait_for_more(10)
    wait_until(lambda: admin.metrics()["requests_total", "200"] == traffic.answers)
    wait_until(lambda: admin.metrics()["order_size_count",] == traffic.answers)
    assert traffic.failures == []


def test_ours_and_the_apps_own_metrics_cover_all_workers(project, watched):
    project.write("v1", on_import=APP_METRICS, ready="order()")
    server, admin = watched(workers=2)
    held = [begin(server, "/ready") for _ in range(6)]
    assert {connection.getresponse().status for connection in held} == {201}
    server.json("/block?0.3")
    wanted = {
        ("requests_total", "201"): 6,
        ("request_duration_seconds_count",): 7,
        ("request_duration_seconds_bucket", "+Inf"): 7,
        ("orders_total", 'a"b\n\\'): 6,
        ("order_size_bucket", "10.0"): 6,
        ("workers", "serving"): 2,
        ("offload_queue",): 0,
        ("state_keys",): 0,
        **{("pid", str(worker.slot)): worker.pid for worker in server.workers()},
    }
    wait_until(lambda: admin.metrics()["stalls_total",])
    metrics = wait_until(lambda: wanted.items() <= (found := admin.metrics()).items() and found)
    assert metrics["request_duration_seconds_bucket", "0.25"] <= 6
    assert metrics["private_memory_bytes", "0"] > 1e6


def test_p9_silent_clients_cannot_crowd_out_a_probe(watched):
    _, admin = watched()
    host, port = admin.address.split(":")
    silent = [socket.create_connection((host, int(port))) for _ in range(300)]
    assert admin.check("/healthz") == (200, "ok")
    for each in silent:
        each.close()


@pytest.mark.outside
def test_promtool_finds_no_fault(project, watched):
    if not shutil.which("promtool") and not os.environ.get("CI"):
        pytest.skip("promtool is not installed")
    project.write("v1", on_import=APP_METRICS, ready="order()")
    server, admin = watched(workers=2)
    server.request("/ready")
    wait_until(lambda: ("requests_total", "201") in admin.metrics())
    checked = subprocess.run(
        ["promtool", "check", "metrics"], input=admin.get("/metrics")[1], text=True, capture_output=True
    )
    assert (checked.returncode, checked.stdout + checked.stderr) == (0, "")


def test_a_histogram_stays_cumulative_when_a_reload_changes_its_buckets(project, watched):
    project.write("v1", on_import=APP_METRICS, ready="order()")
    server, admin = watched()
    server.request("/ready")
    project.write("v2", on_import=APP_METRICS.replace("[1, 10]", "[2, 7, 20]"), ready="order()")
    server.command("reload")
    server.wait_settled(1)
    server.request("/ready")
    metrics = wait_until(lambda: (found := admin.metrics())["order_size_count",] == 2 and found)
    buckets = [(key[1], count) for key, count in metrics.items() if key[0] == "order_size_bucket"]
    assert buckets == [("1.0", 0), ("2.0", 0), ("7.0", 1), ("10.0", 2), ("20.0", 2), ("+Inf", 2)]


def test_odd_metrics_of_the_app_cost_no_worker(project, watched):
    odd = 'from prometheus_client import Gauge; Gauge("g", None, ["file"]).labels("caf\\udce9").set(1)'
    project.write("v1", on_import=odd)
    server, admin = watched()
    wait_until(lambda: ("g", "caf\\udce9", "0") in admin.metrics())
    assert server.status().restarts == 0


def test_a_release_that_fails_to_import_adds_nothing_to_the_apps_metrics(project, watched):
    project.write("v1", on_import=APP_METRICS + "order()")
    server, admin = watched(workers=1)
    project.write("v2", on_import=APP_METRICS + "order()\nraise ValueError")
    assert server.command("reload", check=False).returncode == 1
    server.wait_settled(1)
    assert wait_until(lambda: admin.metrics().get(("order_size_count",))) == 1
