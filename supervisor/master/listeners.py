"""Binds the sockets that all workers share."""

import errno
import os
import socket
import stat
import struct
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from supervisor.settings import Settings, StartupError
from supervisor.settings.formats import Address, InheritedAddress, TcpAddress, UnixAddress
from supervisor.system.privileges import look_up

_MAX_LISTENERS = 200  # They reach a worker in one message.

_FIXES = {
    errno.EADDRINUSE: "it is in use; stop the other server or choose another address",
    errno.EADDRNOTAVAIL: "this machine has no such address; 0.0.0.0 stands for all that it has",
    errno.EACCES: "permission denied; a port below 1024 needs privileges, a socket file a writable folder",
    errno.ENOENT: "its folder does not exist",
    errno.EBADF: "no such descriptor was passed to this process",
    errno.ENOTSOCK: "that descriptor is not a socket",
}


class SocketFile:
    """A listening Unix socket, whose file is removed on close unless another has taken its place."""

    def __init__(self, path: str, mode: int, backlog: int) -> None:
        self.path = os.path.abspath(path)
        _remove_if_stale(path)
        self.socket = socket.socket(socket.AF_UNIX)
        # The mode is set through the umask, so that the file never has a wider one.
        umask = os.umask(0o777 & ~mode)
        try:
            self.socket.bind(path)
        finally:
            os.umask(umask)
        self.socket.listen(backlog)
        self.socket.setblocking(False)
        self._identity = os.stat(path)

    def close(self) -> None:
        with suppress(OSError):
            if self.socket.fileno() >= 0 and os.path.samestat(os.stat(self.path), self._identity):
                os.unlink(self.path)
        self.socket.close()


def _remove_if_stale(path: str) -> None:
    with suppress(FileNotFoundError):
        if not stat.S_ISSOCK(os.lstat(path).st_mode):
            raise OSError(errno.EEXIST, "a file that is not a socket is in the way")
        if is_abandoned(path):
            os.unlink(path)


def is_abandoned(path: str) -> bool:
    with socket.socket(socket.AF_UNIX) as probe:
        probe.setblocking(False)
        return probe.connect_ex(path) == errno.ECONNREFUSED


def explain(error: OSError) -> str:
    if isinstance(error, socket.gaierror):
        return f"the host name does not resolve ({error.strerror})"
    return _FIXES.get(error.errno or 0) or error.strerror or str(error)


def inherited_descriptors(settings: Settings) -> list[int]:
    """Ask before opening any other, which could get the number of one that was never passed."""
    named = [
        each for each in (*settings.addresses, settings.admin_address) if isinstance(each, InheritedAddress)
    ]
    for address in named:
        try:
            os.fstat(address.descriptor)
        except OSError as error:
            raise StartupError(f"cannot listen on {address}: {explain(error)}") from None
    return [each.descriptor for each in named]


class Listeners:
    def __init__(self, settings: Settings, activated: Sequence[int] = ()) -> None:
        """`activated` are systemd's sockets. They replace the addresses, unless those pick among them."""
        self.sockets: list[socket.socket] = []
        self._files: list[SocketFile] = []
        self._settings = settings
        self._owner = look_up(settings)
        addresses = settings.addresses
        if activated and not any(isinstance(each, InheritedAddress) for each in addresses):
            addresses = [InheritedAddress(each) for each in activated]
        for descriptor in activated:
            with suppress(OSError):
                os.set_inheritable(descriptor, False)
        for address in addresses:
            try:
                self._open(address)
            except (OSError, UnicodeError) as error:
                self.close()
                reason = explain(error) if isinstance(error, OSError) else "the host name is not valid"
                raise StartupError(f"cannot listen on {address}: {reason}") from None
        self.addresses = [_name(each) for each in self.sockets]

    def close(self) -> None:
        for file in self._files:
            file.close()
        for sock in self.sockets:
            sock.close()

    def accept_queues(self) -> dict[str, int]:
        """How many connections wait on each TCP listener, where the system tells."""
        waiting = {}
        for address, listener in zip(self.addresses, self.sockets, strict=True):
            with suppress(OSError, AttributeError):
                # For a listener, Linux puts the count in tcp_info's field for unacknowledged packets.
                info = listener.getsockopt(socket.IPPROTO_TCP, socket.TCP_INFO, 32)
                waiting[address] = struct.unpack_from("I", info, 24)[0]
        return waiting

    def _open(self, address: Address) -> None:
        if len(self.sockets) >= _MAX_LISTENERS:
            raise OSError(f"there are more than {_MAX_LISTENERS} addresses")
        if isinstance(address, TcpAddress):
            self._bind_tcp(address)
        elif isinstance(address, UnixAddress):
            # Without --umask the socket is open to all, like a loopback port. Its folder limits access.
            mode = 0o666 & ~int(self._settings.umask or "0", 8)
            self._files.append(file := SocketFile(address.path, mode, self._settings.backlog))
            if self._owner and os.geteuid() == 0:
                os.lchown(file.path, self._owner.uid, self._owner.gid)
            self.sockets.append(file.socket)
        else:
            self.sockets.append(sock := socket.socket(fileno=address.descriptor))
            if sock.type != socket.SOCK_STREAM:
                raise OSError("that descriptor is not a stream socket")
            sock.set_inheritable(False)
            sock.setblocking(False)
            if not _is_known_to_listen(sock):
                sock.listen(self._settings.backlog)

    def _bind_tcp(self, address: TcpAddress) -> None:
        found = socket.getaddrinfo(
            address.host or None, address.port, type=socket.SOCK_STREAM, flags=socket.AI_PASSIVE
        )
        candidates = list(dict.fromkeys((family, name) for family, _, _, _, name in found))
        port = address.port
        unavailable: list[OSError] = []
        for family, name in candidates:
            try:
                sock = self._listen(family, (name[0], port, *name[2:]))
            except OSError as error:
                # `localhost` also names ::1 on machines that have no IPv6.
                unavailable.append(error)
                if error.errno not in (errno.EADDRNOTAVAIL, errno.EAFNOSUPPORT) or len(unavailable) == len(
                    candidates
                ):
                    raise
            else:
                self.sockets.append(sock)
                port = sock.getsockname()[1]

    def _listen(self, family: int, name: tuple[Any, ...]) -> socket.socket:
        # [::] takes IPv4 too, as it does for most servers, unless another address asks for that port.
        ports = [each.port for each in self._settings.addresses if isinstance(each, TcpAddress) and each.host]
        takes_both = name[0] == "::" and bool(ports) and (name[1] == 0 or ports.count(name[1]) == 1)
        # Set only after the bind, SO_REUSEPORT lets a later --share-port in, while the kernel itself
        # refuses this instance a port that is taken. A probe beforehand would leave a race.
        sock = socket.create_server(
            name,
            family=family,
            backlog=self._settings.backlog,
            reuse_port=self._settings.share_port,
            dualstack_ipv6=takes_both,
        )
        with suppress(OSError):  # Only --share-port needs it, and that would report the failure itself.
            sock.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEPORT, 1)
        sock.setblocking(False)
        return sock


def _is_known_to_listen(sock: socket.socket) -> bool:
    """macOS does not tell. Listening again there only replaces the backlog of whoever made the socket."""
    with suppress(OSError):
        return bool(sock.getsockopt(socket.SOL_SOCKET, socket.SO_ACCEPTCONN))
    return False


def _name(sock: socket.socket) -> str:
    name = sock.getsockname()
    return str(TcpAddress(*name[:2]) if isinstance(name, tuple) else UnixAddress(os.fsdecode(name)))
