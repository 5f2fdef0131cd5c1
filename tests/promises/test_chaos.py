"""Kills, freezes, reloads, bad releases and scaling, mixed under every kind of client.

CHAOS_SECONDS and CHAOS_SEED make the run longer or different.
"""

import contextlib
import json
import os
import random
import signal
import time

import psutil
import pytest

from tests.promises.crowd import Crowd
from tests.protocols.tls.certificates import write_certificate
from tests.support.server import wait_until

SECONDS = float(os.environ.get("CHAOS_SECONDS", 8))
SEED = int(os.environ.get("CHAOS_SEED", 1))
NOTICED_WITHIN = 10


class Chaos:
    def __init__(self, project, server):
        self.random = random.Random(SEED)
        self.project = project
        self.server = server
        self.cut = []
        """The client's port of each connection that a killed worker held, and when."""
        self.killed = set()
        self.lost_jobs = []
        """A killed pool process may cost each of its callers the one job that it had taken."""
        self.steps = 0

    def step(self):
        self.steps += 1
        faults = [self.kill, self.freeze, self.reload, self.bad_release, self.scale] * 3 + [self.kill_in_pool]
        self.random.choice(faults)()
        time.sleep(self.random.uniform(0, 0.4))

    def one_of(self, processes):
        pids = [process.pid for process in processes if process.pid]
        return [pids[int(self.random.random() * len(pids))]] if pids else []

    def kill(self):
        for pid in self.one_of(self.server.status().workers):
            with contextlib.suppress(psutil.NoSuchProcess):
                # Stopped first, so that the connections it holds are exactly those that it dies with.
                process = psutil.Process(pid)
                process.suspend()
                wait_until(lambda p=process: p.status() in (psutil.STATUS_STOPPED, psutil.STATUS_ZOMBIE))
                held = process.net_connections("tcp")
                self.cut += [(each.raddr.port, time.monotonic()) for each in held if each.raddr]
                self.killed.add(pid)
                process.kill()

    def kill_in_pool(self):
        for pid in self.one_of(
            each for each in self.server.status().offload.processes if each.state == "serving"
        ):
            with contextlib.suppress(ProcessLookupError):
                self.lost_jobs += [(name, time.monotonic()) for name in ("offloaded_call", "offloaded_route")]
                os.kill(pid, signal.SIGKILL)

    def freeze(self):
        for pid in self.one_of(self.server.status().workers):
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, signal.SIGSTOP)
                time.sleep(self.random.uniform(0.05, 0.3))
                os.kill(pid, signal.SIGCONT)

    def reload(self):
        self.project.write(f"v{self.steps}")
        self.server.signal(signal.SIGHUP)

    def bad_release(self):
        self.project.write("bad", **{self.random.choice(["on_import", "startup"]): "raise ValueError"})
        self.server.signal(signal.SIGHUP)

    def scale(self):
        self.server.signal(
            signal.SIGTTIN if self.random.random() < 2 / (1 + self.wanted()) else signal.SIGTTOU
        )

    def wanted(self):
        return self.server.status().wanted_workers

    def explains(self, failure):
        """A kill accounts for one failure of each client that it hit, and is then used up."""
        for losses, victim in ((self.cut, failure.port), (self.lost_jobs, failure.client)):
            for loss in losses:
                if loss[0] == victim and 0 < failure.at - loss[1] < NOTICED_WITHIN:
                    losses.remove(loss)
                    return True
        return False

    def calm(self):
        """Return the master's memory and descriptors with a good release at rest."""
        self.project.write("calm")
        self.server.command("reload")
        self.server.command("scale", 3)
        self.server.wait_settled(3)
        # They are the workers, the guard, the template, its spare and a pool process.
        wait_until(lambda: len(self.server.descendants()) == 7)
        master = psutil.Process(self.server.pid)
        return master.memory_full_info().uss, min(master.num_fds() for _ in range(200))


@pytest.mark.timeout(SECONDS + 120)
@pytest.mark.parametrize("setup", ["plain", "tls", pytest.param("redis", marks=pytest.mark.outside)])
def test_only_a_killed_workers_own_connections_fail_and_the_master_stays_flat(project, setup, request):
    flags = ["--preload", "--max-requests", 2000, "--no-access-log", "--http2"]
    flags += ["--offload", "/heavy", "--offload-processes", 1]
    if setup == "tls":
        flags += write_certificate(project.folder)
    elif setup == "redis":
        flags += ["--state", request.getfixturevalue("redis_server").url]
    server = project.serve(*flags, workers=3)
    chaos = Chaos(project, server)
    with Crowd(server, tls=setup == "tls") as crowd:
        wait_until(lambda: crowd.answers["counting"])
        memory, descriptors = chaos.calm()
        end = time.monotonic() + SECONDS
        while time.monotonic() < end:
            chaos.step()
        memory_after, descriptors_after = chaos.calm()
        before = crowd.answers.copy()
        wait_until(lambda: all(crowd.answers[name] > before[name] for name in crowd.names))
    # Under traffic a recycle may be under way, with the descriptors of one more worker.
    master = psutil.Process(server.pid)
    wait_until(lambda: master.num_fds() <= descriptors, what=f"at most {descriptors} descriptors")
    print(
        f"{chaos.steps} faults, {crowd.answers.total()} answers, {len(crowd.failures)} failures; master: "
        f"{memory >> 10} to {memory_after >> 10} KiB, {descriptors} to {descriptors_after} descriptors\n"
        f"{dict(crowd.answers)}"
    )
    assert [failure for failure in crowd.failures if not chaos.explains(failure)] == []
    assert "bad" not in crowd.versions
    assert memory_after - memory < 2 * 1024 * 1024

    unanswered = sum(failure.client == "counting" for failure in crowd.failures)
    counted = json.loads(server.command("state", "get", "count").stdout)
    assert 0 <= counted - crowd.answers["counting"] <= unanswered
    assert server.stop() == 0
    for name, sent in crowd.websockets.items():
        [pid] = project.notes(f"opened-{name}")
        assert project.notes(f"tally-{name}-{sent}") or pid in chaos.killed
    assert "Internal error" not in server.log and "never retrieved" not in server.log
