import socket
import stat
from contextlib import closing

import pytest

from supervisor.master.listeners import Listeners
from supervisor.settings import StartupError, parse_settings
from tests.support.commands import error_of


def listen(*bind, **options):
    return closing(Listeners(parse_settings({"app": "a:b", "bind": bind, **options})))


def answers(family, address):
    with socket.socket(family) as sock:
        sock.settimeout(20)
        sock.connect(address)
        sock.sendall(b"GET / HTTP/1.0\r\n\r\n")
        return sock.recv(100).startswith(b"HTTP/1.1 200")


@pytest.fixture
def ipv6():
    try:
        socket.create_server(("::1", 0), family=socket.AF_INET6).close()
    except OSError:
        pytest.skip("this machine has no IPv6")


def test_tcp_unix_and_an_inherited_descriptor_at_once(project, folder):
    path = folder / "app.sock"
    with socket.create_server(("127.0.0.1", 0)) as inherited:
        flags = ["-b", f"unix:{path}", "-b", f"fd://{inherited.fileno()}"]
        server = project.serve(*flags, pass_fds=[inherited.fileno()])
        assert answers(socket.AF_INET, inherited.getsockname())
    assert answers(socket.AF_UNIX, str(path))
    assert answers(socket.AF_INET, ("127.0.0.1", int(server.addresses[-1].rpartition(":")[2])))
    assert (len(server.addresses), server.stop(), path.exists()) == (3, 0, False)


def test_ipv6(project, ipv6):
    server = project.serve(bind="[::1]:0")
    assert server.json()["client"][0] == "::1"


def test_any_ipv6_address_takes_ipv4_too_unless_that_is_asked_for_apart(ipv6):
    with listen("[::]:0") as both:
        port = both.sockets[0].getsockname()[1]
        assert not both.sockets[0].getsockopt(socket.IPPROTO_IPV6, socket.IPV6_V6ONLY)
    with listen(f"[::]:{port}", f"127.0.0.1:{port}") as apart:
        assert apart.addresses == [f"[::]:{port}", f"127.0.0.1:{port}"]


def test_a_second_instance_is_refused_unless_it_shares_the_port(project, folder):
    first = project.serve()
    address = first.addresses[0]
    assert f"{address}: it is in use" in error_of("run", "shop:app", "-b", address, cwd=folder)
    project.write("v2")
    second = project.serve("--share-port", bind=address)
    assert first.stop() == 0
    assert second.json()["version"] == "v2"


def test_a_socket_file_is_replaced_only_if_it_is_an_abandoned_socket(folder):
    path = folder / "app.sock"
    with socket.socket(socket.AF_UNIX) as abandoned:
        abandoned.bind(str(path))
    with listen(f"unix:{path}"):
        assert stat.S_IMODE(path.stat().st_mode) == 0o666
        with pytest.raises(StartupError, match="in use"):
            listen(f"unix:{path}")
        assert path.exists()
    path.write_text("precious")
    with pytest.raises(StartupError, match="not a socket"):
        listen(f"unix:{path}")
    assert path.read_text() == "precious"


def test_umask_narrows_a_socket_file(folder):
    with listen(f"unix:{folder}/app.sock", umask="007"):
        assert stat.S_IMODE((folder / "app.sock").stat().st_mode) == 0o660


@pytest.mark.parametrize(
    ("address", "reason"),
    [
        ("unix:/no/such/folder/app.sock", "folder does not exist"),
        ("unix:/tmp/" + "x" * 200, "too long"),
        ("fd://999", "no such descriptor"),
        ("a..b:80", "not valid"),
    ],
)
def test_an_address_that_cannot_be_had_gets_one_line(address, reason):
    assert reason in error_of("run", "a:b", "--bind", address)


def test_the_umask_covers_the_admin_socket(project, folder):
    project.serve("--admin", f"unix:{folder}/admin", "--umask", "007")
    assert (folder / "admin").stat().st_mode & 0o777 == 0o660


def test_an_admin_descriptor_that_was_not_passed_is_not_taken_for_the_apps_socket(project):
    server = project.serve("--admin", "fd://3", wait=False)
    assert server.wait() == 1
    assert "cannot listen on fd://3: no such descriptor" in server.log
