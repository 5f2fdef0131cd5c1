"""Runs the app's start-up and shutdown, once per worker."""

import asyncio
import logging
from typing import Any

from supervisor.protocols.asgi import App, AppError, Message
from supervisor.system.log import logger


class LifespanFailed(Exception):
    """Carries the app's own words, which frameworks fill with a traceback."""


class Lifespan:
    def __init__(self, app: App, mode: str, is_expected: bool = False) -> None:
        """`is_expected` says that this app is known to have a lifespan, so that an exception is a failure."""
        self._is_expected = is_expected
        self.state: dict[str, Any] = {}
        self._app = app
        self._mode = mode
        self._events: asyncio.Queue[Message] = asyncio.Queue()
        self._phase = "startup"
        self._listened = False
        self._answer: asyncio.Future[Message] = asyncio.get_running_loop().create_future()
        self._task: asyncio.Task[BaseException | None] | None = None

    async def start(self) -> bool:
        """Says whether the app has completed a start-up."""
        if self._mode == "off":
            return False
        self._task = asyncio.create_task(self._run())
        if await self._ask(self._task):
            return True
        error, self._task = self._task.result(), None
        if self._mode == "on":
            raise error or LifespanFailed("the app does not support lifespan, which --lifespan on requires")
        if error and self._is_expected:
            raise LifespanFailed(
                "lifespan start-up failed, where the serving release's completed (if the app no longer has "
                "one, set lifespan to off or restart the server)"
            ) from error
        # By the specification an exception means no support. From an app that took the event, it is
        # more likely a broken start-up, so it does not pass in silence.
        level = logging.WARNING if self._listened and error else logging.DEBUG
        logger.log(level, "Serving without lifespan, which the app does not answer", exc_info=error)
        return False

    async def stop(self) -> None:
        """Shut down, if the start-up was completed."""
        if self._task is None or self._task.done() or not self._answer.done() or self._has_failed():
            return
        self._phase = "shutdown"
        self._answer = asyncio.get_running_loop().create_future()
        try:
            await self._ask(self._task)
        except LifespanFailed as failure:
            logger.error("%s", failure)

    async def _ask(self, task: asyncio.Task[BaseException | None]) -> bool:
        """Send the current phase's event, and say whether the app answered before it ended."""
        self._events.put_nowait({"type": f"lifespan.{self._phase}"})
        either: list[asyncio.Future[Any]] = [self._answer, task]
        await asyncio.wait(either, return_when=asyncio.FIRST_COMPLETED)
        if self._has_failed():
            reason = str(self._answer.result().get("message") or "the app gave no reason").rstrip()
            raise LifespanFailed(f"lifespan {self._phase} failed:\n{reason}")
        return self._answer.done()

    def _has_failed(self) -> bool:
        return self._answer.done() and self._answer.result()["type"].endswith(".failed")

    async def _run(self) -> BaseException | None:
        scope = {"type": "lifespan", "asgi": {"version": "3.0", "spec_version": "2.0"}, "state": self.state}
        try:
            await self._app(scope, self._receive, self._send)
        except (Exception, SystemExit) as error:
            if (self._answer.done() or self._phase == "shutdown") and not self._has_failed():
                logger.error("Exception in lifespan", exc_info=error)
            return error
        return None

    async def _receive(self) -> Message:
        self._listened = True
        return await self._events.get()

    async def _send(self, message: Message) -> None:
        expected = (f"lifespan.{self._phase}.complete", f"lifespan.{self._phase}.failed")
        if message["type"] in expected and not self._answer.done():
            self._answer.set_result(message)
        elif message["type"] == "lifespan.shutdown.failed":
            # Starlette's word for a task in its lifespan that crashed while the server ran.
            logger.error("The app's lifespan ended early:\n%s", message.get("message", ""))
        else:
            raise AppError(f"unexpected ASGI message {message['type']!r} in lifespan {self._phase}")
