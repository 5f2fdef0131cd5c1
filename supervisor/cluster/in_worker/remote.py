"""The shared state of a running supervisor, from outside its workers."""

import asyncio
import socket
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import msgspec

from supervisor.cluster.in_worker.link import Link
from supervisor.cluster.messages import AskBackend, RedisConfig, next_id
from supervisor.ipc.channel import Channel


def link_over(loop: asyncio.AbstractEventLoop, sock: socket.socket) -> tuple[Link, Channel]:
    """For a socket that carries nothing else."""
    channel = Channel(loop, sock, lambda: link.disconnect())
    link: Link = Link(loop, channel)
    return link, channel


@asynccontextmanager
async def connect(control: socket.socket) -> AsyncIterator[Link]:
    """Takes over a connection to the control socket, and follows the master to Redis if it uses that."""
    link, channel = link_over(asyncio.get_running_loop(), control)
    try:
        if config := await link.call(AskBackend(next_id())):
            link.use_redis(msgspec.convert(config, RedisConfig))
        yield link
    finally:
        await link.close()
        channel.close()
