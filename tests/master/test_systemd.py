"""The notification protocol, heard by a socket of the test's. tests/systemd has the real manager."""

import signal
import socket

from tests.support.server import COMMAND


def test_notifications_follow_the_lifecycle(project, folder):
    def until(word):
        heard = []
        while word not in heard:
            heard += manager.recv(4096).decode().splitlines()
        return heard

    project.write("v1", startup=f"await wait_for_file({str(project.gate())!r})")
    (config := folder / "asgi-supervisor.toml").touch()
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as manager:
        manager.bind(path := str(folder / "notify"))
        manager.settimeout(20)
        server = project.serve(env={"NOTIFY_SOCKET": path, "WATCHDOG_USEC": "1000000"}, wait=False)
        assert "READY=1" not in until("EXTEND_TIMEOUT_USEC=10000000") + until("WATCHDOG=1")
        project.gate().touch()
        assert any(line.endswith("release 1, 1 of 1 workers") for line in until("READY=1"))
        server.wait_ready()
        assert [server.json(f"/env?{name}")["value"] for name in ("NOTIFY_SOCKET", "WATCHDOG_USEC")] == [
            None
        ] * 2
        for text in ("", "broken"):
            config.write_text(text)
            server.signal(signal.SIGHUP)
            assert any(line.startswith("MONOTONIC_USEC=") for line in until("RELOADING=1"))
            heard = until("READY=1")
        assert any("the last reload failed" in line for line in heard)
        server.signal(signal.SIGTERM)
        until("STOPPING=1")
        assert server.wait() == 0


def activator(folder):
    """A command that passes its standard input on as systemd's one socket."""
    (launcher := folder / "activate").write_text(
        f'#!/bin/sh\nLISTEN_PID=$$ LISTEN_FDS=1 exec {COMMAND} "$@" 3<&0 </dev/null\n'
    )
    launcher.chmod(0o755)
    return launcher


def test_activated_sockets_replace_the_address_and_stay_out_of_the_apps_environment(project, folder):
    with socket.create_server(("127.0.0.1", 0)) as sock:
        server = project.serve(command=activator(folder), stdin=sock)
        assert server.addresses == [f"127.0.0.1:{sock.getsockname()[1]}"]
    assert [server.json(f"/env?{name}")["value"] for name in ("LISTEN_FDS", "LISTEN_PID")] == [None] * 2


def test_an_activated_socket_that_admin_names_is_not_the_apps_too(project, folder):
    with socket.create_server(("127.0.0.1", 0)) as sock:
        server = project.serve("--admin", "fd://3", command=activator(folder), stdin=sock)
        assert server.status().admin_addresses == [f"127.0.0.1:{sock.getsockname()[1]}"] != server.addresses


def test_what_was_meant_for_another_process_is_ignored(project, folder):
    server = project.serve(
        env={"LISTEN_PID": "1", "LISTEN_FDS": "1", "NOTIFY_SOCKET": str(folder / "absent")}
    )
    assert server.json("/env?LISTEN_FDS")["value"] is None
