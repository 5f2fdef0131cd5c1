"""`run`: a server that the calling thread waits for."""

import signal
import threading
from contextlib import ExitStack

from supervisor.server import messages as hosting
from supervisor.server.process import MasterProcess, OnEvent, check_listener, deliver
from supervisor.settings import StartupError
from supervisor.system.signals import MASTER_SIGNALS, SCALE_SIGNALS, STOP_SIGNALS
from supervisor.system.terminal import is_background_job


def run(app: object = None, *, on_event: OnEvent | None = None, **options: object) -> None:
    """Serve until a stop. `app` is an import string or, in a program with no other threads, the app itself.

    In the main thread it passes signals on to the master, and puts the old handlers back when it returns.
    Raises StartupError if the server never becomes ready, and ChildProcessError if the master is killed.
    """
    check_listener(on_event)
    master = MasterProcess(app, options, speaks_for_host=True)
    has_served = is_stopping = False

    def pass_on(number: int, _: object) -> None:
        nonlocal is_stopping
        if number in STOP_SIGNALS:
            master.halt(at_once=is_stopping)
            is_stopping = True
        elif number in SCALE_SIGNALS and is_background_job():
            # The host has touched its terminal, and waits for it as any job would. The server serves on.
            signal.raise_signal(signal.SIGSTOP)
        else:
            master.signal(number)

    with ExitStack() as undo:
        undo.callback(master.abandon)
        if threading.current_thread() is threading.main_thread():
            for number in MASTER_SIGNALS:
                previous = signal.signal(number, pass_on)
                undo.callback(signal.signal, number, signal.SIG_DFL if previous is None else previous)
        for message in master.messages():
            has_served |= isinstance(message, hosting.Serving)
            if isinstance(message, hosting.Happened):
                deliver(on_event, message.event)
    if master.failure:
        raise (ChildProcessError if has_served else StartupError)(master.failure)
