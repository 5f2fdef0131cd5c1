"""For `cluster.local()`: both halves of the shared state and of the throttles, in one process."""

import asyncio
import os
import socket
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from supervisor.cluster.in_master.engine import Engine
from supervisor.cluster.in_worker.link import Link
from supervisor.cluster.in_worker.remote import link_over
from supervisor.ipc.channel import Channel
from supervisor.settings import Settings
from supervisor.throttle.admission.in_master import Admissions
from supervisor.throttle.admission.in_worker.recent_users import RecentUsers
from supervisor.throttle.rate_limit.in_master import Rates


@asynccontextmanager
async def own_engine(settings: Settings) -> AsyncIterator[Link]:
    loop = asyncio.get_running_loop()
    near, far = socket.socketpair()
    admissions = Admissions()
    engine = Engine(loop, settings, [Rates(loop, settings.rate_limit_memory).handlers, admissions.handlers])
    member = engine.join(Channel(loop, far, lambda: None), slot=0, release=1)
    member.serve()
    link, channel = link_over(loop, near)
    link.companions[RecentUsers] = RecentUsers(link, admissions.descriptor)
    yield link
    await link.close()
    channel.close()
    member.leave()
    os.close(admissions.descriptor)
