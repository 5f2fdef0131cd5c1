"""The two Linux calls that tie children to the master. Elsewhere they do nothing."""

import ctypes
import signal
import sys

CAN_ADOPT = sys.platform == "linux"

_PR_SET_PDEATHSIG = 1
_PR_SET_CHILD_SUBREAPER = 36

_prctl = ctypes.CDLL(None).prctl if CAN_ADOPT else None


def adopt_orphans() -> None:
    """Become the parent of any descendant whose own parent exits."""
    if _prctl:
        _prctl(_PR_SET_CHILD_SUBREAPER, ctypes.c_ulong(1))


def die_with_parent() -> None:
    """Unlike the end of a channel, this reaches a process whose loop is blocked."""
    if _prctl:
        _prctl(_PR_SET_PDEATHSIG, ctypes.c_ulong(signal.SIGKILL))
