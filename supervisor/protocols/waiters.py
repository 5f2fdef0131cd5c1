"""A condition to wait for that costs nothing until somebody waits."""

import asyncio


class Waiters(list[asyncio.Future[None]]):
    __slots__ = ()

    @property
    def are_waiting(self) -> bool:
        return not all(waiter.done() for waiter in self)

    def wait(self, loop: asyncio.AbstractEventLoop) -> asyncio.Future[None]:
        if self:  # Those that were cancelled must not pile up.
            self[:] = [waiter for waiter in self if not waiter.done()]
        self.append(waiter := loop.create_future())
        return waiter

    def wake(self) -> None:
        for waiter in self:
            if not waiter.done():
                waiter.set_result(None)
        self.clear()
