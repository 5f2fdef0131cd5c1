"""Kills, freezes, reloads, bad releases and scaling, mixed under load.

CHAOS_SECONDS and CHAOS_SEED make the run longer or different.
"""

import contextlib
import os
import random
import signal
import time

import psutil
import pytest

from tests.support.clients import Traffic
from tests.support.server import wait_until

SECONDS = float(os.environ.get("CHAOS_SECONDS", 8))
SEED = int(os.environ.get("CHAOS_SEED", 1))


class Chaos:
    def __init__(self, project, server):
        self.random = random.Random(SEED)
        self.project = project
        self.server = server
        self.kills = []
        self.steps = 0

    def step(self):
        self.steps += 1
        self.random.choice([self.kill, self.freeze, self.reload, self.bad_release, self.scale])()
        time.sleep(self.random.uniform(0, 0.4))

    def victims(self):
        pids = [worker.pid for worker in self.server.status().workers if worker.pid]
        return [pids[int(self.random.random() * len(pids))]] if pids else []

    def kill(self):
        for pid in self.victims():
            with contextlib.suppress(psutil.NoSuchProcess):
                # Stopped first, so that the connections it holds are exactly those that it dies with.
                process = psutil.Process(pid)
                process.suspend()
                wait_until(lambda p=process: p.status() in (psutil.STATUS_STOPPED, psutil.STATUS_ZOMBIE))
                self.kills += [each.raddr.port for each in process.net_connections("tcp") if each.raddr]
                process.kill()

    def freeze(self):
        for pid in self.victims():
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

    def calm(self):
        """Return the master's memory and descriptors with a good release at rest."""
        self.project.write("calm")
        self.server.command("reload")
        self.server.command("scale", 3)
        self.server.wait_settled(3)
        master = psutil.Process(self.server.pid)
        wait_until(lambda: len(master.children()) == 5)  # With the template and its spare.
        return master.memory_full_info().uss, min(master.num_fds() for _ in range(200))


@pytest.mark.timeout(SECONDS + 90)
def test_only_a_killed_workers_own_connections_fail_and_the_master_stays_flat(project):
    server = project.serve("--preload", "--max-requests", 2000, "--no-access-log", workers=3)
    chaos = Chaos(project, server)
    with Traffic(server, clients=12) as traffic:
        memory, descriptors = chaos.calm()
        end = time.monotonic() + SECONDS
        while time.monotonic() < end:
            chaos.step()
        memory_after, descriptors_after = chaos.calm()
        traffic.wait_for_more()
    # Under traffic a recycle may be under way, with the descriptors of one more worker.
    master = psutil.Process(server.pid)
    wait_until(lambda: master.num_fds() <= descriptors, what=f"at most {descriptors} descriptors")
    print(
        f"{chaos.steps} faults, {traffic.answers} answers, {len(traffic.failures)} failures; master: "
        f"{memory >> 10} to {memory_after >> 10} KiB, {descriptors} to {descriptors_after} descriptors"
    )
    assert [failure for failure in traffic.failures if failure.port not in chaos.kills] == []
    assert "bad" not in traffic.versions
    assert "Internal error" not in server.log
    assert memory_after - memory < 2 * 1024 * 1024
