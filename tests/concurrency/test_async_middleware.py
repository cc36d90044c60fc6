import asyncio

import pytest

from forkfetch import App, Discard
from forkfetch.testing import capture

CHAIN = """
    import contextvars
    path = contextvars.ContextVar("path", default="")

    def plain(name):
        def around(job, call_next):
            assert asyncio._get_running_loop() is None
            path.set(path.get() + name)
            try:
                return call_next()
            except BaseException as error:
                note("saw", f"{name} {type(error).__name__}")
                raise
        app.middleware(around)

    def awaiting(name):
        async def around(job, call_next):
            path.set(path.get() + name)
            await asyncio.sleep(0)
            try:
                return await call_next()
            except BaseException as error:
                note("saw", f"{name} {type(error).__name__}")
                raise
        app.middleware(around)

    plain("a"), awaiting("B"), plain("c"), awaiting("D"), awaiting("E"), plain("f")

    @app.job(result_ttl=60)
    async def awaited():
        await asyncio.sleep(0.01)
        return path.get()

    @app.job(result_ttl=60)
    def called():
        return path.get()

    @app.job(timeout=0.2, retries=0)
    async def hangs():
        await asyncio.sleep(100)
"""


@pytest.mark.parametrize("flags", [(), ("--coroutines", 10)])
def test_plain_and_async_middleware_nest_in_order_and_plain_jobs_skip_the_async(project, flags):
    jobs = project.define(CHAIN)
    handles = [job.enqueue() for job in (jobs.awaited, jobs.awaited, jobs.called, jobs.hangs)]
    project.burst(*flags)
    assert [handle.result(0) for handle in handles[:3]] == ["aBcDEf", "aBcDEf", "acf"]
    assert project.values("saw") == [f"{name} JobTimeout" for name in "fEDcBa"]


def test_in_capture_it_can_change_arguments_call_twice_and_end_the_job():
    app, seen = App(), []

    @app.middleware
    async def twice(job, call_next):
        job.args = (job.args[0] + 1,)
        seen.extend(await asyncio.gather(call_next(), call_next()))
        raise Discard("enough")

    @app.middleware
    def doubles(job, call_next):
        return 2 * call_next()

    @app.job
    async def echo(number):
        await asyncio.sleep(0)
        return number

    with capture(app) as jobs:
        echo.enqueue(1)
        assert jobs.drain() == 1
    assert (seen, jobs.enqueued, jobs.dead) == ([4, 4], [], [])
