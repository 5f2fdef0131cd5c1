import os
import socket
import stat
from contextlib import ExitStack, closing

import pytest

from supervisor.ipc import control_path
from supervisor.master import control_socket
from supervisor.master.control_socket import ControlSocket
from supervisor.server import Supervisor
from supervisor.server import client as control_client
from supervisor.server.client import Client, ControlError
from supervisor.settings import StartupError

as_root = pytest.mark.skipif(os.geteuid() != 0, reason="only root can give a file away")
OTHER = 54321


@pytest.fixture
def home(folder, monkeypatch):
    """The only place in which discovery looks, so that it never meets a server of somebody else's."""
    (home := folder / "home").mkdir()
    (services := folder / "run").mkdir()
    for module in (control_path, control_socket):
        monkeypatch.setattr(module, "homes", lambda: [home])
    for module in (control_path, control_client):
        monkeypatch.setattr(module, "SERVICES", services)
    return home


def leave_socket(folder, owner=None):
    folder.mkdir(0o700)
    with socket.socket(socket.AF_UNIX) as sock:
        sock.bind(str(path := folder / "control.sock"))
    if owner:
        for each in (folder, path):
            os.chown(each, owner, owner)
    return path


def test_only_its_owner_can_use_it_and_it_leaves_nothing(home):
    with closing(ControlSocket(None)):
        (path,) = control_path.discover()
        assert [stat.S_IMODE(each.stat().st_mode) for each in (path, path.parent)] == [0o600, 0o700]
    assert not os.listdir(home)


@pytest.mark.parametrize("mode", [0o777, 0o1777])
def test_a_folder_that_others_can_write_to_is_refused_by_both_sides(folder, mode):
    path = leave_socket(folder / "open")
    path.parent.chmod(mode)
    with pytest.raises(StartupError, match="other users can write"):
        ControlSocket(str(path))
    with pytest.raises(ControlError, match="cannot be trusted"):
        Client(str(path))


@as_root
def test_root_finds_the_services_but_nothing_that_a_user_planted(home, folder):
    leave_socket(home / "asgi-supervisor-1-planted", OTHER)
    service = leave_socket(folder / "run/asgi-supervisor.shop", OTHER)
    assert control_path.discover() == [service]


def test_what_a_killed_master_left_is_cleared_away(home):
    os.utime(path := leave_socket(home / "asgi-supervisor-1-old"), (0, 0))
    ControlSocket(None).close()
    assert not path.parent.exists()


def test_discovery_with_none_one_and_several(home, project, folder, monkeypatch):
    monkeypatch.setenv("XDG_RUNTIME_DIR", str(home))
    leave_socket(home / "asgi-supervisor-1-dead")
    with pytest.raises(ControlError, match="no server of yours is running"):
        Client(None)
    with ExitStack() as stack:
        first = stack.enter_context(Supervisor("shop:app", app_dir=folder, port=0, workers=1))
        with Client(None) as client:
            assert client.status().pid == first.pid
        second = stack.enter_context(Supervisor("shop:app", app_dir=folder, port=0, workers=1))
        with pytest.raises(ControlError, match="2 servers are running") as caught:
            Client(None)
        assert all(f"{each.addresses[0]}, pid {each.pid}" in str(caught.value) for each in (first, second))


def test_nonsense_closes_only_that_connection(project):
    server = project.serve()
    with socket.socket(socket.AF_UNIX) as sock:
        sock.settimeout(20)
        sock.connect(server.control)
        sock.sendall(b"GET / HTTP/1.1\r\n\r\n")
        assert sock.recv(1) == b""
    assert server.status().ready
