"""A frozen worker never reads its order to retire, so news of a reload waits the whole second for it."""

import os
import signal
import socket
import time
from urllib.request import urlopen

import pytest

from supervisor import server


def test_the_event_waits_for_the_old_workers(project, folder):
    with server.Supervisor("shop:app", app_dir=folder, port=0, workers=1) as running:
        # Ready comes a moment before it takes connections, and until then there is nothing to wait for.
        urlopen("http://{}:{}/".format(*running.address)).close()
        os.kill(old := running.next_event(server.WorkerReady).pid, signal.SIGSTOP)
        began = time.monotonic()
        os.kill(running.pid, signal.SIGHUP)
        running.next_event(server.ReloadFinished, timeout=20)
        waited = time.monotonic() - began
        os.kill(old, signal.SIGCONT)
    assert waited >= 1


@pytest.mark.parametrize("listener", ["systemd", "command"])
def test_others_wait_too(project, folder, listener):
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as manager:
        manager.bind(path := str(folder / "notify"))
        manager.settimeout(20)
        running = project.serve(env={"NOTIFY_SOCKET": path})
        while b"READY=1" not in manager.recv(4096):
            pass
        running.json()
        os.kill(running.workers()[0].pid, signal.SIGSTOP)
        began = time.monotonic()
        if listener == "command":
            running.command("reload")
        else:
            running.signal(signal.SIGHUP)
            while b"READY=1" not in manager.recv(4096):
                pass
        assert time.monotonic() - began >= 1
