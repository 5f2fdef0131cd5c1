"""Starts a program with chosen descriptors."""

import fcntl
import os
import sys
from collections.abc import Iterable, Mapping
from typing import Any

from supervisor.system.descriptors import close_all


def python_command(module: str, python: str = sys.executable) -> list[str]:
    return [python, *["-O"] * sys.flags.optimize, "-P", "-m", module]


def spawn(
    command: list[str],
    environment: Mapping[str, str],
    passed: Mapping[int, int],
    blocked: Iterable[int],
    own_group: bool = False,
) -> int:
    """`passed` has our descriptors by the numbers that they get in the child. Returns its pid."""
    # They go through copies, because on macOS a dup2 to the same number leaves close-on-exec set.
    copies: list[int] = []
    try:
        copies.extend(fcntl.fcntl(each, fcntl.F_DUPFD_CLOEXEC, max(passed) + 1) for each in passed.values())
        moves = [(os.POSIX_SPAWN_DUP2, copy, number) for copy, number in zip(copies, passed, strict=True)]
        group: dict[str, Any] = {"setpgroup": 0} if own_group else {}
        return os.posix_spawn(
            command[0], command, environment, file_actions=moves, setsigmask=blocked, **group
        )
    finally:
        close_all(copies)
