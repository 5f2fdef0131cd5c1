"""These fail when asyncio changes what is used of it beyond its public API."""

import asyncio

import pytest
import uvloop

from supervisor.system.asyncio_internals import running_loop, set_running_loop


@pytest.fixture(params=[asyncio.run, uvloop.run], ids=["asyncio", "uvloop"])
def run(request):
    return request.param


def test_code_that_is_shown_no_loop_can_run_its_own(run):
    async def main():
        loop, task = running_loop(), asyncio.current_task()
        set_running_loop(None)
        try:
            assert running_loop() is None
            assert asyncio.run(asyncio.sleep(0, "inner")) == "inner"
        finally:
            set_running_loop(loop)
        await asyncio.sleep(0)
        assert (asyncio.get_running_loop(), asyncio.current_task()) == (loop, task)

    run(main())
