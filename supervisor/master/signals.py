"""What each signal means to the master."""

import asyncio
import signal
import threading
from collections.abc import Callable
from dataclasses import dataclass

from supervisor.master.groups import Groups
from supervisor.master.lifecycle import events
from supervisor.system import kernel
from supervisor.system.log import logger
from supervisor.system.signals import SCALE_SIGNALS, STOP_SIGNALS
from supervisor.system.terminal import is_background_job


@dataclass
class Signals:
    """WINCH has no handler: a terminal sends it whenever it is resized, and by default it does nothing."""

    _loop: asyncio.AbstractEventLoop
    _groups: Groups
    _report: events.Report
    _scale_by: Callable[[int], None]
    _is_stopping: bool = False

    def install(self, reload: Callable[[], object], reap: Callable[[], None]) -> None:
        loop = self._loop
        kernel.widen_signal_stack()
        for number in STOP_SIGNALS:
            loop.add_signal_handler(number, self._stop)
        loop.add_signal_handler(signal.SIGQUIT, self._report, events.StopAsked(quickly=True))
        loop.add_signal_handler(signal.SIGHUP, reload)
        loop.add_signal_handler(signal.SIGUSR2, _explain_usr2)
        loop.add_signal_handler(signal.SIGTSTP, self._suspend)
        # uvloop keeps SIGCHLD from add_signal_handler, for subprocesses that this loop never starts.
        signal.signal(signal.SIGCHLD, lambda *_: loop.call_soon_threadsafe(reap))
        # These two stay blocked in every thread, which also lets a background job write to its terminal.
        signal.pthread_sigmask(signal.SIG_SETMASK, SCALE_SIGNALS)
        threading.Thread(target=self._await_scale_signals, name="scale signals", daemon=True).start()

    def _stop(self) -> None:
        at_once, self._is_stopping = self._is_stopping, True
        self._report(events.StopAsked(at_once))

    def _await_scale_signals(self) -> None:
        while True:
            number, is_from_terminal = _next_scale_signal()
            if not is_from_terminal:
                self._loop.call_soon_threadsafe(self._scale_by, 1 if number == signal.SIGTTIN else -1)

    def _suspend(self) -> None:
        """Ctrl-Z reaches only the master, which takes the rest along until the job is continued."""
        self._groups.signal(signal.SIGSTOP)
        self._loop.remove_signal_handler(signal.SIGTSTP)
        signal.raise_signal(signal.SIGTSTP)
        self._loop.add_signal_handler(signal.SIGTSTP, self._suspend)
        self._groups.signal(signal.SIGCONT)


def _next_scale_signal() -> tuple[int, bool]:
    """Its number, and whether it is job control's. A handler could not tell who sent it."""
    if hasattr(signal, "sigwaitinfo"):
        details = signal.sigwaitinfo(SCALE_SIGNALS)
        return details.si_signo, details.si_pid == 0 and is_background_job()
    return signal.sigwait(SCALE_SIGNALS), is_background_job()


def _explain_usr2() -> None:
    logger.warning(
        "Ignored USR2: to start new code, send HUP or run `supervisor reload`, and nothing after it"
    )
