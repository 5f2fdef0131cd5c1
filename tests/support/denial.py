"""Takes away the calls that only Linux has, as sandboxes and other systems do, for good and for all children.

`DENY_LINUX_CALLS=1 tests/run tests/promises` runs the promises on the server's fallbacks.
"""

import ctypes
import errno
import os
import socket
import termios

from supervisor.protocols.connection import unsent_bytes

IS_DENIED = bool(os.environ.get("DENY_LINUX_CALLS"))

_PR_GET_CHILD_SUBREAPER = 37
_ALLOW, _FAIL_WITH, _MASKED_EQUAL = 0x7FFF0000, 0x00050000, 7
# Each has a call, its error, and the arguments, by position, that it is denied for.
_DENIED = [
    ("prctl", errno.EPERM, {}),
    ("memfd_create", errno.ENOSYS, {}),
    ("pidfd_open", errno.ENOSYS, {}),
    ("sched_getaffinity", errno.ENOSYS, {}),
    ("sendfile", errno.ENOSYS, {}),
    ("ioctl", errno.ENOTTY, {1: termios.TIOCOUTQ}),
    ("getsockopt", errno.ENOPROTOOPT, {1: socket.SOL_SOCKET, 2: socket.SO_ACCEPTCONN}),
    ("getsockopt", errno.ENOPROTOOPT, {1: socket.IPPROTO_TCP, 2: socket.TCP_INFO}),
    ("setsockopt", errno.ENOPROTOOPT, {1: socket.IPPROTO_TCP, 2: socket.TCP_CORK}),
]


class _Comparison(ctypes.Structure):
    _fields_ = (
        ("position", ctypes.c_uint),
        ("operator", ctypes.c_int),
        ("mask", ctypes.c_uint64),
        ("value", ctypes.c_uint64),
    )


def can_adopt():
    return ctypes.CDLL(None).prctl(_PR_GET_CHILD_SUBREAPER, ctypes.byref(ctypes.c_int())) == 0


def tells_unsent_bytes():
    with (
        socket.create_server(("127.0.0.1", 0)) as server,
        socket.create_connection(server.getsockname()) as sock,
    ):
        sock.send(bytes(2**24), socket.MSG_DONTWAIT)
        return unsent_bytes(sock) > 0


def cause(real):
    """How the master says that a worker ended. Only a worker's parent learns the real cause."""
    return real if can_adopt() else "this system does not tell how"


def deny_linux_calls():
    seccomp = ctypes.CDLL("libseccomp.so.2")
    seccomp.seccomp_init.restype = ctypes.c_void_p
    rules = ctypes.c_void_p(seccomp.seccomp_init(_ALLOW))
    for name, error, arguments in _DENIED:
        call = seccomp.seccomp_syscall_resolve_name(name.encode())
        tests = [
            _Comparison(position, _MASKED_EQUAL, 2**32 - 1, value) for position, value in arguments.items()
        ]
        array = (_Comparison * len(tests))(*tests)
        assert seccomp.seccomp_rule_add_array(rules, _FAIL_WITH | error, call, len(tests), array) == 0
    assert seccomp.seccomp_load(rules) == 0
    assert not can_adopt() and not tells_unsent_bytes()
