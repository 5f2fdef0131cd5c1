"""Signals that are blocked while a process starts, so that none is lost or fatal before it has handlers."""

import signal

from supervisor.ipc.messages import STACK_SIGNAL

STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM)
GROUP_SIGNALS = (*STOP_SIGNALS, signal.SIGHUP, signal.SIGUSR1)
"""Meant for the master, though a terminal or a script may send them to the whole process group."""
MASTER_SIGNALS = (*GROUP_SIGNALS, signal.SIGTTIN, signal.SIGTTOU)
CHILD_SIGNALS = (*GROUP_SIGNALS, STACK_SIGNAL)
