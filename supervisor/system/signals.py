"""Signals that are blocked while a process starts, so that none is lost or fatal before it has handlers."""

import signal

STACK_SIGNAL = signal.SIGUSR2
"""Makes a child write its stacks to its stack pipe: first from C, then, if it can, in full between marks."""
STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM)
SCALE_SIGNALS = (signal.SIGTTIN, signal.SIGTTOU)
"""The kernel sends these too, to a background job that touches its terminal."""
GROUP_SIGNALS = (*STOP_SIGNALS, *SCALE_SIGNALS, signal.SIGQUIT, signal.SIGHUP, signal.SIGUSR1)
"""Meant for the master, though a service manager or a script may send them to every process."""
MASTER_SIGNALS = (*GROUP_SIGNALS, signal.SIGUSR2)
CHILD_SIGNALS = (*GROUP_SIGNALS, signal.SIGTSTP, STACK_SIGNAL)
