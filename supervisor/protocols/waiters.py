"""A condition to wait for that costs nothing until somebody waits."""

import asyncio


class Waiters(list[asyncio.Future[None]]):
    __slots__ = ()

    async def wait(self, loop: asyncio.AbstractEventLoop) -> None:
        waiter = loop.create_future()
        self.append(waiter)
        try:
            await waiter
        finally:
            self.remove(waiter)

    def wake(self) -> None:
        for waiter in self:
            if not waiter.done():
                waiter.set_result(None)
