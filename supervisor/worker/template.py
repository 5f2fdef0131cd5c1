"""A release's template: loads the server code, and with --preload the app, then only forks."""

import gc
import os
import signal
import socket
import sys
from collections.abc import Callable
from contextlib import suppress

from supervisor.ipc.blocking import BlockingChannel
from supervisor.ipc.framing import Message
from supervisor.ipc.messages import PROTOCOL, Assign, Failed, FromMaster, Hello, Load, Ready
from supervisor.settings import Settings, StartupError
from supervisor.system import kernel
from supervisor.system.signals import GROUP_SIGNALS
from supervisor.worker import stacks
from supervisor.worker.app import bytecode, fork_safety, loading
from supervisor.worker.connections import intake
from supervisor.worker.forking import fork_on_request


def main(
    descriptor: int,
    set_up_logs: Callable[[Settings, Callable[[Message], None]], None],
    become: Callable[[BlockingChannel, Load, Assign, object | None], int],
) -> int:
    """Returns only in a forked child, with the exit code that `become` gives."""
    kernel.die_with_parent()
    kernel.keep_thread_pools_working()
    # The master ends this group as a whole, and no terminal can stop it for reading or writing.
    os.setsid()
    # Only the master should act on these. SIG_IGN would do too, but the app's programs would inherit it.
    for number in GROUP_SIGNALS:
        signal.signal(number, lambda *_: None)
    try:
        channel = greet(descriptor)
        load: Load = channel.receive()
        stacks.answer_on(channel.take_descriptors()["stack pipe"])
        signal.pthread_sigmask(signal.SIG_SETMASK, ())
        kernel.set_title(f"supervisor: template {load.release} {load.settings.app}")
        try:
            preloaded = prepare(load, lambda: set_up_logs(load.settings, channel.send))
        except BaseException as error:
            channel.send(Failed(loading.describe_failure(error)))
            flush_streams()
            os._exit(1)
        channel.send(Ready())
        flush_streams()  # Each worker would otherwise print again what the buffers hold.
        descriptors = fork_on_request(channel, load)
        stacks.answer_on(descriptors["stack pipe"])
        channel = greet(descriptors["channel"])
        assignment = channel.receive()
    except EOFError, ConnectionError:
        # Exit handlers are skipped, since those of a preloaded app would clean up what workers still use.
        os._exit(0)
    return become(channel, load, assignment, preloaded)


def greet(descriptor: int) -> BlockingChannel:
    os.set_inheritable(descriptor, False)
    channel = BlockingChannel(socket.socket(fileno=descriptor), FromMaster)
    channel.send(Hello(PROTOCOL, os.getpid()))
    return channel


def prepare(load: Load, before_import: Callable[[], None]) -> object | None:
    """Returns the app, if it is to be preloaded."""
    try:
        os.chdir(load.working_directory)
    except OSError as error:
        raise StartupError(f"cannot work in {load.working_directory}: {error.strerror}") from None
    os.environ["PWD"] = load.working_directory
    bytecode.cache_only_settled_sources()
    sys.path.insert(0, load.app_directory)
    further = [*load.settings.import_path, *map(os.fsdecode, load.host_path)]
    sys.path += [each for each in map(os.path.abspath, further) if each not in sys.path]
    intake.prepare(load.settings)
    gc.freeze()
    gc.enable()
    if not load.settings.preload:
        return None
    with fork_safety.checked():
        before_import()
        return loading.import_target(load).target


def flush_streams() -> None:
    for stream in (sys.stdout, sys.stderr):
        with suppress(OSError, AttributeError, ValueError):
            stream.flush()
