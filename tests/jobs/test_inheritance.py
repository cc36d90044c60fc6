"""What a worker inherits from the import: random generators, socket timeouts and context variables."""

import pytest


@pytest.mark.parametrize("flags", [(), ("--threads", 2, "--coroutines", 2)], ids=["one at a time", "many"])
def test_a_context_variable_that_an_async_start_hook_sets_is_seen_by_every_job(project, flags):
    jobs = project.define("""
        from contextvars import ContextVar

        region = ContextVar("region", default="none")

        @app.on_worker_start
        async def connect():
            await asyncio.sleep(0)
            region.set("eu")

        app.on_worker_stop(lambda: note("seen", region.get()))

        @app.job
        def plain():
            note("seen", region.get())
            region.set("leaked")

        @app.job
        async def awaited():
            note("seen", region.get())
            region.set("leaked")
    """)
    for job in (jobs.plain, jobs.awaited) * 2:
        job.enqueue()
    project.burst(*flags)
    assert project.values("seen") == ["eu"] * 5


def test_each_worker_draws_its_own_numbers_and_a_generator_of_the_apps_is_warned_of(project):
    jobs = project.define("""
        import random, numpy.random

        generator, legacy, safe = numpy.random.default_rng(), random.Random(), random.SystemRandom()

        @app.job
        def draw():
            note("drawn", numpy.random.random())
    """)
    jobs.draw.enqueue_many([()] * 3)
    log = project.burst("--max-jobs", 1).log
    assert len(set(project.values("drawn"))) == 3
    assert [line.split()[3] for line in log.splitlines() if "WARNING" in line] == ["jobs.generator", "jobs.legacy"]


@pytest.mark.parametrize("flags", [(), ("--threads", 2)], ids=str)
def test_a_default_socket_timeout_does_not_end_an_idle_worker(project, flags):
    jobs = project.define("""
        import socket

        if "REDIS_URL" in os.environ:
            socket.setdefaulttimeout(0.01)
    """)
    master = project.start(*flags).wait_until_idle()
    jobs.quick.using(delay=0.3).enqueue()
    project.wait_for("done")
    assert master.stop() == 0 and "ERROR" not in master.log
