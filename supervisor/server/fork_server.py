"""For an app object, which no new interpreter could import: a copy of the host that forks the templates."""

import os
import signal
import socket
import sys
import threading
import traceback
from contextlib import suppress
from typing import NoReturn

from supervisor.assembly import children
from supervisor.ipc.blocking import BlockingChannel
from supervisor.ipc.messages import PROTOCOL, Hello
from supervisor.server.messages import ForkTemplate
from supervisor.settings import Settings, StartupError
from supervisor.system import kernel
from supervisor.system.privileges import assume_identity
from supervisor.system.signals import CHILD_SIGNALS
from supervisor.worker import template
from supervisor.worker.app import fork_safety
from supervisor.worker.forking import fork_orphan

_ADVICE = "pass an import string such as 'main:app' instead"


def check_forkable() -> None:
    hazards = [
        f"the thread {each.name!r}"
        for each in threading.enumerate()
        if each is not threading.current_thread()
    ]
    for descriptor in fork_safety.descriptors():
        with suppress(OSError):
            # Under systemd the standard streams are connections too.
            if descriptor > 2 and (hazard := fork_safety.connection(descriptor)):
                hazards.append(hazard)
    if hazards:
        raise StartupError(
            f"an app object reaches the workers by a fork, which would corrupt {' and '.join(hazards)} "
            f"in this program: {_ADVICE}"
        )


def name_for(app: object) -> str:
    """An import string that will find `app` in the fork server."""
    names = [name for name, value in vars(sys.modules["__main__"]).items() if value is app]
    return f"__main__:{names[0] if names else '_hosted_app'}"


def run(sock: socket.socket, app: object, settings: Settings) -> NoReturn:
    """Neither this process nor any forked from it may return into the host's code."""
    code = 1
    try:
        signal.set_wakeup_fd(-1)
        for number in signal.valid_signals():
            if callable(signal.getsignal(number)) or number == signal.SIGCHLD:
                signal.signal(number, signal.SIG_DFL)
        signal.pthread_sigmask(signal.SIG_BLOCK, CHILD_SIGNALS)
        kernel.set_title(f"supervisor: fork server {settings.app}")
        setattr(sys.modules["__main__"], settings.app.partition(":")[2], app)
        assume_identity(settings, os.environ)
        kernel.die_with_parent()
        code = children.main(_fork_on_request(BlockingChannel(sock, ForkTemplate)))
    except EOFError, ConnectionError, StartupError:
        pass  # The master has gone, or is about to give the same reason.
    except BaseException:
        traceback.print_exc()
    finally:
        template.flush_streams()
        os._exit(code)


def _fork_on_request(channel: BlockingChannel) -> int:
    """Returns only in a new template, with its channel."""
    while True:
        request: ForkTemplate = channel.receive()
        descriptor = channel.take_descriptors()["channel"]
        if fork_orphan():
            channel.send(Hello(PROTOCOL, os.getpid()))
            channel.socket.close()
            os.environb.clear()
            os.environb.update(request.environment)
            return descriptor
        os.close(descriptor)
