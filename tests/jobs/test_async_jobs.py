"""async def jobs, on one event loop that lasts as long as the worker."""

import sys


def test_async_jobs_and_hooks_share_one_loop_whatever_plain_jobs_do_between_them(project):
    jobs = project.define("""
        @app.on_worker_start
        async def start():
            global loop, inbox, listener
            loop, inbox = asyncio.get_running_loop(), asyncio.Queue()
            listener = asyncio.create_task(listen())

        async def listen():
            try:
                while True:
                    (await inbox.get()).set_result("pong")
            finally:
                note("listener ended")

        @app.job(result_ttl=60)
        async def ping(again: bool) -> str:
            reply = loop.create_future()
            await inbox.put(reply)
            if again:
                await ping.aenqueue(False)
            note("reply", await reply)
            return reply.result()

        @app.job
        def runs_its_own():
            asyncio.run(asyncio.sleep(0))

        @app.on_worker_stop
        async def stop():
            note("same loop", asyncio.get_running_loop() is loop)
    """)
    handle = jobs.ping.enqueue(True)
    jobs.runs_its_own.enqueue()
    project.burst()
    assert project.values("reply") == ["pong", "pong"]
    assert handle.result() == "pong"
    assert project.values("same loop") == [True]
    assert len(project.events("listener ended")) == 1
    assert project.stored("retry") == []


def test_a_job_that_stops_or_closes_the_loop_spoils_no_later_job(project):
    jobs = project.define("""
        @app.job(retries=0)
        async def stops():
            asyncio.get_running_loop().stop()
            await asyncio.sleep(0.01)
            note("ran on")

        @app.job
        def closes():
            asyncio.get_event_loop().close()

        @app.job
        async def fine():
            await asyncio.sleep(0.05)
            note("done")
    """)
    for job in (jobs.stops, jobs.fine, jobs.closes, jobs.fine, jobs.closes):
        job.enqueue()
    master = project.burst()
    assert [event["event"] for event in project.events()] == ["done", "done"]
    assert [job["class"] for job in project.stored("dead")] == ["jobs.stops"]
    assert project.stored("retry") == [] and "cannot go on" not in master.log


def test_a_coroutine_behind_a_plain_function_is_awaited(project):
    jobs = project.define("""
        import functools

        async def work(value):
            await asyncio.sleep(0)
            note("done", [value, current_job().name])

        class Callable:
            async def __call__(self, value):
                await work(value)

        app.job(functools.wraps(work)(lambda value: work(value)), name="wrapped")
        app.job(functools.partial(work), name="partial")
        app.job(lambda value: work(value), name="hidden")
        app.job(Callable(), name="object")
    """)
    names = ["wrapped", "partial", "hidden", "object"]
    for name in names:
        jobs.app.enqueue(name, args=[1])
    project.burst()
    assert project.values("done") == [[1, name] for name in names]


def test_discard_passes_through_a_group_of_tasks(project):
    jobs = project.define("""
        async def give_up():
            raise Discard("from a task")

        @app.job
        async def gathers():
            await asyncio.gather(give_up())

        @app.job
        async def groups():
            async with asyncio.TaskGroup() as group:
                group.create_task(give_up())
    """)
    ways = [jobs.gathers, jobs.groups] if sys.version_info >= (3, 11) else [jobs.gathers]
    for job in ways:
        job.enqueue()
    assert project.burst().log.count("discarded: from a task") == len(ways)
