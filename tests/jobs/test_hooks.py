"""current_job(), middleware and hooks."""

import json
import signal

import pytest

from harness.waiting import wait_for

WITH_AND_WITHOUT_MIDDLEWARE = pytest.mark.parametrize(
    "middleware", ["", "app.middleware(lambda job, call_next: call_next())"], ids=["plain", "middleware"]
)


@WITH_AND_WITHOUT_MIDDLEWARE
def test_a_job_knows_itself_and_leaves_no_context_behind(project, middleware):
    jobs = project.define(f"""
        import contextvars, threading
        from uuid import UUID

        {middleware}
        tenant = contextvars.ContextVar("tenant")
        app.on_worker_start(lambda: tenant.set("from the start"))

        def describe():
            job = current_job()
            note("job", [job.jid, job.name, job.queue, repr(job.args), job.kwargs, job.attempt, job.meta, job.stopping])

        @app.job(queue="mail")
        def introspect(key: UUID, flag=False):
            thread = threading.Thread(target=describe)
            thread.start()
            thread.join()
            note("tenant", tenant.get())
            tenant.set("leaked")

        @app.job(queue="mail")
        async def awaited():
            describe()
            note("tenant", tenant.get())
            tenant.set("leaked")

        @app.on_worker_stop
        def outside():
            try:
                current_job()
            except RuntimeError:
                note("no job")
    """)
    key = jobs.UUID(int=1)
    first = jobs.introspect.using(meta={"a": 1}).using(meta={"b": "<2>"}).enqueue(key, flag=True)
    second, third = jobs.awaited.enqueue(), jobs.introspect.enqueue(key, False)
    project.burst()
    assert project.values("job") == [
        [first.jid, "jobs.introspect", "mail", repr((key,)), {"flag": True}, 1, {"a": 1, "b": "<2>"}, False],
        [second.jid, "jobs.awaited", "mail", "()", {}, 1, {}, False],
        [third.jid, "jobs.introspect", "mail", repr((key, False)), {}, 1, {}, False],
    ]
    assert project.values("tenant") == ["from the start"] * 3
    assert len(project.events("no job")) == 1


@WITH_AND_WITHOUT_MIDDLEWARE
def test_a_long_job_shows_its_progress_and_steps_aside_on_term(project, middleware):
    jobs = project.define(f"""
        {middleware}
        @app.job
        def export():
            current_job().progress(3, 10)
            while not current_job().stopping:
                time.sleep(0.005)
            raise Requeue()
    """)
    handle = jobs.export.enqueue()
    jobs.noop.enqueue()
    master = project.start("--shutdown-timeout", 600)

    def progress():
        entries = [entry for key in project.redis.keys("*:work") for entry in project.redis.hvals(key)]
        return [json.loads(entry)["progress"] for entry in entries]

    wait_for(lambda: progress() == [[3, 10]])
    master.signal(signal.SIGTERM)
    assert master.wait() == 0
    first, _ = project.queued()
    assert first["jid"] == handle.jid and "retry_count" not in first


def test_middleware_wraps_plain_and_async_jobs_first_registered_outermost(project):
    jobs = project.define("""
        import contextvars

        trace = contextvars.ContextVar("trace")

        @app.on_enqueue
        def stamp(job):
            job.meta["trace"] = f"{job.name}{job.args}"

        @app.middleware
        def outer(job, call_next):
            note("step", "outer")
            trace.set(job.meta["trace"])
            try:
                note("step", call_next())
            except KeyError:
                raise Discard("translated")

        @app.middleware
        def inner(job, call_next):
            note("step", "inner")
            return "skipped" if job.args == ("skip",) else call_next()

        @app.job
        def plain(value):
            return {"ok": trace.get()}[value]

        @app.job
        async def awaited(value):
            return plain(value)
    """)
    jobs.plain.enqueue("ok")
    jobs.awaited.enqueue_many([("ok",), ("skip",), ("missing",)])
    master = project.burst()
    assert project.values("step") == [
        *("outer", "inner", "jobs.plain('ok',)"),
        *("outer", "inner", "jobs.awaited('ok',)"),
        *("outer", "inner", "skipped"),
        *("outer", "inner"),
    ]
    assert "discarded: translated" in master.log
    assert project.stored("retry") == []


def test_an_enqueue_hook_that_raises_or_writes_what_cannot_be_sent_stops_the_enqueue(project):
    jobs = project.define("app.on_enqueue(lambda job: job.meta.update(value={'set': {1}}[job.args[0]]))")
    with pytest.raises(TypeError, match=r"The meta of jobs\.noop"):
        jobs.noop.enqueue("set")
    with pytest.raises(KeyError):
        jobs.noop.enqueue("other")
    assert project.queued() == []


def test_error_hooks_hear_of_each_failure_and_a_broken_one_changes_nothing(project):
    jobs = project.define("""
        app.on_error(lambda job, error: sys.exit("broken hook"))

        @app.on_error
        def heard(job, error):
            note("hook", ["error", current_job().attempt, job.args, repr(error), error.__traceback__ is not None])

        @app.on_dead
        async def mourned(job, error):
            await asyncio.sleep(0)
            note("hook", ["dead", job.attempt, job.args, repr(error), error.__traceback__ is not None])

        @app.job(retries=1, backoff=lambda attempt, error: 0)
        def fails(value):
            raise KeyError(value)
    """)
    jobs.fails.enqueue(7)
    master = project.burst()
    assert project.values("hook") == [
        [hook, attempt, [7], "KeyError(7)", True] for hook, attempt in [("error", 1), ("error", 2), ("dead", 2)]
    ]
    assert [job["error_class"] for job in project.stored("dead")] == ["KeyError"]
    assert master.log.count("a hook raised SystemExit: broken hook") == 2


def test_fork_hooks_reach_replacement_workers(project):
    jobs = project.define("""
        import sqlite3

        def connect():
            global database, opened_by
            database, opened_by = sqlite3.connect(":memory:"), os.getpid()

        connect()

        @app.before_fork
        def disconnect():
            database.close()
            note("fork")

        app.on_worker_start(connect)
        app.on_worker_stop(lambda: 1 / 0)
        app.on_worker_stop(lambda: note("stop"))

        @app.job
        def query(crash=False):
            note("query", [database.execute("select 1").fetchone(), opened_by == os.getpid()])
            if crash:
                os._exit(1)
    """)
    jobs.query.enqueue_many([(False,), (True,), (False,)])
    master = project.burst("--max-jobs", 1, "--max-crashes", 1)
    queries = project.events("query")
    assert [query["value"] for query in queries] == [[[1], True]] * 3
    recycled, crashed, last = (query["pid"] for query in queries)
    stopped = {event["pid"] for event in project.events("stop")}
    assert recycled in stopped and last in stopped and crashed not in stopped
    assert {event["pid"] for event in project.events("fork")} == {master.pid}
    assert len(project.events("fork")) >= 4
    assert "An on_worker_stop hook raised" in master.log


def test_a_start_hook_that_raises_takes_no_job_down_with_it(project):
    jobs = project.define("app.on_worker_start(lambda: {}['DATABASE_URL'])")
    jobs.quick.enqueue()
    master = project.start("--burst")
    assert master.wait() != 0
    assert "KeyError: 'DATABASE_URL'" in master.log
    assert ["crashes" in job for job in project.queued()] == [False]
