"""The quick way to accept gives what the public way gives, and yields to it if `socket` changes."""

import runpy
import select
import socket

import pytest

from supervisor.worker.connections import socket_internals


@pytest.fixture(params=[socket.AF_INET, socket.AF_UNIX], ids=["tcp", "unix"])
def listener(request, folder):
    with socket.socket(request.param) as sock:
        sock.bind(("127.0.0.1", 0) if request.param == socket.AF_INET else str(folder / "socket"))
        sock.listen()
        sock.setblocking(False)
        yield sock


def check_accepting(accept, listener):
    """Returns the class of the socket that it got."""
    with pytest.raises(BlockingIOError):
        accept()
    with socket.socket(listener.family) as client:
        client.settimeout(20)
        client.connect(listener.getsockname())
        select.select([listener], [], [], 20)
        sock, peer = accept()
        with sock:
            assert isinstance(sock, socket.socket)
            assert (sock.family, sock.type, peer) == (listener.family, listener.type, client.getsockname())
            assert not sock.get_inheritable()
            sock.sendall(b"hello")
            assert client.recv(5) == b"hello"
        assert (sock.fileno(), client.recv(1)) == (-1, b"")
    return type(sock)


def test_this_python_is_served_the_quick_way(listener):
    assert socket_internals.IS_AS_KNOWN, "socket.socket has changed: compare it with _Accepted"
    assert check_accepting(socket_internals.quick_accept(listener), listener) is not socket.socket


def test_the_constructor_that_is_skipped_sets_nothing_else():
    with socket.socket() as sock:
        assert not hasattr(sock, "__dict__")
        assert (sock._io_refs, sock._closed) == (0, False)


@pytest.mark.parametrize(
    "slots", [["__weakref__", "_io_refs", "_closed", "_new"], None], ids=["more", "none"]
)
def test_a_socket_class_with_other_state_is_served_the_public_way(listener, monkeypatch, slots):
    if slots:
        monkeypatch.setattr(socket.socket, "__slots__", slots)
    else:
        monkeypatch.delattr(socket.socket, "__slots__")
    quick_accept = runpy.run_path(socket_internals.__file__)["quick_accept"]
    assert check_accepting(quick_accept(listener), listener) is socket.socket
