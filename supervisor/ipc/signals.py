"""Signals that are blocked while a process starts, so that none is lost or fatal before it has handlers."""

import signal

from supervisor.ipc.messages import STACK_SIGNAL

STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM)
SCALE_SIGNALS = (signal.SIGTTIN, signal.SIGTTOU)
"""The kernel sends these too, to a background job that touches its terminal."""
GROUP_SIGNALS = (*STOP_SIGNALS, *SCALE_SIGNALS, signal.SIGQUIT, signal.SIGHUP, signal.SIGUSR1)
"""Meant for the master, though a service manager or a script may send them to every process."""
MASTER_SIGNALS = (*GROUP_SIGNALS, signal.SIGUSR2)
CHILD_SIGNALS = (*GROUP_SIGNALS, signal.SIGTSTP, STACK_SIGNAL)
