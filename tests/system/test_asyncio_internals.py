"""These fail when asyncio changes what is used of it beyond its public API."""

import asyncio
import contextvars

import pytest
import uvloop

from supervisor.system.asyncio_internals import contexts_of, running_loop, set_running_loop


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


def test_a_task_has_its_own_context_and_not_that_of_whoever_awaits_it(run):
    async def look():
        return contexts_of(asyncio.current_task())

    async def main():
        own = contextvars.Context()
        [found] = await asyncio.create_task(look(), context=own)
        assert found is own

    run(main())


def test_no_task_has_no_context():
    assert contexts_of(None) == []
