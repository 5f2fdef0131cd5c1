"""Calls that only some hosts have or allow. Each is tried, and the server does without it if it fails."""

import ctypes
import os
import signal

IS_DARWIN = os.uname().sysname == "Darwin"
"""For two faults of macOS that no trial could find safely: one crashes the process, the other comes late."""

_PR_SET_PDEATHSIG = 1
_PR_SET_CHILD_SUBREAPER = 36

_prctl = getattr(ctypes.CDLL(None), "prctl", None)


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
