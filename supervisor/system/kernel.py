"""Calls that only some hosts have or allow. Each is tried, and the server does without it if it fails."""

import ctypes
import os
import signal
import sys

IS_DARWIN = os.uname().sysname == "Darwin"
"""For two faults of macOS that no trial could find safely: one crashes the process, the other comes late."""

_PR_SET_PDEATHSIG = 1
_PR_SET_CHILD_SUBREAPER = 36

_SIGNAL_STACK_BYTES = 512 * 1024

_libc = ctypes.CDLL(None)
_prctl = getattr(_libc, "prctl", None)


class _SignalStack(ctypes.Structure):
    _rest = (("flags", ctypes.c_int), ("size", ctypes.c_size_t))
    _fields_ = (("start", ctypes.c_void_p), *(_rest if sys.platform == "linux" else reversed(_rest)))


def widen_signal_stack() -> None:
    """Signals that come together nest on one stack, and five overflow the one that faulthandler sets up."""
    _libc.malloc.restype = ctypes.c_void_p
    # It is never freed, since a signal may come at any time. Its pages cost nothing until they are used.
    if start := _libc.malloc(ctypes.c_size_t(_SIGNAL_STACK_BYTES)):
        _libc.sigaltstack(ctypes.byref(_SignalStack(start=start, size=_SIGNAL_STACK_BYTES)), None)


def keep_thread_pools_working() -> None:
    """Each pool asks for the allowed cores, and cannot start if the host denies that."""
    try:
        os.process_cpu_count()
    except OSError:
        vars(os)["process_cpu_count"] = os.cpu_count


def adopt_orphans() -> None:
    """Become the parent of any descendant whose own parent exits."""
    if _prctl:
        _prctl(_PR_SET_CHILD_SUBREAPER, ctypes.c_ulong(1))


def die_with_parent() -> None:
    """Unlike the end of a channel, this reaches a process whose loop is blocked."""
    if _prctl:
        _prctl(_PR_SET_PDEATHSIG, ctypes.c_ulong(signal.SIGKILL))


if IS_DARWIN:

    def set_title(title: str) -> None:
        """There even importing setproctitle starts CoreFoundation, which crashes any process forked later."""

else:
    import setproctitle

    def set_title(title: str) -> None:
        setproctitle.setproctitle(title)
