"""How a template makes workers."""

import os
import select
import socket
import time
from contextlib import closing, suppress

from supervisor.ipc.blocking import BlockingChannel
from supervisor.ipc.messages import Fork, Load
from supervisor.system import kernel
from supervisor.system.descriptors import Anchor

_SPARE_DELAY = 0.5


def fork_on_request(channel: BlockingChannel, load: Load) -> dict[str, int]:
    """Returns only in a new worker, with its descriptors. Raises EOFError when there is no more to do."""
    with closing(Anchor(channel.socket)) as anchor:
        return _fork_on_request(channel, anchor, load)


def _fork_on_request(channel: BlockingChannel, anchor: Anchor, load: Load) -> dict[str, int]:
    spare: socket.socket | None = None
    while True:
        # With the app loaded, forking is half the time that a crash costs, so one fork is done ahead.
        if load.settings.preload and not spare and not _is_asked_within(channel, _SPARE_DELAY):
            with suppress(OSError):  # A spare is not worth the template's life.
                spare, far_end = socket.socketpair()
                with far_end, closing(Anchor(far_end)):
                    if _fork(channel):
                        spare.close()
                        anchor.close()
                        return _wait_as_spare(far_end, load)
        descriptors = _await_request(channel)
        is_placed = spare is not None and _give_to_spare(spare, descriptors)
        spare = None
        # If a fork fails, the master sees the worker's channel close.
        if not is_placed and _fork(channel):
            return descriptors
        for descriptor in descriptors.values():
            os.close(descriptor)


def _wait_as_spare(sock: socket.socket, load: Load) -> dict[str, int]:
    kernel.set_title(f"supervisor: spare {load.release} {load.settings.app}")
    try:
        return _await_request(BlockingChannel(sock, Fork))
    except OSError:
        raise EOFError from None


def _is_asked_within(channel: BlockingChannel, seconds: float) -> bool:
    poller = select.poll()
    poller.register(channel.socket, select.POLLIN)
    return bool(poller.poll(seconds * 1000))


def _await_request(channel: BlockingChannel) -> dict[str, int]:
    channel.receive()
    return channel.take_descriptors()


def _give_to_spare(spare: socket.socket, descriptors: dict[str, int]) -> bool:
    with spare, suppress(OSError):  # The spare may have been killed.
        BlockingChannel(spare, Fork).send_descriptors(Fork(), descriptors)
        return True
    return False


def _fork(channel: BlockingChannel) -> bool:
    with suppress(OSError):
        if fork_orphan():
            channel.socket.close()
            return True
    return False


def fork_orphan() -> bool:
    """Fork twice, so that the master adopts the worker, and it outlives this template. True in the worker."""
    if child := os.fork():
        os.waitpid(child, 0)
        return False
    go_between = os.getpid()
    with suppress(OSError):
        if os.fork() == 0:
            # The death signal follows the present parent. Should the master be dead already, the
            # worker's greeting goes unanswered.
            while os.getppid() == go_between:
                time.sleep(0.0001)
            kernel.die_with_parent()
            return True
    os._exit(0)
